"""Undo or finish what an interrupted transaction left.

Moves on a filesystem that is not mounted cannot be undone yet. They wait in `parked-<random>`.
"""

import os
from glob import escape

from msgspec.structs import replace

from gpusetup import words
from gpusetup.model.tree import Entry, link
from gpusetup.paths import is_inside
from gpusetup.proof import Proof, proof, read_entry
from gpusetup.reporter import Reporter
from gpusetup.state.format import Journal, Move, encode_journal
from gpusetup.state.journal import (
    drop_unfinished,
    journal_path,
    read_journal,
    readable_journals,
    sync_work,
    unmounted_work,
)
from gpusetup.state.trash import clear_away
from gpusetup.system import disk
from gpusetup.system.files import all_of, is_folder


def recover(state_folder: str, reporter: Reporter) -> None:
    settle(state_folder, reporter)
    for path, journal in _parked_in(state_folder).items():
        if unmounted_work(journal):
            mounts = words.some(sorted(set(unmounted_work(journal).values())))
            fix = f"Mount it, and run any apply or uninstall. If it is gone for good, remove {path}."
            reporter.warn(f"an interrupted run cannot be undone until {mounts} is mounted", fix)
        else:
            _undo_all(path, journal, reporter)
    clear_away(journal_path(state_folder, "staging"), reporter)


def settle(state_folder: str, reporter: Reporter) -> None:
    """Leave no transaction's journal behind."""
    opened = journal_path(state_folder, "open")
    drop_unfinished(opened)
    clear_away(journal_path(state_folder, "undone"), reporter)
    if os.path.exists(opened):
        journal = read_journal(opened)
        _park_the_unreachable(journal, state_folder)
        _undo_all(opened, journal, reporter)
    clear_away(journal_path(state_folder, "committed"), reporter)


def awaited_mounts(state_folder: str) -> set[str]:
    return {mount for one in _parked_in(state_folder).values() for mount in unmounted_work(one).values()}


def _parked_in(state_folder: str) -> dict[str, Journal]:
    return readable_journals(f"{escape(state_folder)}/parked-{'?' * 8}")


def _park_the_unreachable(journal: Journal, state_folder: str) -> None:
    away = unmounted_work(journal)
    moves = [move for move in journal.moves if any(is_inside(move.path, mount) for mount in away.values())]
    if moves:
        parked = replace(journal, work=list(away), moves=moves)
        disk.write_durably(f"{state_folder}/parked-{os.urandom(4).hex()}", encode_journal(parked))


def _undo_all(path: str, journal: Journal, reporter: Reporter) -> None:
    written = os.stat(path).st_mtime_ns
    for work in journal.work if journal.moves else []:
        if not is_folder(work) and work not in unmounted_work(journal):
            fix = "If that folder was moved, apply its plan at the new place, and then run `gpusetup verify`."
            reporter.warn(f"{work} is gone, so what an interrupted run did beside it is not undone", fix)
    for move in reversed(journal.moves):
        _undo(move, journal, written, reporter)
    sync_work(journal)
    undone = journal_path(os.path.dirname(path), "undone")
    disk.rename_durably(path, undone)
    clear_away(undone, reporter)


def _undo(move: Move, journal: Journal, written: int, reporter: Reporter) -> None:
    if not move.staged and not move.spare:
        disk.remove_if_empty(move.path)
        return
    if move.spare and not disk.exists(move.spare):
        return
    # A work folder that is gone took with it the evidence of whether the move was made.
    placed = move.staged and disk.exists(os.path.dirname(move.staged)) and not disk.exists(move.staged)
    if (placed or move.spare) and disk.exists(move.path):
        if not all(_may_go(path, move, journal, written) for path in all_of(move.path)):
            kept = f"{move.path}.kept-{os.urandom(4).hex()}"
            disk.set_aside(move.path, kept)
            reporter.warn(f"{move.path} was changed after an interrupted run, so it is kept as {kept}")
        elif placed and (not move.spare or is_folder(move.path) or is_folder(move.spare)):
            disk.set_aside(move.path, move.staged)
        elif is_folder(move.path):  # what a kill left of setting it aside
            disk.remove_tree(move.path)
    if move.spare:
        disk.rename(move.spare, move.path)


def _may_go(path: str, move: Move, journal: Journal, written: int) -> bool:
    """Whether it is what the move put there, or the same as what is about to be put back."""
    if journal.placed is None:  # a journal from before such records has only its time to go by
        return os.lstat(path).st_mtime_ns <= written
    if is_folder(path):
        return True
    found, mark = read_entry(path), journal.placed.get(path)
    if mark and proof(link(mark.to) if mark.to else Entry(sha256=mark.sha256), found) is Proof.OURS:
        return True
    spare = move.spare + path.removeprefix(move.path)
    return bool(move.spare) and proof(read_entry(spare), found) is Proof.OURS
