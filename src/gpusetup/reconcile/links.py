"""Links that several installs may claim. The claims stack, and the top one holds the link."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpusetup.errors import Finding
from gpusetup.model.change import Edit
from gpusetup.model.receipt import Claim, Receipt
from gpusetup.model.tree import link
from gpusetup.reconcile.draft import Draft, describe
from gpusetup.reconcile.verdict import Verdict, reconcile
from gpusetup.state.machine import owner_of


def top_claimant(path: str, receipts: Iterable[Receipt]) -> Receipt | None:
    claimants = (receipt for receipt in receipts if path in receipt.links)
    return max(claimants, key=lambda receipt: (receipt.links[path].rank, receipt.id), default=None)


def revise_links(draft: Draft, wanted: dict[str, Claim], *, promote: bool) -> dict[str, Claim]:
    """Add the changes to links, and return the claims to record."""
    held = draft.old.links if draft.old else {}
    withdraw_links(draft, held.keys() - wanted.keys())
    return {path: _claim(draft, path, claim, held.get(path), promote) for path, claim in wanted.items()}


def withdraw_links(draft: Draft, paths: Iterable[str]) -> None:
    held = draft.old.links if draft.old else {}
    for path in paths:
        _withdraw(draft, path, held[path])


def _claim(draft: Draft, path: str, wanted: Claim, held: Claim | None, promote: bool) -> Claim:
    machine = draft.machine
    found = machine.look(path)
    # What lost the state may have reset the link too, so only a link that still agrees is believed.
    if held and draft.install.id in machine.state.taken_up:
        fellows = [other.links[path].to for other in draft.others if path in other.links]
        held = held if found and found.to in (held.to, *fellows) else None
    rival = top_claimant(path, draft.others)
    theirs = rival.links[path] if rival else None
    top = max(filter(None, (theirs, held)), key=lambda claim: claim.rank, default=None)

    if held and (top is held or not promote):
        claim = replace(held, to=wanted.to)
    elif top:
        claim = replace(wanted, rank=top.rank + 1, before=top.before)
        if rival and path in rival.displaced:
            draft.displaced[path] = rival.displaced[path]
    else:
        claim = replace(wanted, before=found.to if found else "")
        if owner := owner_of(path, draft.others):
            draft.refuse_owned(path, owner)
            return claim

    leader = claim
    if rival and theirs and top is theirs and theirs.rank >= claim.rank:
        message = f"{path} is held by {rival.label}, not by {draft.install.label}"
        draft.remarks.append(Finding("note", message, f"`gpusetup use {draft.install.target}` switches it."))
        if found:
            return claim
        leader = theirs

    new = link(leader.to)
    recorded = link(top.to) if top else found if found and found.type == "link" else None
    verdict = reconcile(new, recorded, found)
    if verdict in (Verdict.CREATE, Verdict.REPLACE):
        returns = "; put back at uninstall" if found and not top else ""
        draft.add("link", path, f"was {describe(found)}{returns}", Edit(found, new))
    elif found and verdict in (Verdict.FOREIGN, Verdict.EDITED):
        why = f"was changed by hand: it is now {describe(found)}" if top else ""
        draft.overrule(path, found, new, foreign=not top, why=why)
    return claim


def _withdraw(draft: Draft, path: str, held: Claim) -> None:
    heir = top_claimant(path, draft.others)
    if heir:
        draft.displaced.pop(path, None)  # the heir has the same record
        if heir.links[path].rank > held.rank:
            return
    found = draft.machine.look(path)
    to = heir.links[path].to if heir else held.before
    after = link(to) if to else None
    verdict = reconcile(None, link(held.to), found)
    if found is None or found == after:
        return
    if verdict is Verdict.REMOVE:
        note = f"falls to {heir.label}" if heir else "as it was before" if after else f"was {describe(found)}"
        draft.add("restore" if after else "remove", path, note, Edit(found, after))
    elif draft.force:
        draft.overrule(path, found, after, foreign=False)
    else:
        draft.add("keep", path, f"changed by hand: it is now {describe(found)}")
