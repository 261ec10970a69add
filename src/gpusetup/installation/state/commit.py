"""Commit an operation: stage its edits, backups and receipt, and make them the moves of one transaction.

A `Move` renames a path's old content to a spare path in a work directory, and its staged new content into
place. `transaction.py` explains how moves are made and rolled back.
"""

import os
from collections import defaultdict
from collections.abc import Mapping

from gpusetup.common.paths import as_suffix, is_inside, key_of_path, normalize, parents
from gpusetup.common.reporter import Reporter
from gpusetup.installation.state.backups import format_pointer, pointer_path
from gpusetup.installation.state.format.journals import Move
from gpusetup.installation.state.format.receipts import encode_receipt
from gpusetup.installation.state.receipts import receipt_path
from gpusetup.installation.state.source_date import date_committed_paths
from gpusetup.installation.state.transaction import Transaction, begin_transaction
from gpusetup.model.change import Edit
from gpusetup.model.operation import Operation
from gpusetup.model.receipt import InstallId, private_path
from gpusetup.model.tree import Entry, file_entry
from gpusetup.system import disk, workfiles
from gpusetup.system.deletion import read_entry
from gpusetup.system.files import choose_private_mode, is_real_dir, nearest_existing_dir, walk_paths


def commit(
    operation: Operation,
    state_dir: str,
    reporter: Reporter,
    *,
    staged_dir: str = "",
    contents: Mapping[str, bytes] = {},
    former_id: InstallId | None = None,
) -> None:
    """Make an operation's edits and write or remove its receipt, all together or not at all.

    `staged_dir` holds the unpacked archives, if any are needed. `contents` has the content of each file that
    the plan itself gives, by path. `former_id` is the install's id before its target was moved, if the state
    directory still has a receipt under that id.
    """
    receipt = operation.receipt
    edits = {change.path: change.edit for change in operation.changes if change.edit}
    # These are the contents of the file that everyone can read and of the private one. Empty removes one.
    public, private = encode_receipt(operation.new) if operation.new else (b"", b"")
    state_file = receipt_path(state_dir, receipt.id)
    disk.make_dirs(os.path.dirname(state_file))

    with begin_transaction(state_dir, reporter) as transaction:
        staged_target = _stage_target(transaction, receipt.target, staged_dir)
        builder = _MoveBuilder(transaction, receipt.target, staged_target, contents)
        builder.add_backups(edits, state_dir)
        for path in sorted(edits):
            builder.add_edit(path, edits[path])
        # The receipts come last, since a file that is older than its receipt is assumed to be unchanged.
        builder.add_receipt(receipt.copy_in_target, public, private)
        builder.add_receipt(state_file, public, private)
        if former_id:
            builder.add_receipt(receipt_path(state_dir, former_id), b"", b"")
    date_committed_paths(operation, state_file)


def _stage_target(transaction: Transaction, target: str, staged_dir: str) -> str:
    """Make and return the directory that holds the target's new content, on the target's filesystem."""
    staged_target = transaction.reserve_path(nearest_existing_dir(target))
    if staged_dir:
        disk.move_or_copy(staged_dir, staged_target)
    else:
        disk.make_dir(staged_target)
    return staged_target


class _MoveBuilder:
    """Stages the new content of each edit, and adds the moves that put it in place to a transaction."""

    def __init__(
        self, transaction: Transaction, target: str, staged_target: str, contents: Mapping[str, bytes]
    ) -> None:
        self._transaction = transaction
        self._target = target
        self._staged_target = staged_target
        self._contents = dict(contents)
        self._moved_paths: set[str] = set()  # A directory among these is moved with all that is in it.

    def add_backups(self, edits: Mapping[str, Edit], state_dir: str) -> None:
        """Copy what the edits back up into private directories, which appear with the other changes."""
        paths_by_backup: dict[str, set[str]] = defaultdict(set)
        for path, edit in edits.items():
            if edit.backup_to:
                backup = edit.backup_to.removesuffix(as_suffix(path))
                paths_by_backup[backup].add(path)
        for backup, paths in paths_by_backup.items():
            disk.make_dirs(f"{state_dir}/backups")
            staged_backup = self._transaction.reserve_path(os.path.dirname(backup))
            disk.make_dir(staged_backup, 0o700)
            for path in sorted(paths):
                if paths.isdisjoint(parents(path)):  # Any other path is copied with its directory.
                    copy = staged_backup + as_suffix(path)
                    disk.make_dirs(os.path.dirname(copy))
                    workfiles.copy(path, copy, may_hard_link=True)
            self._record_placed_tree(staged_backup, backup)
            self._transaction.add(Move(backup, staged_backup))
            pointer = pointer_path(state_dir, backup)
            if pointer:
                self._add_state_file(pointer, format_pointer(backup))

    def add_edit(self, path: str, edit: Edit) -> None:
        """Add the moves for one edit. A directory's edit must be added before those of the paths in it."""
        wanted = edit.wanted
        self._transaction.record_placed(path, wanted)
        if self._moves_with_parent(path):
            if wanted:
                self._stage(path, wanted)
        elif wanted and wanted.type == "directory" and not is_inside(path, self._target):
            # A directory outside the target is made empty, and each path in it gets a move of its own.
            if edit.found:
                self._transaction.add(Move(path, spare=self._reserve_path_near(path)))
            self._transaction.add(Move(path))
        elif wanted or edit.restore_from:
            staged = self._stage(path, wanted) if wanted else self._stage_from_backup(path, edit.restore_from)
            spare = self._reserve_path_near(path) if edit.found else ""
            self._transaction.add(Move(path, staged, spare))
            self._moved_paths.add(path)
        elif edit.found and edit.found.type == "directory" and not edit.is_recursive:
            self._transaction.remove_if_emptied(path)
        else:
            self._transaction.add(Move(path, spare=self._reserve_path_near(path)))
            self._moved_paths.add(path)

    def add_receipt(self, path: str, public: bytes, private: bytes) -> None:
        """Write a receipt's two files, or remove any without content, and remove their temporary files."""
        self._add_state_file(disk.temporary_path(private_path(path)), b"")
        self._add_state_file(private_path(path), private, choose_private_mode(os.path.dirname(path)))
        self._add_state_file(disk.temporary_path(path), b"")
        self._add_state_file(path, public)

    def _add_state_file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        """Write one of gpusetup's own files or, if `content` is empty, remove it."""
        exists = disk.exists(path) and not self._moves_with_parent(path)
        if not exists and not content:
            return
        self._contents[path] = content
        old_entry = Entry() if exists else None
        new_entry = file_entry(content, mode) if content else None
        self.add_edit(path, Edit(old_entry, new_entry))

    def _moves_with_parent(self, path: str) -> bool:
        """Return whether a path needs no move of its own, because a directory above it has one."""
        return not self._moved_paths.isdisjoint(parents(path))

    def _stage(self, path: str, entry: Entry) -> str:
        """Return where a path's new content is staged. Create it there, unless it came from an archive."""
        if is_inside(path, self._target):
            staged = normalize(f"{self._staged_target}/{key_of_path(self._target, path)}")
            if entry.type == "file" and path not in self._contents:
                return staged
            disk.make_dirs(os.path.dirname(staged))
        else:
            staged = self._reserve_path_near(path)
        if entry.type == "directory" and is_real_dir(staged):
            return staged
        if os.path.lexists(staged):
            disk.remove_tree(staged)
        if entry.type == "directory":
            disk.make_dir(staged)
        elif entry.type == "link":
            with disk.attribute_errors_to(path):
                workfiles.make_link(staged, entry.to, path)
        else:
            workfiles.write_file(staged, [self._contents[path]], entry.mode)
        return staged

    def _stage_from_backup(self, path: str, backup: str) -> str:
        """Stage a copy of the backup that is restored to `path`, and return it. The backup is removed."""
        staged = self._reserve_path_near(path)
        backups_dir = _find_backups_dir(backup)
        workfiles.copy(backup, staged)
        self._record_placed_tree(staged, path)
        self._transaction.add(Move(backup, spare=self._transaction.reserve_path(backups_dir)))
        for directory in parents(backup):
            if directory.startswith(f"{backups_dir}/"):
                self._transaction.remove_if_emptied(directory)
        return staged

    def _record_placed_tree(self, staged: str, destination: str) -> None:
        """Record each file and link in a staged tree under the path that it will have after the move."""
        for path in walk_paths(staged):
            self._transaction.record_placed(destination + path.removeprefix(staged), read_entry(path))

    def _reserve_path_near(self, path: str) -> str:
        """Return an unused path in a work directory on the same filesystem as `path`."""
        if path.startswith(f"{self._target}/"):
            # The target's paths all use the work directory that holds its staged content.
            work_dir = os.path.dirname(self._staged_target)
            return self._transaction.reserve_path(os.path.dirname(work_dir))
        return self._transaction.reserve_path(nearest_existing_dir(os.path.dirname(path)))


def _find_backups_dir(backup: str) -> str:
    """Return the `backups` directory above a backed-up path, which may be in another state directory."""
    # The outermost is taken, since the saved path may itself have a directory of that name.
    for directory in reversed(list(parents(backup))):
        if directory.endswith("/backups"):
            return directory
    return os.path.dirname(backup)
