"""Check an install against its receipt, byte for byte, and try that it works."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup import versions
from gpusetup.errors import Finding, about, errors_in
from gpusetup.kinds import build_of, kind_of
from gpusetup.kinds.kind import NotTheProduct
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import link, same_content
from gpusetup.paths import absolute
from gpusetup.reconcile.links import top_claimant
from gpusetup.reconcile.verdict import Verdict, reconcile
from gpusetup.state.machine import Machine
from gpusetup.wording import describe

_RESTORE = "`gpusetup apply` with its plan restores it."
_FORCE = "`gpusetup apply --force` with its plan replaces it and keeps a backup."


def verify(receipt: Receipt, everyone: list[Receipt], machine: Machine) -> list[Finding]:
    findings = list(_files(receipt, machine))
    # A program that is not the installed one is not run.
    findings += _programs(receipt)
    findings += [] if errors_in(findings) else _probes(receipt, everyone)
    findings += _links(receipt, everyone, machine)
    return about(receipt.name, findings)


def _files(receipt: Receipt, machine: Machine) -> Iterator[Finding]:
    for key, recorded in receipt.files.items():
        if recorded.origin == "step":
            continue
        path = absolute(receipt.target, key)
        found = machine.look(path, recorded)
        if found is None and machine.is_folder(os.path.dirname(path).rstrip("/")):
            yield Finding("error", f"{path} is missing", _RESTORE)
        elif found and reconcile(recorded, recorded, found) not in (Verdict.SAME, Verdict.BORROW):
            what = "had its mode changed" if same_content(found, recorded) else "was changed"
            yield Finding("error", f"{path} {what}", _FORCE)
    if not machine.is_folder(os.path.dirname(receipt.target).rstrip("/")):
        yield Finding("error", f"{receipt.target} is missing", _RESTORE)


def _programs(receipt: Receipt) -> Iterator[Finding]:
    """People work in what steps made, so only its presence is checked."""
    for step in receipt.steps:
        if step.state == "started":
            yield Finding("error", f"a step did not finish: {step.summary}", "Apply its plan again.")
        elif step.state == "done" and step.creates and not os.path.lexists(step.creates):
            yield Finding("error", f"{step.creates}, which a step made, is missing", _RESTORE)
    if receipt.kind == "driver":
        from gpusetup.backends.runfile_driver.status import verify_driver

        yield from verify_driver(receipt)


def _links(receipt: Receipt, everyone: list[Receipt], machine: Machine) -> Iterator[Finding]:
    for path, claim in receipt.links.items():
        found, holder = machine.look(path), top_claimant(path, everyone)
        if holder and holder.id != receipt.id:
            yield Finding(
                "note", f"{path} is held by {holder.label}", f"`gpusetup use {receipt.target}` switches it."
            )
        elif found is None:
            yield Finding("error", f"the link {path} is missing", _RESTORE)
        elif found != link(claim.to):
            yield Finding("error", f"{path} should be a link to {claim.to}, and is {describe(found)}", _FORCE)
        elif not os.path.exists(path):
            yield Finding(
                "warning", f"the link {path} leads to nothing: {claim.to}", "Correct `links` in its plan."
            )


def _probes(receipt: Receipt, everyone: list[Receipt]) -> Iterator[Finding]:
    kind = kind_of(receipt)
    try:
        found = kind.identify(receipt.target, build_of(receipt)) if kind.identify else receipt.version
    except NotTheProduct as error:
        yield Finding(
            "error", f"{receipt.target} {error}", "Its files are intact, so look at what this machine lacks."
        )
        return
    if not versions.agree(found, receipt.version):
        yield Finding(
            "error", f"{receipt.target} tells version {found}, not {receipt.version}", "Install it again."
        )
    beside = tuple(f"{other.target}/lib64" for other in everyone if other.id in receipt.needs)
    yield from kind.exercise(receipt.target, replace(build_of(receipt), beside=beside))
