"""Receipts as they are stored."""

import re
from typing import Any, Literal

from msgspec.structs import asdict, replace

from gpusetup.model.package import ADOPTED, SYSTEM_PACKAGES
from gpusetup.model.receipt import Claim, DriverRecord, Earlier, PackagesRecord, Receipt, Share, StepRecord
from gpusetup.model.tree import Entry, Tree
from gpusetup.paths import is_absolute, spelled
from gpusetup.proof import likely_added
from gpusetup.state.format.base import (
    FORMAT,
    Stored,
    StoredEntry,
    StoredPackage,
    convert_entry,
    decode,
    encode,
    package_from,
    stored_package,
)

WITH_PACKAGES = 2  # a receipt's, since an older release would forget them at uninstall


class _Claim(Stored, frozen=True):
    to: str
    rank: int = 0
    before: str = ""


class _Step(Stored, frozen=True):
    id: str
    summary: str
    plan: str
    state: Literal["started", "done", "retired"] = "started"
    creates: str = ""
    folders: tuple[str, ...] = ()
    undo: str | tuple[str, ...] = ""
    env: dict[str, str] = {}
    cwd: str = ""
    timeout: int = 3600
    touched: tuple[str, ...] = ()
    seen_at: int = 0  # only the first receipts have it, whose steps' files were told by their times


class _Driver(Stored, frozen=True):
    tried: tuple[str, ...] = ()
    unfinished: bool = False
    kernel_modules: bool = True
    nouveau_off_at: str = ""
    leftovers: tuple[str, ...] = ()


class _Packages(Stored, frozen=True):
    wanted: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    had_settings: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    replaced: dict[str, str] = {}
    users: tuple[str, ...] = ()
    enabled: str = ""
    unfinished: bool = False


class _Earlier(Stored, frozen=True):
    release: StoredPackage
    request: dict[str, Any]


class _Receipt(Stored, frozen=True):
    format: int
    name: str
    kind: str
    target: str
    release: StoredPackage
    mount: str = ""
    into: str = ""
    plans: dict[str, tuple[str, ...]] = {}  # paths, which begin with /, and the names of variables
    requests: dict[str, dict[str, Any]] = {}
    previous: _Earlier | None = None
    host_compiler: str = ""
    needs: tuple[tuple[str, str], ...] = ()
    env: dict[str, str] = {}
    links: dict[str, _Claim] = {}
    displaced: dict[str, str] = {}
    steps: tuple[_Step, ...] = ()
    driver: _Driver = _Driver()
    packages: _Packages | None = None
    files: dict[str, StoredEntry] = {}


def decode_receipt(data: bytes, path: str) -> Receipt:
    stored = decode(data, path, _Receipt, newest=WITH_PACKAGES)
    _check_paths(stored)
    earlier = stored.previous
    return Receipt(
        name=stored.name,
        kind=stored.kind,
        target=stored.target,
        package=package_from(stored.release, stored.kind),
        mount=stored.mount,
        into=stored.into,
        plans={plan: _share(asked) for plan, asked in stored.plans.items()},
        requests=stored.requests,
        previous=Earlier(package_from(earlier.release, stored.kind), earlier.request) if earlier else None,
        host_compiler=stored.host_compiler,
        needs=stored.needs,
        env=stored.env,
        links={at: Claim(**asdict(claim)) for at, claim in stored.links.items()},
        displaced=stored.displaced,
        steps=_steps(stored),
        driver=DriverRecord(**asdict(stored.driver)),
        packages=PackagesRecord(**asdict(stored.packages or _Packages())),
        files=_files(stored),
    )


def encode_receipt(receipt: Receipt) -> bytes:
    earlier = receipt.previous
    has_packages = receipt.packages != PackagesRecord() or receipt.package.installer == SYSTEM_PACKAGES
    stored = _Receipt(
        format=WITH_PACKAGES if has_packages else FORMAT,
        name=receipt.name,
        kind=receipt.kind,
        target=receipt.target,
        release=stored_package(receipt.package, receipt.kind),
        mount=receipt.mount,
        into=receipt.into,
        plans={plan: (*share.paths, *share.variables) for plan, share in receipt.plans.items()},
        requests=receipt.requests,
        previous=_Earlier(stored_package(earlier.package, receipt.kind), earlier.request)
        if earlier
        else None,
        host_compiler=receipt.host_compiler,
        needs=receipt.needs,
        env=receipt.env,
        links={at: _Claim(**asdict(claim)) for at, claim in receipt.links.items()},
        displaced=receipt.displaced,
        steps=tuple(_Step(**asdict(step)) for step in receipt.steps),
        driver=_Driver(**asdict(receipt.driver)),
        packages=_Packages(**asdict(receipt.packages)) if has_packages else None,
        files={key: convert_entry(StoredEntry, entry) for key, entry in receipt.files.items()},
    )
    return encode(stored) + b"\n"


def _check_paths(receipt: _Receipt) -> None:
    if not re.fullmatch(r"[\w-]+", receipt.kind) or "/" in spelled(
        receipt.name
    ):  # its file is named after them
        raise ValueError("its kind or name is not a word")
    if not all(map(is_absolute, [receipt.target, *receipt.links, *receipt.displaced])):
        raise ValueError("a path in it is not absolute")
    packages = receipt.packages or _Packages()
    if not all(name[:1].isalnum() for name in (*packages.added, *packages.held)):  # or it were an option
        raise ValueError("a package in it has no proper name")
    for path in [receipt.target, *receipt.links, *receipt.displaced, *receipt.files]:
        if not path or "\0" in path or "/../" in f"/{spelled(path)}/":
            raise ValueError(f"it holds the path {path!r}")


def _files(receipt: _Receipt) -> Tree:
    """The first receipts mark nothing as doubtful, so that is made up for here."""
    files = {key: convert_entry(Entry, entry) for key, entry in receipt.files.items()}
    doubtful = set()
    if receipt.release.source == ADOPTED:
        doubtful = likely_added({key: one.mtime / 1e9 for key, one in files.items() if one.type == "file"})
    if any(step.seen_at for step in receipt.steps):
        made = (key for key, one in files.items() if one.origin == "step" and one.type != "folder")
        doubtful |= {key for key in made if files[key].patched or len(receipt.steps) > 1}
    return files | {key: replace(files[key], doubtful=True) for key in doubtful}


def _step(step: _Step) -> StepRecord:
    fields = asdict(step)
    del fields["seen_at"]
    return StepRecord(**fields)


def _steps(receipt: _Receipt) -> tuple[StepRecord, ...]:
    steps = tuple(map(_step, receipt.steps))
    if not steps or any(step.touched for step in steps):
        return steps
    # The first receipts tell what was patched, but not by which step. One with no guard is likeliest.
    patched = tuple(key for key, entry in receipt.files.items() if entry.patched)
    current = [step for step in steps if step.state != "retired"] or list(steps)
    suspects = [step for step in current if not step.creates] or current
    return tuple(replace(step, touched=patched) if step in suspects else step for step in steps)


def _share(asked: tuple[str, ...]) -> Share:
    paths = tuple(word for word in asked if is_absolute(word))
    return Share(paths, tuple(word for word in asked if not is_absolute(word)))
