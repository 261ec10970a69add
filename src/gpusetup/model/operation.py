"""What a command does or would do. The preview prints these objects and the commit carries them out."""

from typing import Literal

from msgspec import Struct

from gpusetup.errors import Finding, GpusetupError
from gpusetup.model.change import Change
from gpusetup.model.package import ADOPTED, Artifact
from gpusetup.model.plan import Component, Plan
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import OWN_FOLDER, Entry
from gpusetup.paths import absolute, parents

Verb = Literal["install", "adopt", "upgrade", "change", "remove", "unchanged"]


class Operation(Struct, frozen=True):
    """One install's way from what is recorded to what is wanted."""

    old: Receipt | None
    new: Receipt | None
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    rewrites_receipt: bool = False
    downloads: tuple[Artifact, ...] = ()  # what must come over the network
    reboot_required: bool = False
    unfinished: bool = False  # a program failed, or waits for a reboot

    @property
    def install(self) -> Receipt:
        receipt = self.new or self.old
        assert receipt
        return receipt

    @property
    def changed(self) -> bool:
        return self.rewrites_receipt or any(
            change.action not in ("keep", "unknown") for change in self.changes
        )

    @property
    def visible_changes(self) -> list[Change]:
        """All but the folders that only hold the receipt's copy."""
        target = self.install.target
        own = [
            f"{target}/{OWN_FOLDER}",
            *((target, *parents(target)) if self.install.package.installer else ()),
        ]
        return [change for change in self.changes if change.path not in own or not change.edit]

    @property
    def results(self) -> dict[str, Entry | None]:
        """What stands at each changed path afterwards."""
        paths = {change.path: change.edit.wanted for change in self.changes if change.edit}
        return paths | {self.install.copy_path: Entry() if self.new else None}

    @property
    def verb(self) -> Verb:
        if not self.old and self.install.package.source == ADOPTED:
            return "adopt"
        if not self.old or not self.new:
            return "install" if self.new else "remove"
        if self.old.version != self.new.version:
            return "upgrade"
        return "change" if self.changed else "unchanged"


class Outcome(Struct, frozen=True):
    revisions: tuple[Operation, ...] = ()
    dry_run: bool = False

    @property
    def changed(self) -> bool:
        return any(operation.changed for operation in self.revisions)

    @property
    def reboot_required(self) -> bool:
        return any(operation.reboot_required for operation in self.revisions)

    @property
    def changes(self) -> list[Change]:
        return [change for operation in self.revisions for change in operation.visible_changes]

    @property
    def downloads(self) -> list[Artifact]:
        every = (artifact for operation in self.revisions for artifact in operation.downloads)
        return list({artifact.sha256 or artifact.origin: artifact for artifact in every}.values())


class UnfinishedError(GpusetupError):
    """Not all was done. `outcome` holds what was or, for a preview that is refused, what would be."""

    def __init__(self, findings: list[Finding], outcome: Outcome) -> None:
        super().__init__(findings)
        self.outcome = outcome


class Goal(Struct, frozen=True):
    component: Component  # bound to its target and version
    receipt: Receipt  # as it should be, but for the archives' files
    plan: Plan
    texts: dict[str, bytes]  # the plan's files, by real path
    cuda: str = ""  # the toolkit version that a library must suit
    mirror: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def others_files(self) -> set[str]:
        """Those that another plan wrote. Their text is not known here, so they are left as they are."""
        return {key for key in self.receipt.files if absolute(self.receipt.target, key) not in self.texts}
