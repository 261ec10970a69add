"""An operation in the making: what its files and its links both add to."""

import os
import time

from gpusetup import words
from gpusetup.errors import Finding, about
from gpusetup.model.change import Action, Change, Edit, Why
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Entry
from gpusetup.notes import reason
from gpusetup.state.machine import Machine
from gpusetup.state.receipts import receipt_path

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
        found = edit.found if edit else found
        self.changes[path] = Change(
            self.install.name, action, path, edit=edit, why=why, found=found, names=names
        )

    def overrule(
        self, path: str, found: Entry, wanted: Entry | None, why: Why, names: tuple[str, ...] = ()
    ) -> None:
        """Something is in the way: a conflict, unless it may go to a backup."""
        action: Action = "replace" if wanted else "remove"
        if not self.force or found.type == "special":
            refused = Change(self.install.name, action, path, why=why, found=found, names=names)
            self.conflict(f"{path} {reason(refused)}", "Move it away." if found.type == "special" else _FORCE)
            return
        backup = self.backups() + path
        if why in (Why.FOREIGN, Why.OTHER_COPY):  # never ours, so it comes back at uninstall
            self.displaced.setdefault(path, backup)
        self.add(action, path, Edit(found, wanted, backup, whole=True), why, names=names)

    def refuse_owned(self, path: str, owner: Receipt) -> None:
        self.conflict(
            f"{path} belongs to {owner.label} at {owner.target}",
            "Uninstall that first, or choose another path.",
        )

    def conflict(self, message: str, fix: str) -> None:
        self.conflicts.append(Finding("error", message, fix))

    def goes(self, path: str) -> bool:
        edit = self.changes[path].edit if path in self.changes else None
        return edit is not None and edit.wanted is None and not edit.restore_from

    def backups(self) -> str:
        if not self._backups:
            name = os.path.basename(receipt_path("", self.install.id)).removesuffix(".json")
            self._backups = f"{self.machine.home.state}/backups/{time.strftime('%Y%m%d-%H%M%S')}-{name}"
            while os.path.lexists(self._backups):
                self._backups += "+"
        return self._backups

    def findings(self) -> tuple[Finding, ...]:
        shown, more = self.conflicts[:_MOST_CONFLICTS], len(self.conflicts) - _MOST_CONFLICTS
        if more > 0:
            shown.append(Finding("error", f"and {words.count(more, 'more conflict')}", _FORCE))
        return (*self.remarks, *about(self.install.name, shown))
