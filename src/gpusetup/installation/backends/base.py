"""The interfaces of a backend, which does one part of installing, and of a product's installer."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common.errors import Finding, attribute_to
from gpusetup.installation.backends.recorder import Recorder
from gpusetup.installation.state.machine import Machine
from gpusetup.model.change import Change, Program
from gpusetup.model.goal import ToInstall
from gpusetup.model.operation import Operation
from gpusetup.model.options import Options
from gpusetup.model.plan import Component
from gpusetup.model.receipt import Receipt
from gpusetup.products.sources.base import Query
from gpusetup.system.identity import is_root

RESTORE_HINT = "`gpusetup apply` with its plan restores it, as does the `install` line that made it."


class Backend(ABC):
    """One part of installing: an install's files, its packages, its installer or its steps.

    Planning writes nothing and runs no step. Installing and removing carry out an operation that has just
    been planned, and change the machine only through the `Recorder`.
    """

    # Whether it acts on the install's files. A removal then calls it whenever files go, after the others.
    follows_files = False

    @abstractmethod
    def plan_install(
        self, operation: Operation, goal: ToInstall, machine: Machine, options: Options
    ) -> Operation:
        """Return the operation with the changes and findings of this backend's part of an install."""

    @abstractmethod
    def plan_removal(self, operation: Operation, machine: Machine, options: Options) -> Operation:
        """Return the operation with the changes and findings of this backend's part of a removal."""

    @abstractmethod
    def install(self, operation: Operation, goal: ToInstall, recorder: Recorder) -> None:
        """Carry out this backend's part of an install."""

    @abstractmethod
    def remove(self, operation: Operation, recorder: Recorder) -> None:
        """Carry out this backend's part of a removal, with nothing but the receipt to go by."""

    @abstractmethod
    def verify(self, receipt: Receipt, machine: Machine) -> Iterable[Finding]:
        """Check that what this backend installed is still there."""

    def count_files(self, receipt: Receipt, machine: Machine) -> int:
        """Return how many files `verify` checks that the receipt does not list."""
        return 0

    def carry_over(self, operation: Operation, goal: ToInstall, machine: Machine) -> Operation:
        """Return the operation with this backend's earlier work in the new receipt, where still valid.

        It is called on every backend before `plan_install` is called on any.
        """
        return operation


class Installer(ABC):
    """What the engine needs to resolve a product that is not a tree of files, such as the driver."""

    def narrow_query(
        self, query: Query, component: Component, dependencies: Iterable[Component], machine: Machine
    ) -> Query:
        """Return the query, restricted to the builds that suit the machine and the plan's `dependencies`."""
        return query

    @abstractmethod
    def find_existing_version(
        self, query: Query, receipt: Receipt | None, machine: Machine, options: Options
    ) -> str:
        """Return the version of a copy that satisfies the query and is to be left alone, or "" if none does.

        A copy that the component's `receipt` accounts for does not count, since gpusetup manages that one.
        """

    @abstractmethod
    def make_config_files(self, goal: ToInstall, machine: Machine, options: Options) -> dict[str, str]:
        """Return extra files, as texts by path. They are written and removed like the plan's own `files`."""


class Method(Struct, frozen=True):
    """One way to install a product that is not a tree of files."""

    backends: tuple[Backend, ...]  # They are in the order of installing.
    installer: Installer


def make_run_change(receipt: Receipt, argv: tuple[str, ...]) -> Change:
    """Return the change that stands for running one of the system's programs."""
    return Change(receipt.name, "run", "/", program=Program(shlex.join(argv)))


def require_root(operation: Operation, task: str, options: Options) -> Operation:
    """Refuse a task, such as "starting a service", unless the user is root. A preview only warns."""
    if is_root():
        return operation
    fix = "Run this as root; gpusetup never calls sudo."
    finding = Finding("warning" if options.dry_run else "error", f"{task} needs root", fix)
    operation = operation.with_added(findings=attribute_to(operation.receipt.name, [finding]))
    return replace(operation, is_root_preview=options.dry_run)
