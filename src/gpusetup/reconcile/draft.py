"""A revision in the making: what its files and its links both add to."""

import os
import time

from gpusetup import words
from gpusetup.errors import Finding
from gpusetup.model.change import Action, Change, Edit
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Entry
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

    def add(self, action: Action, path: str, note: str = "", edit: Edit | None = None) -> None:
        self.changes[path] = Change(self.install.name, action, path, note, edit)

    def overrule(
        self, path: str, found: Entry, wanted: Entry | None, *, foreign: bool, why: str = ""
    ) -> None:
        """Something is in the way: a conflict, unless it may go to a backup."""
        why = why or (
            f"is {describe(found)} that gpusetup did not install" if foreign else "was changed by hand"
        )
        if not self.force or found.type == "special":
            self.conflict(f"{path} {why}", _FORCE if found.type != "special" else "Move it away.")
            return
        backup = self.backups() + path
        if foreign:
            self.displaced.setdefault(path, backup)
        self.add(
            "replace" if wanted else "remove",
            path,
            f"{why}; backup: {backup}",
            Edit(found, wanted, backup, whole=True),
        )

    def refuse_owned(self, path: str, owner: Receipt) -> None:
        self.conflict(
            f"{path} belongs to {owner.label} at {owner.target}",
            "Uninstall that first, or choose another path.",
        )

    def conflict(self, message: str, fix: str) -> None:
        self.conflicts.append(Finding("error", f"{self.install.name}: {message}", fix))

    def goes(self, path: str) -> bool:
        edit = self.changes[path].edit if path in self.changes else None
        return edit is not None and edit.wanted is None and not edit.restore_from

    def backups(self) -> str:
        if not self._backups:
            name = os.path.basename(receipt_path("", self.install.id)).removesuffix(".json")
            self._backups = f"{self.machine.state_folder}/backups/{time.strftime('%Y%m%d-%H%M%S')}-{name}"
            while os.path.lexists(self._backups):
                self._backups += "+"
        return self._backups

    def findings(self) -> tuple[Finding, ...]:
        shown, more = self.conflicts[:_MOST_CONFLICTS], len(self.conflicts) - _MOST_CONFLICTS
        if more > 0:
            shown.append(
                Finding("error", f"{self.install.name}: and {words.count(more, 'more conflict')}", _FORCE)
            )
        return (*self.remarks, *shown)


def describe(entry: Entry | None) -> str:
    if entry is None:
        return "nothing"
    return {"link": f"a link to {entry.to}", "special": "a device or pipe"}.get(entry.type, f"a {entry.type}")
