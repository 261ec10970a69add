"""Find installs by what the user types: NAME, NAME@VERSION, a target, a link to a target, or a plan."""

import os
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from gpusetup.common import versions
from gpusetup.common.errors import PlanError, RefusedError, UsageError
from gpusetup.common.ordering import sort_by_dependencies
from gpusetup.common.paths import parents
from gpusetup.installation.engine.targets import find_matching_installs, rediscover_targets
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.state.receipts import read_receipts_by_id
from gpusetup.model.plan import Plan
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.products.kinds import is_named_by
from gpusetup.system.files import expand_home, real_path


class SelectedInstalls(Struct, frozen=True):
    """The installs that an argument means."""

    receipts: list[Receipt]
    plan: str = ""  # the plan's name, if the argument was a plan
    by_name: bool = False  # It was a name or a target, so several receipts are alternatives, not a set.
    loaded_plan: Plan | None = None  # that plan, if its file could be read


def select_installs(argument: str, machine: Machine, vars: dict[str, str] | None = None) -> SelectedInstalls:
    """Return the installs that an argument means. `vars` are the values of --set, in case it is a plan."""
    # An unset shell variable gives an empty argument, which as a path would be the current directory.
    if not argument.strip():
        raise UsageError("no install is named", "Give NAME, NAME@VERSION, a target or a plan.")
    if receipts := _find_by_name(argument, machine):
        return SelectedInstalls(receipts, by_name=True)
    path = real_path(expand_home(argument))
    if not os.path.isdir(path) and (os.path.isfile(path) or argument.endswith((".yaml", ".yml"))):
        return _select_by_plan_file(argument, path, machine, vars)
    machine.installs.rediscover(path)  # The target may have a receipt that the state directory lacks.
    at_target = [receipt for receipt in machine.installs.receipts.values() if receipt.target == path]
    if at_target:
        # A toolkit's path means the toolkit, and not the libraries in it.
        outside_toolkits = [receipt for receipt in at_target if not receipt.is_in_toolkit]
        return SelectedInstalls(outside_toolkits or at_target, by_name=True)
    # All that is left is for the argument to be a plan's `name`.
    return SelectedInstalls(
        [receipt for receipt in machine.installs.receipts.values() if argument in receipt.plans],
        plan=argument,
    )


def refuse_root_users_install(argument: str, machine: Machine, vars: dict[str, str] | None = None) -> None:
    """Raise if a user's argument means an install that root made."""
    if not machine.home.system_state:  # This is root's state directory.
        return
    root_users_receipts = read_receipts_by_id(machine.home.system_state)
    receipts = select_installs(argument, machine.with_receipts(root_users_receipts), vars).receipts
    if receipts:
        message = f"{receipts[0].label} at {receipts[0].target} was installed by root"
        raise RefusedError(message, "Run this as root.")


def not_installed_error(argument: str) -> RefusedError:
    return RefusedError(f"no install matches `{argument}`", "`gpusetup list` shows what is installed.")


def ambiguous_error(argument: str, receipts: Iterable[Receipt]) -> RefusedError:
    choices = "".join(f"\n  {receipt.name}@{receipt.version}  {receipt.target}" for receipt in receipts)
    fix = "Choose one, as NAME@VERSION or by its target."
    return RefusedError(f"`{argument}` could mean any of:{choices}", fix)


def _find_by_name(text: str, machine: Machine) -> list[Receipt]:
    """Return the installs that NAME or NAME@VERSION means. NAME is a component's name, or else a kind."""
    name, version = text, ""
    if "@" in text:
        name, _, version = text.rpartition("@")
    with_name = [receipt for receipt in machine.installs.receipts.values() if receipt.name == name]
    of_kind = [receipt for receipt in machine.installs.receipts.values() if is_named_by(receipt, name)]
    return _filter_by_version(with_name, version) or _filter_by_version(of_kind, version)


def _filter_by_version(receipts: list[Receipt], version: str) -> list[Receipt]:
    """Return the installs with exactly this version, or else those whose version begins with it."""
    if not version:
        return receipts
    exact_matches = [receipt for receipt in receipts if receipt.version == version]
    if exact_matches or not version.replace(".", "").isdigit():
        return exact_matches
    return [receipt for receipt in receipts if versions.matches(version, receipt.version)]


def _select_by_plan_file(
    typed_path: str, path: str, machine: Machine, vars: dict[str, str] | None
) -> SelectedInstalls:
    """Select all installs of a plan or, if `vars` are given, only those that the plan names with them."""
    from gpusetup.plan.load import load_plan  # noqa: PLC0415

    try:
        plan = load_plan(typed_path, vars)
    except PlanError:
        # The receipts of a plan that is gone or invalid still record its path.
        receipts = [receipt for receipt in machine.installs.receipts.values() if path in receipt.plans]
        if vars or not receipts:
            raise
        return SelectedInstalls(receipts, plan=path)
    for component in plan.components:
        rediscover_targets(plan, component, machine)
    candidates = (
        find_matching_installs(plan, machine).values() if vars else machine.installs.receipts.values()
    )
    receipts = [receipt for receipt in candidates if plan.name in receipt.plans]
    return SelectedInstalls(receipts, plan=plan.name, loaded_plan=plan)


def sort_for_removal(receipts: list[Receipt]) -> list[Receipt]:
    """Sort installs for removal: each comes after those that depend on it or lie inside its target."""
    by_id = {receipt.id: receipt for receipt in receipts}
    by_target: dict[str, list[Receipt]] = defaultdict(list)
    for receipt in receipts:
        by_target[receipt.target].append(receipt)
    dependents: dict[InstallId, list[InstallId]] = {install_id: [] for install_id in by_id}
    for receipt in receipts:
        dependencies = [by_id[install_id] for install_id in receipt.needs if install_id in by_id]
        for directory in parents(receipt.target):
            dependencies += by_target[directory]
        if receipt.is_in_toolkit:
            dependencies += [toolkit for toolkit in by_target[receipt.target] if not toolkit.is_in_toolkit]
        for dependency in dependencies:
            dependents[dependency.id].append(receipt.id)
    ordered, in_cycle = sort_by_dependencies(dependents)
    return [by_id[install_id] for install_id in (*ordered, *in_cycle)]
