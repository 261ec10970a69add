"""Migrate the links that release 0.1.0 made on Windows.

A link to a program is a *launcher*, such as `ncu.exe`. Receipts of 0.1.0 have a *shim* instead: a batch file,
such as `ncu.cmd`. Claims on the two count as claims on one link. The first install to change that link
replaces the shim, and each other install's receipt is updated at its own next change.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from gpusetup.installation.reconcile.change_set import ChangeSet
from gpusetup.installation.reconcile.claims import as_launcher, find_claim
from gpusetup.installation.state.installs import owns
from gpusetup.installation.state.machine import Machine
from gpusetup.model.change import Edit, Reason
from gpusetup.model.receipt import LinkClaim, Receipt
from gpusetup.model.tree import Entry, link_entry
from gpusetup.system.path_rules import to_launcher_path, to_shim_path


def with_launchers(receipt: Receipt) -> Receipt:
    """Return the receipt with a launcher in place of each shim."""
    renamed = {path: to_launcher_path(path, claim.to) for path, claim in receipt.links.items()}
    plans = {
        plan: replace(additions, paths=tuple(renamed.get(path, path) for path in additions.paths))
        for plan, additions in receipt.plans.items()
    }
    return replace(receipt, plans=plans, links=dict(as_launcher(path, receipt) for path in receipt.links))


def locate_link(path: str, receipt: Receipt, machine: Machine) -> tuple[str, LinkClaim]:
    """Return where a recorded link is now, with its claim: another install may have replaced its shim."""
    launcher, claim = as_launcher(path, receipt)
    if launcher == path:
        return path, claim
    found = machine.disk.entry_at(launcher)
    for other in (receipt, *machine.installs.possible_owners(launcher, receipt.id)):
        other_claim = find_claim(launcher, other)
        if launcher in other.links or (other_claim and found == link_entry(other_claim.to)):
            return launcher, claim
    return path, receipt.links[path]


def replace_shim(changes: ChangeSet, path: str, to: str) -> Entry | None:
    """Add the removal of the batch file that a launcher at this path would hide.

    If that file is a shim, return the entry of the launcher that would do the same.
    """
    shim = to_shim_path(path, to)
    found = changes.machine.disk.entry_at(shim) if shim not in (path, to) else None
    if found is None:
        return None
    others = changes.other_claimants_of(shim)
    receipts = [changes.old, *others] if changes.old else others
    claimants = _find_shim_claimants(shim, receipts)
    for receipt in claimants:
        claim = receipt.links[shim]
        if found == link_entry(claim.to):
            if claim.before:
                changes.add("restore", shim, Edit(found, link_entry(claim.before)), Reason.LINK_RETURNED)
            else:
                changes.add("remove", shim, Edit(found, None), Reason.REPOINTED)
            _, launcher_claim = as_launcher(shim, receipt)
            return link_entry(launcher_claim.to)
    if found.type == "file" and not changes.machine.disk.entry_at(path):
        if claimants:
            changes.replace_if_forced(shim, found, None, Reason.RELINKED)
        elif not any(owns(receipt, shim) for receipt in receipts):
            changes.replace_if_forced(shim, found, None, Reason.NOT_INSTALLED_BY_US)
    return None


def _find_shim_claimants(shim: str, receipts: Iterable[Receipt]) -> list[Receipt]:
    """Return the installs that claim this path as a shim, and not as an ordinary link to a batch file."""
    return [
        receipt
        for receipt in receipts
        if shim in receipt.links and to_launcher_path(shim, receipt.links[shim].to) != shim
    ]
