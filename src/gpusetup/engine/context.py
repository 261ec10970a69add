"""The frame around every command that may change the machine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from gpusetup.context import Context
from gpusetup.errors import disk_errors
from gpusetup.reporter import Reporter
from gpusetup.state.machine import Machine
from gpusetup.state.transaction import is_pending, recover
from gpusetup.system import disk
from gpusetup.system.home import Home, find_home
from gpusetup.system.locks import hold_lock


@contextmanager
def begin(reporter: Reporter, *, dry_run: bool) -> Iterator[Context]:
    """Take the lock and finish what an interrupted run left, unless this is only a preview."""
    home = find_home()
    with disk_errors(home.state), ExitStack() as held:
        lock = None if dry_run else held.enter_context(_one_at_a_time(home.state, reporter))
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


def _one_at_a_time(state_folder: str, reporter: Reporter) -> AbstractContextManager[int]:
    def waiting(process: int | None) -> None:
        holder = (
            f"another gpusetup (process {process})"
            if process
            else "another gpusetup, or a program that one started"
        )
        reporter.status(f"Waiting for {holder}, which holds {state_folder}/lock")

    disk.make_folders(state_folder)
    return hold_lock(f"{state_folder}/lock", waiting)
