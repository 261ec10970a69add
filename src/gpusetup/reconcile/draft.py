"""An operation in the making: what its files and its links both add to."""

import os
import time

from msgspec.structs import replace

from gpusetup import words
from gpusetup.errors import Finding, about
from gpusetup.model.change import Action, Change, Edit, Why
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Entry
from gpusetup.notes import reason
from gpusetup.paths import as_suffix, is_inside
from gpusetup.proof import Proof, proof
from gpusetup.state.machine import Machine
from gpusetup.state.receipts import receipt_path
from gpusetup.system.files import can_take_away, can_write_in, real_parent
from gpusetup.system.mounts import mount_points
from gpusetup.system.names import check_length

_FORCE = "Move it away, or use --force, which moves it to a backup."
_MOST_CONFLICTS = 20


class Draft:
    def __init__(self, old: Receipt | None, install: Receipt, machine: Machine, force: bool) -> None:
        self.old = old
        self.install = install
        self.machine = machine
        self.force = force
        self.others = machine.others(install.id)
        self.changes: dict[str, Change] = {}
        self.remarks: list[Finding] = []
        self.conflicts: list[Finding] = []
        self.displaced = dict(old.displaced) if old else {}
        self._backups = ""
        self._mounts = mount_points()
        self._inner_mounts = sorted(one for one in self._mounts if one.startswith(f"{install.target}/"))

    def add(
        self,
        action: Action,
        path: str,
        edit: Edit | None = None,
        why: Why = Why.PLAIN,
        *,
        found: Entry | None = None,
        names: tuple[str, ...] = (),
    ) -> None:
        obstacle = edit and self._obstacle(path, edit)
        if edit and obstacle:
            self._stop_at(obstacle, edit)
            return
        found = edit.found if edit else found
        self.changes[path] = Change(
            self.install.name, action, path, edit=edit, why=why, found=found, names=names
        )

    def take(self, path: str, recorded: Entry | None, found: Entry, wanted: Entry | None) -> None:
        """Remove or replace what is as it was recorded."""
        action: Action = "replace" if wanted else "remove"
        if proof(recorded, found) is Proof.OURS:
            self.add(action, path, Edit(found, wanted))
        else:
            self.add(action, path, Edit(found, wanted, self.backup_of(path)), Why.IN_DOUBT)

    def name_if_behind_a_link(self, path: str) -> None:
        """For something of ours that seems gone: its folder may have been swapped for a link."""
        if os.path.lexists(path) and real_parent(path) != path:
            self.add("keep", path, why=Why.BEHIND_A_LINK)

    def mount_over(self, path: str) -> str:
        """The filesystem inside the target that a path is on, if any."""
        return next((mount for mount in self._inner_mounts if is_inside(path, mount)), "")

    def _obstacle(self, path: str, edit: Edit) -> Change | None:
        """What would make an edit fail or reach too far, as the change that keeps it."""
        kept = Change(self.install.name, "keep", path, why=Why.MOUNTED)
        if mount := self.mount_over(path):
            return replace(kept, path=mount)
        if path in self._mounts or (edit.whole and any(is_inside(mount, path) for mount in self._mounts)):
            return kept
        if edit.whole and not (can_take_away(path) and (edit.wanted or can_write_in(os.path.dirname(path)))):
            return replace(kept, why=Why.PROTECTED)
        return None

    def _stop_at(self, obstacle: Change, edit: Edit) -> None:
        if edit.wanted:
            fix = "Unmount it" if obstacle.why is Why.MOUNTED else "Have its owner move it away"
            self.conflict(f"{obstacle.path} {reason(obstacle)}", f"{fix}, or choose another `target`.")
        else:
            self.changes[obstacle.path] = obstacle

    def overrule(
        self, path: str, found: Entry, wanted: Entry | None, why: Why, names: tuple[str, ...] = ()
    ) -> None:
        """Something is in the way: a conflict, unless it may go to a backup."""
        action: Action = "replace" if wanted else "remove"
        if not self.force or found.type == "special":
            refused = Change(self.install.name, action, path, why=why, found=found, names=names)
            self.conflict(f"{path} {reason(refused)}", "Move it away." if found.type == "special" else _FORCE)
            return
        backup = self.backup_of(path)
        if why in (Why.FOREIGN, Why.OTHER_COPY):  # never ours, so it comes back at uninstall
            self.displaced.setdefault(path, backup)
        self.add(action, path, Edit(found, wanted, backup, whole=True), why, names=names)

    def refuse_owned(self, path: str, owner: Receipt) -> None:
        self.conflict(
            f"{path} belongs to {owner.label} at {owner.target}",
            "Uninstall that first, or choose another path.",
        )

    def conflict(self, message: str, fix: str) -> None:
        conflict = Finding("error", message, fix)
        if conflict not in self.conflicts[-1:]:
            self.conflicts.append(conflict)

    def goes(self, path: str) -> bool:
        edit = self.changes[path].edit if path in self.changes else None
        return edit is not None and edit.wanted is None and not edit.restore_from

    def backup_of(self, path: str) -> str:
        if not self._backups:
            name = os.path.basename(receipt_path("", self.install.id)).removesuffix(".json")
            self._backups = f"{self.machine.home.state}/backups/{time.strftime('%Y%m%d-%H%M%S')}-{name}"
            while os.path.lexists(self._backups):
                self._backups += "+"
        backup = self._backups + as_suffix(path)
        if too_long := check_length(backup, staged=False):
            self.conflict(f"{path} cannot go to a backup: {too_long.message}", "Move it away yourself.")
        return backup

    def findings(self) -> tuple[Finding, ...]:
        shown, more = self.conflicts[:_MOST_CONFLICTS], len(self.conflicts) - _MOST_CONFLICTS
        if more > 0:
            shown.append(Finding("error", f"and {words.count(more, 'more conflict')}", _FORCE))
        return (*self.remarks, *about(self.install.name, shown))
