"""Changes to the disk that happen together or not at all, whenever the process or the machine dies.

New content is staged in work folders, one on each filesystem that changes; old content moves there.
So every change is a rename that can be reversed. The journal lists the work folders before they exist
and the moves before the first is made. Its name is the phase:

    journal.open       undo whichever moves were made
    journal.undone     the old state is back; clear away the work folders
    journal.committed  the new state holds; clear away the work folders and the emptied folders

Recovery goes on from the phase that it finds, and may itself be killed and repeated.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from gpusetup.errors import StateError
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.reporter import Reporter
from gpusetup.state.format import FORMAT, Journal, Move, decode_journal, encode_journal
from gpusetup.system import disk
from gpusetup.system.files import is_folder, nearest_folder

_PHASES = ("open", "undone", "committed")


class Transaction:
    def __init__(self, state_folder: str) -> None:
        self._state = state_folder
        self._name = f"{OWN_FOLDER}-{os.urandom(4).hex()}"
        self._journal = Journal(FORMAT)
        self._numbers = count()

    def fresh_path(self, folder: str) -> str:
        """An unused path in a private work folder inside `folder`."""
        work = os.path.join(folder, self._name)
        if work not in self._journal.work:
            self._journal.work.append(work)
            self._save()
            disk.make_folder(work, 0o700)
        return f"{work}/{next(self._numbers)}"

    def add(self, move: Move) -> None:
        self._journal.moves.append(move)

    def remove_if_emptied(self, folder: str) -> None:
        self._journal.emptied.append(folder)

    def commit(self) -> None:
        disk.sync_filesystems(self._journal.work)
        self._save()
        for move in self._journal.moves:
            _make(move)
        disk.sync_filesystems(self._journal.work)
        disk.rename_durably(_journal_path(self._state, "open"), _journal_path(self._state, "committed"))

    def _save(self) -> None:
        disk.write_durably(_journal_path(self._state, "open"), encode_journal(self._journal))


@contextmanager
def transaction(state_folder: str, reporter: Reporter) -> Iterator[Transaction]:
    """Commits when the block ends well. The caller holds the lock."""
    begun = Transaction(state_folder)
    try:
        yield begun
        begun.commit()
    finally:
        recover(state_folder, reporter)


def is_pending(state_folder: str) -> bool:
    return any(os.path.exists(_journal_path(state_folder, phase)) for phase in _PHASES)


def recover(state_folder: str, reporter: Reporter) -> None:
    opened, undone, committed = (_journal_path(state_folder, phase) for phase in _PHASES)
    if os.path.exists(f"{opened}.new"):
        disk.remove(f"{opened}.new")
    if os.path.exists(opened):
        journal, written = _read(opened), os.stat(opened).st_mtime_ns
        for move in reversed(journal.moves):
            _undo(move, written, reporter)
        _sync(journal)
        disk.rename_durably(opened, undone)
    for path in filter(os.path.exists, (undone, committed)):
        journal = _read(path)
        disk.sync_folder(state_folder)  # the phase must hold before what could undo it is dropped
        for work in journal.work:
            disk.remove_tree(work)
        for folder in sorted(journal.emptied, reverse=True) if path == committed else ():
            disk.remove_if_empty(folder)
        _sync(journal)
        disk.remove(path)
        disk.sync_folder(state_folder)


def _make(move: Move) -> None:
    if move.spare and move.staged and not is_folder(move.staged):
        disk.keep_as(move.path, move.spare)
    elif move.spare:
        disk.rename(move.path, move.spare)
    elif disk.exists(move.path):
        raise FileExistsError(0, "it appeared while gpusetup was at work", move.path)
    if move.staged:
        disk.rename(move.staged, move.path)
    elif not move.spare:
        disk.make_folder(move.path)


def _undo(move: Move, since: int, reporter: Reporter) -> None:
    if not move.staged and not move.spare:
        disk.remove_if_empty(move.path)
        return
    if move.spare and not disk.exists(move.spare):
        return
    # A work folder that is gone took with it the evidence of whether the move was made.
    placed = move.staged and disk.exists(os.path.dirname(move.staged)) and not disk.exists(move.staged)
    if (placed or move.spare) and disk.exists(move.path):
        if any(os.lstat(path).st_mtime_ns > since for path in _all_of(move.path)):
            kept = f"{move.path}.kept-{os.urandom(4).hex()}"
            disk.rename(move.path, kept)
            reporter.warn(f"{move.path} was changed after an interrupted run, so it is kept as {kept}")
        elif placed and (not move.spare or is_folder(move.path) or is_folder(move.spare)):
            disk.rename(move.path, move.staged)
    if move.spare:
        disk.rename(move.spare, move.path)


def _all_of(path: str) -> Iterator[str]:
    yield path
    for name in os.listdir(path) if is_folder(path) else ():
        yield from _all_of(f"{path}/{name}")


def _sync(journal: Journal) -> None:
    disk.sync_filesystems(map(nearest_folder, journal.work))


def _journal_path(state_folder: str, phase: str) -> str:
    return f"{state_folder}/journal.{phase}"


def _read(path: str) -> Journal:
    with open(path, "rb") as file:
        data = file.read()
    with suppress(ValueError):
        return decode_journal(data, path)
    fix = f"Remove it and the {OWN_FOLDER}-* folders beside the last targets, then run `gpusetup verify`."
    raise StateError(f"the journal {path} is damaged", fix)
