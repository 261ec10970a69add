"""Record which version an ad hoc install replaces, so that it can be rolled back or finished later.

An *ad hoc* install is one that `install` made without a plan file. Its *request* is what the user asked for,
and its *record* is the extra data that record.py stores in the request.

An upgrade from 12.8 to 12.9 is two operations, because the versions have different targets: the new one is
installed, and then the old one is removed. Nothing but the new receipt connects them. Its `previous` field
holds the old package and request, which serves two purposes:

- `rollback` installs `previous` again.
- If the install that `previous` describes still exists, the upgrade was interrupted, and the next `upgrade`
  or `rollback` finishes it. `find_replacement_chain` detects that.

Each request has a serial number, so that a 12.8 which the user installs later on purpose is not mistaken
for the leftover of an upgrade.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpusetup.commands.ad_hoc.record import (
    InstallRecord,
    drop_cuda_key,
    is_ad_hoc_install,
    next_serial,
    package_and_request,
    read_record,
    replace_record,
    requested_component,
)
from gpusetup.common import versions
from gpusetup.installation.engine.pruning import add_removals
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.state.machine import Machine
from gpusetup.model.goal import Resolution, ToInstall
from gpusetup.model.plan import AD_HOC_PLAN
from gpusetup.model.receipt import Receipt


def add_history(
    resolution: Resolution,
    records: Mapping[str, InstallRecord],
    replaced: Sequence[Receipt],
    machine: Machine,
) -> Resolution:
    """Give each ad hoc goal its record and its `previous`, and add goals that remove the replaced installs.

    `records` is keyed by the goals' names. `replaced` must list older installs before newer ones.
    """
    goals = []
    for goal in resolution.installs:
        if goal.plan.name == AD_HOC_PLAN:  # With --save, the goals belong to the saved plan instead.
            goal = _add_record(goal, records[goal.name], machine)
            goal = _add_previous(goal, replaced, machine)
        goals.append(goal)
    # The oldest install is removed last, because `find_replacement_chain` finds the others through it.
    return add_removals(replace(resolution, goals=tuple(goals)), list(reversed(replaced)))


def _add_record(goal: ToInstall, record: InstallRecord, machine: Machine) -> ToInstall:
    """Put the record in the goal's request. Only a new install gets a new serial number."""
    existing = machine.installs.receipts.get(goal.id)
    if not existing or not is_ad_hoc_install(existing):
        serial = next_serial(goal.component.kind, machine.installs.receipts.values())
    elif existing.package != goal.package:
        serial = read_record(existing).serial
    else:
        return _add_record_for_same_package(goal, record, existing)
    return replace(goal, request=replace_record(goal.request, replace(record, serial=serial)))


def _add_record_for_same_package(goal: ToInstall, record: InstallRecord, existing: Receipt) -> ToInstall:
    """Word the goal like the receipt wherever both mean the same, so that a rerun writes nothing."""
    old_record = read_record(existing)
    request = goal.request
    if "cuda" not in requested_component(existing) and not record.chose_cuda:
        request = drop_cuda_key(request)  # gpusetup added this key, not the user.
    # The two are equal only if the stored request has no record. Adding one is no reason to rewrite it.
    if request != existing.requests[AD_HOC_PLAN]:
        record = replace(record, serial=old_record.serial, by_rollback=old_record.by_rollback)
        request = replace_record(request, record)
    if existing.is_in_toolkit and goal.component.into:  # A line may give the same toolkit by name or by path.
        goal = replace(goal, component=replace(goal.component, into=existing.into), needs=existing.needs)
    return replace(goal, request=request)


def _add_previous(goal: ToInstall, replaced: Sequence[Receipt], machine: Machine) -> ToInstall:
    """Set what `rollback` will return to: the oldest replaced install, or else the one at the target."""
    replaced_of_kind = [receipt for receipt in replaced if receipt.kind == goal.component.kind]
    old = replaced_of_kind[0] if replaced_of_kind else machine.installs.receipts.get(goal.id)
    if not old or not is_ad_hoc_install(old):
        return goal

    if old.id != goal.id:
        # The new install takes only the links that point to the old one, not those that point elsewhere.
        receipts = machine.installs.receipts.values()
        links_to_leave = [
            path for path in old.links if find_top_claimant(path, receipts) not in replaced_of_kind
        ]
        goal = replace(goal, replaces=old.version, low_rank_links=tuple(links_to_leave))

    if old.version == goal.package.version:
        return replace(goal, previous=old.previous)
    return replace(goal, previous=package_and_request(old))


def find_replacement_chain(receipt: Receipt, machine: Machine) -> list[Receipt]:
    """Return the *replacement chain* that an install is in, oldest first.

    That is normally the install alone. After an interrupted upgrade or rollback, it is the old install
    followed by those that were installed to replace it.
    """
    same_kind = []
    for other in machine.installs.receipts.values():
        if other.kind == receipt.kind and is_ad_hoc_install(other):
            same_kind.append(other)
    predecessors = [other for other in same_kind if _is_replacement(new=receipt, old=other)]
    oldest = predecessors[0] if predecessors else receipt
    replacements = [other for other in same_kind if _is_replacement(new=other, old=oldest)]
    return [oldest, *sorted(replacements, key=_creation_order)]


def _is_replacement(*, new: Receipt, old: Receipt) -> bool:
    """Return whether `new` was installed to replace `old`. A library in a toolkit has no chain of its own."""
    if new.is_in_toolkit or new.previous != package_and_request(old):
        return False
    return _creation_order(new) > _creation_order(old)


def _creation_order(receipt: Receipt) -> tuple[int, tuple[int, ...]]:
    """Return a sort key that is higher for later installs. Requests stored without a serial go by version."""
    return read_record(receipt).serial, versions.to_numbers(receipt.version)
