"""The machine that operations are planned against: its installs, its disk and its hardware."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common.paths import is_absolute, path_of_key
from gpusetup.installation.state.disk_view import DiskView
from gpusetup.installation.state.installs import Installs, read_installs
from gpusetup.model.operation import Operation
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.products.compat.stack import Stack
from gpusetup.system.home import Home


class Machine(Struct, frozen=True):
    """The machine as it is or, during a preview, as the operations planned so far would leave it."""

    home: Home
    installs: Installs
    disk: DiskView
    # This returns the GPUs and the driver. It is a function, since detecting is slow and seldom needed.
    hardware: Callable[[], Stack]
    planned_packages: dict[str, str] = {}  # the `PackageChanges.versions` of the operations planned so far

    # What earlier runs could not finish.
    dirs_with_trash: frozenset[str] = frozenset()  # directories that remain only for their undeleted files
    unrecovered: dict[str, str] = {}  # paths that are not rolled back yet, each with what must happen first

    def with_fresh_disk_view(self) -> "Machine":
        """Return a copy that looks at the disk again."""
        return replace(self, installs=self.installs.copy(), disk=self.disk.copy())

    def with_receipts(self, receipts: dict[InstallId, Receipt]) -> "Machine":
        """Return a copy that has these installs in place of its own."""
        return replace(self, installs=replace(self.installs.copy(), receipts=receipts), disk=self.disk.copy())

    def copy_for_preview(self) -> "Machine":
        """Return a copy that may `simulate` operations without affecting this one."""
        return replace(
            self,
            installs=self.installs.copy(),
            disk=self.disk.copy_for_preview(),
            planned_packages=dict(self.planned_packages),
        )

    def simulate(self, operation: Operation) -> None:
        """Change this preview as if an operation had been performed."""
        self.installs.record(operation.receipt.id, operation.new)
        self.disk.simulate(operation)
        self.planned_packages.update(operation.packages.versions)

    def after(self, operation: Operation) -> "Machine":
        """Return the machine as an operation would leave it."""
        preview = self.copy_for_preview()
        preview.simulate(operation)
        return preview

    def is_missing(self, receipt: Receipt) -> bool:
        """Return whether none of an install's files is at its target."""
        if receipt.id in self.installs.replaced_by_other:
            return True
        if not receipt.package.is_file_tree or self.disk.entry_at(receipt.copy_in_target):
            return False
        for key, entry in receipt.files.items():
            is_file_in_target = entry.type != "directory" and not is_absolute(key)
            if is_file_in_target and self.disk.entry_at(path_of_key(receipt.target, key)):
                return False
        return True


def read_machine(home: Home, hardware: Callable[[], Stack] | None = None) -> Machine:
    """Read this machine's installs. `hardware` stands in for its own, to resolve a plan for another."""
    return Machine(home, read_installs(home.state), DiskView(), hardware or cache(_detect_hardware))


def _detect_hardware() -> Stack:
    """Detect the GPUs and the driver, importing the code for that only now, since few commands ask."""
    from gpusetup.host.hardware import detect_hardware  # noqa: PLC0415

    return detect_hardware()
