"""`gpusetup list`: list what gpusetup has installed. A user also sees what root has installed."""

from msgspec import Struct

from gpusetup.common import versions
from gpusetup.common.reporter import SILENT, Reporter, report_findings
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.state.visible import read_visible_machine
from gpusetup.model.receipt import Receipt


class Install(Struct, frozen=True):
    """The public description of an install."""

    name: str
    kind: str
    version: str
    target: str


class InstallDetails(Struct, frozen=True):
    """An install with the details that `gpusetup list` shows."""

    receipt: Receipt
    links: list[str]  # The links that point to it, without those that another install has taken over.
    missing: bool  # True if none of its files is at its target.


def installs() -> list[Install]:
    """Return the name, kind, version and target of every install."""
    receipts = read_visible_machine(SILENT).installs.receipts.values()
    return [Install(receipt.name, receipt.kind, receipt.version, receipt.target) for receipt in receipts]


def list_installs(reporter: Reporter = SILENT) -> list[InstallDetails]:
    """Return the details of every install, sorted by name and version. Report damaged receipts."""
    machine = read_visible_machine(reporter)
    report_findings(machine.installs.unreadable, reporter)
    receipts = sorted(
        machine.installs.receipts.values(),
        key=lambda receipt: (receipt.name, versions.to_numbers(receipt.version), receipt.target),
    )
    details = []
    for receipt in receipts:
        links = [path for path in receipt.links if find_top_claimant(path, receipts) is receipt]
        details.append(InstallDetails(receipt, links, machine.is_missing(receipt)))
    return details
