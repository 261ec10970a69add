"""Reconcile the links that a plan asks for, such as /usr/local/cuda.

Several installs may claim one link, as with Debian's alternatives. Each receipt records its claim with a
rank, and the link points into the install with the highest rank. When that install is removed, the link
passes to the next highest, and after the last one it is restored to what it was before.

*Launchers* and *shims* are the two forms of a link to a program on Windows; `shims.py` explains them.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from gpusetup.common.errors import Finding
from gpusetup.common.paths import is_inside
from gpusetup.installation.reconcile.change_set import ChangeSet
from gpusetup.installation.reconcile.claims import find_claim, find_top_claim
from gpusetup.installation.reconcile.shims import locate_link, replace_shim, with_launchers
from gpusetup.installation.reconcile.verdict import Verdict, reconcile
from gpusetup.model.change import Edit, Reason
from gpusetup.model.receipt import LOWEST_RANK, LinkClaim
from gpusetup.model.tree import Entry, link_entry
from gpusetup.system.path_rules import to_launcher_path, to_shim_path


def reconcile_links(
    changes: ChangeSet, wanted: dict[str, LinkClaim], *, promote: bool
) -> dict[str, LinkClaim]:
    """Add the changes to links, and return the claims to record.

    A new claim goes to the top, unless it asks for the lowest rank. A recorded claim keeps its rank, unless
    `promote` moves it to the top.
    """
    old_claims: dict[str, LinkClaim] = {}
    if changes.old:
        unwanted = [
            path
            for path, claim in changes.old.links.items()
            if to_launcher_path(path, claim.to) not in wanted
        ]
        give_up_links(changes, unwanted)
        old_claims = with_launchers(changes.old).links
    return {
        path: _claim_link(changes, path, claim, old_claims.get(path), promote=promote)
        for path, claim in wanted.items()
    }


def give_up_links(changes: ChangeSet, paths: Iterable[str]) -> None:
    """Add the changes that follow when the install gives up its claims on these links."""
    if not changes.old:
        return
    for recorded_path in paths:
        path, claim = locate_link(recorded_path, changes.old, changes.machine)
        _give_up_link(changes, path, claim)


def _claim_link(
    changes: ChangeSet, path: str, wanted: LinkClaim, old_claim: LinkClaim | None, *, promote: bool
) -> LinkClaim:
    """Rank this install's claim on a link, point the link at the top claim, and return the claim."""
    found = changes.machine.disk.entry_at(path)
    # On Windows the link may still be a shim, in which case nothing at the launcher's path is gpusetup's.
    shim = replace_shim(changes, path, wanted.to)
    if old_claim and not _is_claim_trusted(changes, path, old_claim, shim or found):
        old_claim = None
    other_install, other_claim = find_top_claim(path, changes.other_claimants_of(path))
    top_claim = max(filter(None, (other_claim, old_claim)), key=lambda claim: claim.rank, default=None)

    if old_claim and (top_claim is old_claim or not promote):
        claim = replace(old_claim, to=wanted.to)
    elif top_claim:
        stays_lowest = wanted.rank == LOWEST_RANK and not old_claim
        claim = replace(
            wanted, rank=LOWEST_RANK if stays_lowest else top_claim.rank + 1, before=top_claim.before
        )
        # Whichever claimant is removed last restores what --force displaced, so each records the backup.
        backups = other_install.displaced if other_install else {}
        for displaced_path in backups.keys() & {path, to_shim_path(path, claim.to)}:
            changes.displaced[displaced_path] = backups[displaced_path]
    else:
        claim = replace(wanted, rank=0, before=found.to if found else "")
        if owner := changes.other_owner_of(path):
            changes.add_ownership_conflict(path, owner)
            return claim

    if other_install and other_claim and other_claim.rank >= claim.rank:
        message = f"{path} points to {other_install.label}, not to {changes.receipt.label}"
        fix = f"`gpusetup use {changes.receipt.target}` switches it."
        changes.warnings.append(Finding("note", message, fix))
        if shim or not found:  # Another install's link is left as it is, unless it is missing.
            _point_link(changes, path, other_claim.to, None if shim else other_claim, found=found)
    else:
        _point_link(changes, path, claim.to, None if shim else top_claim, found=found)
    return claim


def _is_claim_trusted(changes: ChangeSet, path: str, claim: LinkClaim, found: Entry | None) -> bool:
    """Return whether a recorded claim still counts.

    Whatever deleted the state directory may have reset the link too. So a claim that is known only from the
    receipt's copy in the target counts only if the link still points into one of the claimants.
    """
    if changes.receipt.id not in changes.machine.installs.rediscovered:
        return True
    if found is None:
        return False
    claims = [claim, *(find_claim(path, other) for other in changes.other_claimants_of(path))]
    return any(candidate and candidate.to == found.to for candidate in claims)


def _point_link(
    changes: ChangeSet, path: str, to: str, current_claim: LinkClaim | None, *, found: Entry | None
) -> None:
    """Add the change that points a link at `to`. `current_claim` is the one that it has followed so far."""
    wanted = link_entry(to)
    recorded = link_entry(current_claim.to) if current_claim else None
    reason = Reason.REPOINTED
    if not current_claim and found and found.type == "link":
        # Someone else's link may be replaced without --force, since an uninstall puts it back.
        recorded = found
        reason = Reason.DISPLACES_LINK
    verdict = reconcile(wanted, recorded, found)
    if verdict in (Verdict.CREATE, Verdict.REPLACE):
        changes.add("link", path, Edit(found, wanted), reason)
    elif found and verdict in (Verdict.NOT_OURS, Verdict.EDITED):
        changes.replace_if_forced(
            path, found, wanted, Reason.RELINKED if current_claim else Reason.NOT_INSTALLED_BY_US
        )


def _give_up_link(changes: ChangeSet, path: str, claim: LinkClaim) -> None:
    next_install, next_claim = find_top_claim(path, changes.other_claimants_of(path))
    if next_claim:
        # The other install's receipt records the same backups, and restores them in its turn.
        changes.displaced.pop(path, None)
        changes.displaced.pop(to_shim_path(path, claim.to), None)
        if next_claim.rank > claim.rank:
            return
    found = changes.machine.disk.entry_at(path)
    if found is None:
        changes.keep_if_behind_link(path)
        return
    to = next_claim.to if next_claim else claim.before
    wanted = link_entry(to) if to else None
    if found == wanted:
        if not next_install and is_inside(to, changes.receipt.target):
            changes.add("keep", path, reason=Reason.LINK_DANGLES, found=found)
        return
    was_repointed_by_hand = reconcile(None, link_entry(claim.to), found) is not Verdict.REMOVE
    if was_repointed_by_hand and changes.force:
        changes.replace_if_forced(path, found, wanted, Reason.EDITED)
    elif was_repointed_by_hand:
        changes.add("keep", path, reason=Reason.RELINKED, found=found)
    elif next_install:
        changes.add("restore", path, Edit(found, wanted), Reason.LINK_INHERITED, names=(next_install.label,))
    elif wanted:
        changes.add("restore", path, Edit(found, wanted), Reason.LINK_RETURNED)
    else:
        changes.add("remove", path, Edit(found, None), Reason.REPOINTED)
