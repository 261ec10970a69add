"""Decide which installs WHAT means for `env`, `exec` and `install --into`.

These commands use installs without changing them, so they read WHAT differently from `uninstall`.
A name with several installs means the one that the links point to. A plan means what its file lists
today, not everything that it has ever installed.
"""

from gpusetup.commands.ad_hoc.record import was_installed_on_demand
from gpusetup.common.reporter import Reporter
from gpusetup.installation.engine.find_installs import ambiguous_error, not_installed_error, select_installs
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.state.machine import Machine
from gpusetup.model.receipt import TOOLKIT, Receipt
from gpusetup.products.kinds.cuda_parts import PART_OF_TOOL, are_only_tools


def select_installs_to_use(
    what: str, machine: Machine, vars: dict[str, str], reporter: Reporter
) -> list[Receipt]:
    """Return the installs that WHAT means. A later one takes precedence in an environment."""
    selected = select_installs(what, machine, vars)
    receipts = selected.receipts
    if selected.loaded_plan:
        from gpusetup.commands.shared import installs_of_plan  # noqa: PLC0415

        receipts = installs_of_plan.select_for_plan(selected.loaded_plan, receipts, machine, reporter)
        if vars:
            installs_of_plan.check_set_values_applied(selected.loaded_plan, receipts)
    elif selected.plan:  # WHAT names a plan whose file could not be read.
        _check_one_version_per_toolkit(what, receipts)
    if not receipts:
        raise not_installed_error(what)

    if selected.by_name and what.partition("@")[0] not in PART_OF_TOOL:
        receipts = [receipt for receipt in receipts if not are_only_tools(receipt.package.parts)] or receipts

    linked, shadowed = _find_linked_and_shadowed(machine)
    if not selected.by_name or len(receipts) == 1:
        # Shadowed installs come first, so that the environment prefers the same installs as the links.
        return sorted(receipts, key=lambda receipt: receipt.target not in shadowed)
    # Choose the only install with a link, or the only one that has lost none of its links, or the only one
    # that the user asked for.
    # Comparing targets also finds a library that has no links, but is inside the linked toolkit.
    requested = {receipt.target for receipt in receipts if not was_installed_on_demand(receipt)}
    for targets in (linked, linked - shadowed, requested):
        active = [receipt for receipt in receipts if receipt.target in targets]
        if len(active) == 1:
            return active
    raise ambiguous_error(what, receipts)


def _find_linked_and_shadowed(machine: Machine) -> tuple[set[str], set[str]]:
    """Return the targets that a link points to, and those with a link that another install has taken."""
    linked = set()
    shadowed = set()
    for receipt in machine.installs.receipts.values():
        for path in receipt.links:
            if find_top_claimant(path, machine.installs.receipts.values()) is receipt:
                linked.add(receipt.target)
            else:
                shadowed.add(receipt.target)
    return linked, shadowed


def _check_one_version_per_toolkit(what: str, receipts: list[Receipt]) -> None:
    """Refuse several versions of one toolkit. Without the plan's file, there is no way to choose."""
    toolkits = [receipt for receipt in receipts if receipt.kind == TOOLKIT]
    names = {toolkit.name for toolkit in toolkits}
    if len(names) < len(toolkits):
        raise ambiguous_error(what, toolkits)
