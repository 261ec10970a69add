"""Take over an install made by hand, so that `uninstall` can remove it."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.engine import preflight
from gpusetup.engine.context import begin
from gpusetup.errors import RefusedError
from gpusetup.host import packages, products, sysroot
from gpusetup.host.products import Product
from gpusetup.kinds import KINDS
from gpusetup.kinds.content import find
from gpusetup.model.change import Change, Edit, Why
from gpusetup.model.operation import Operation, Outcome
from gpusetup.model.package import ADOPTED, Package
from gpusetup.model.receipt import Claim, Receipt
from gpusetup.model.tree import FOLDER, OWN_FOLDER, Entry, Tree, link
from gpusetup.paths import is_inside
from gpusetup.reporter import Reporter
from gpusetup.state.commit import schedule
from gpusetup.state.machine import Machine, owner_of
from gpusetup.state.transaction import transaction
from gpusetup.system.files import real_parent
from gpusetup.system.identity import platform

_SHARED_FOLDERS = ("/usr", "/usr/local", "/opt", "/usr/lib", "/usr/share", "~", "~/.local")
_SIGNS_OF_A_PREFIX = ("conda-meta", "pyvenv.cfg", "sbin", "etc", ".git", "lib*/python*")
_REPORT = r"\.(ncu-rep|ncu-repz|ncu-proj|nsight-cuprof-report|nsys-rep|qdrep|qdstrm|nvvp|nvprof|sqlite)$"
_LINK_FOLDERS = ("/usr/local", "/usr/local/bin", "/usr/bin", "/opt", "~", "~/bin", "~/.local", "~/.local/bin")


def adopt(folder: str, reporter: Reporter, *, dry_run: bool) -> Outcome:
    with begin(reporter, dry_run=dry_run) as context:
        target, machine = os.path.realpath(os.path.expanduser(folder)), context.machine
        machine.state.take_up(target)
        for known in machine.state.receipts.values():
            if known.target == target and not known.guest:
                return Outcome((Operation(known, known),), dry_run)
        product = _recognise(target, context.home.state)
        others = list(machine.state.receipts.values())
        files: Tree = {".": FOLDER}
        left_out = list(_take_in(target, "", product.kind, files, machine, others))
        own = f"{target}/{OWN_FOLDER}"
        files[OWN_FOLDER] = Entry("folder", origin="plan")
        links = {path: Claim(os.readlink(path)) for path in _links_into(target) if not owner_of(path, others)}

        parts = tuple(
            part
            for part, mark in (("compiler", "bin/nvcc"), ("runtime", "lib64/libcudart*"))
            if find(target, mark)
        )
        package = Package(product.version, ADOPTED, platform(), parts=parts + _libraries_in(target))
        name = product.kind
        receipt = Receipt(
            name=name,
            kind=name,
            target=target,
            package=package,
            files=files,
            links=links,
        )
        changes = [Change(name, "create", target, why=Why.ADOPTED, count=len(files) - 2)]
        changes += [
            Change(name, "link", path, why=Why.ADOPTED_LINK, found=link(claim.to))
            for path, claim in links.items()
        ]
        changes += [Change(name, "keep", path, why=why, names=(KINDS[name].title,)) for path, why in left_out]
        if not machine.is_folder(own):
            changes.append(Change(name, "create", own, edit=Edit(None, FOLDER), minor=True))
        operation = Operation(None, receipt, tuple(changes), rewrites_receipt=True)
        if problems := list(preflight.check_rights(operation)):
            raise RefusedError([replace(one, fix="Run this as the folder's owner.") for one in problems])
        if not dry_run:
            with transaction(context.home.state, reporter) as work:
                schedule(operation, work, context.home.state)
        return Outcome((operation,), dry_run)


def _recognise(target: str, state_folder: str) -> Product:
    fix = (
        "Give the product's own folder, such as /usr/local/cuda-12.9. `gpusetup doctor` lists those it finds."
    )
    if not os.path.isdir(target):
        raise RefusedError(f"{target} is not a folder", fix)
    shared = [sysroot.real(os.path.expanduser(folder)) for folder in _SHARED_FOLDERS]
    if any(is_inside(folder, target) for folder in (*shared, state_folder)) or find(
        target, *_SIGNS_OF_A_PREFIX
    ):
        raise RefusedError(f"{target} is a shared folder or an environment, not one product's own", fix)
    here = [
        one for one in products.find_in(target) if one.path == target and one.kind in KINDS and one.version
    ]
    if not here or (here[0].kind != "cuda" and len(here) > 1):
        raise RefusedError(f"{target} is not recognisably the folder of one of NVIDIA's products", fix)
    installer = products.installer_of(here[0], [])
    if package := packages.owner_of(target):
        raise RefusedError(
            f"{target} belongs to the package {package}", "Remove it with the system's package manager."
        )
    if installer in ("conda", "Windows") or "-packages/" in target:
        raise RefusedError(f"{target} belongs to conda, pip or Windows", "Remove it with what installed it.")
    return here[0]


def _take_in(
    target: str, under: str, kind: str, files: Tree, machine: Machine, others: list[Receipt]
) -> Iterator[tuple[str, Why]]:
    """Add a folder's entries to `files`, and yield those that are left out, with the reason."""
    for path in machine.children(f"{target}/{under}".rstrip("/")):
        key, entry = under + os.path.basename(path), machine.look(path, Entry())
        if not entry or key == OWN_FOLDER or (entry.type != "folder" and owner_of(path, others)):
            continue
        if re.search(_REPORT, key) and not re.search("(^|/)(extras|samples)/", key):
            yield path, Why.REPORT
        elif not re.match(KINDS[kind].own_paths, key) or entry.type == "special" or not key.isprintable():
            yield path, Why.NOT_THE_PRODUCTS
        elif not any(other.target == path for other in others):
            files[key] = entry
            if entry.type == "folder":
                yield from _take_in(target, f"{key}/", kind, files, machine, others)


def _libraries_in(target: str) -> tuple[str, ...]:
    return tuple(part for part in ("cublas", "nvrtc") if find(target, f"lib64/lib{part}.so*"))


def _links_into(target: str) -> list[str]:
    """In the usual places and on PATH, but not those of a package or of the alternatives system."""
    folders = [os.path.dirname(target), *sysroot.search_path("PATH")]
    folders += [sysroot.at(os.path.expanduser(folder)) for folder in _LINK_FOLDERS]
    links = {real_parent(path) for folder in folders for path in find(folder, "*") if os.path.islink(path)}
    return [
        path
        for path in sorted(links)
        if not is_inside(path, target)
        and is_inside(os.path.realpath(path), target)
        and "/alternatives/" not in os.readlink(path)
        and not packages.owner_of(path)
    ]
