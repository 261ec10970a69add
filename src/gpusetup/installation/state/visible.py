"""Read the machine for a command that changes nothing. That needs no lock, and none of the engine."""

from collections.abc import Callable

from gpusetup.common.reporter import Reporter
from gpusetup.installation.state.journal import has_open_transaction
from gpusetup.installation.state.machine import Machine, read_machine
from gpusetup.installation.state.receipts import read_receipts_by_id
from gpusetup.products.compat.stack import Stack
from gpusetup.system.files import real_path
from gpusetup.system.home import Home, find_home


def read_visible_machine(reporter: Reporter, hardware: Callable[[], Stack] | None = None) -> Machine:
    """Read this machine's installs. A user sees root's installs beside their own."""
    home = find_home()
    warn_if_interrupted(home, reporter)
    machine = read_machine(home, hardware)
    if home.system_state:  # This is root's state directory.
        # If both have a receipt for one install, the user's own is kept.
        for receipt in (read_receipts_by_id(home.system_state) | machine.installs.receipts).values():
            machine.installs.add(receipt)
    for target in {receipt.target for receipt in machine.installs.receipts.values()}:
        if real_path(target) != target:  # The target was moved, and a link was left in its place.
            machine.installs.rediscover(real_path(target))
    return machine


def warn_if_interrupted(home: Home, reporter: Reporter) -> None:
    if has_open_transaction(home.state):
        fix = "The next apply or uninstall recovers first. Until then, this output may be inaccurate."
        reporter.warn("another gpusetup is running, or was interrupted", fix)
