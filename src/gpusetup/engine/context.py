"""The frame around every command that may change the machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec import Struct

from gpusetup.errors import disk_errors
from gpusetup.reporter import Reporter
from gpusetup.state.machine import Machine
from gpusetup.state.transaction import is_pending, recover
from gpusetup.system.home import Home, find_home
from gpusetup.system.identity import require_linux
from gpusetup.system.locks import hold_lock


class Context(Struct, frozen=True):
    home: Home
    machine: Machine
    reporter: Reporter
    lock: int | None  # None in a preview


@contextmanager
def begin(reporter: Reporter, *, dry_run: bool) -> Iterator[Context]:
    """Take the lock and finish what an interrupted run left, unless this is only a preview."""
    require_linux()
    home = find_home()
    with disk_errors(home.state), ExitStack() as held:
        lock = None if dry_run else held.enter_context(hold_lock(home.state, reporter))
        if dry_run:
            warn_if_pending(home, reporter)
        else:
            if is_pending(home.state):
                reporter.status("Recovering from an interrupted run")
            recover(home.state, reporter)
        machine = Machine(home.state)
        for finding in machine.state.damaged:
            reporter.finding(finding)
        yield Context(home, machine, reporter, lock)


def warn_if_pending(home: Home, reporter: Reporter) -> None:
    if is_pending(home.state):
        fix = "The next apply or uninstall recovers first; until then, what is shown here may be off."
        reporter.warn("another run is at work, or was interrupted", fix)
