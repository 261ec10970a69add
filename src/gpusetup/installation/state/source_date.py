"""Give installed files the time in SOURCE_DATE_EPOCH, so that two builds of an image have the same files.

A receipt records the times of the files from archives, so those get theirs while they are staged. Everything
else gets it after the commit. An edit still shows, since it updates a file's ctime, which cannot be set.
"""

import os
import re
from contextlib import suppress

from msgspec.structs import replace

from gpusetup.common.errors import UsageError
from gpusetup.common.paths import is_inside, parents
from gpusetup.model.operation import Operation
from gpusetup.model.receipt import private_path
from gpusetup.model.tree import Tree
from gpusetup.system import disk


def read_source_date() -> int | None:
    """Return SOURCE_DATE_EPOCH in nanoseconds, or None if it is not set."""
    seconds = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if not seconds:
        return None
    if not re.fullmatch("[0-9]{1,10}", seconds) or int(seconds) >= 1 << 32:
        raise UsageError(
            f"SOURCE_DATE_EPOCH is {seconds!r}", "Set it to the seconds since 1970, or unset it."
        )
    return int(seconds) * 10**9


def date_staged_files(staged_dir: str, tree: Tree) -> Tree:
    """Set the times of a staged tree's files, and return the tree with those times."""
    source_date = read_source_date()
    if source_date is None:
        return tree
    dated_tree = dict(tree)
    for key, entry in tree.items():
        path = f"{staged_dir}/{key}"
        # A hard link's time is also that of a file in another install.
        if entry.type == "file" and os.lstat(path).st_nlink == 1:
            disk.set_mtime(path, source_date)
            dated_tree[key] = replace(entry, mtime=os.lstat(path).st_mtime_ns)
    return dated_tree


def date_committed_paths(operation: Operation, state_file: str) -> None:
    """Set the times of the directories, links, written files and receipts of a committed operation."""
    source_date = read_source_date()
    receipt = operation.new
    if source_date is None or not receipt:
        return
    paths = set()
    changed_paths = [receipt.copy_in_target]
    for change in operation.changes:
        if not change.edit:
            continue
        changed_paths.append(change.path)
        if change.edit.wanted and not change.edit.wanted.mtime:
            paths.add(change.path)
    for path in changed_paths:
        paths.update(directory for directory in parents(path) if is_inside(directory, receipt.target))
    # The receipts come last, so that no file's ctime is later than theirs.
    receipt_files = [state_file, receipt.copy_in_target]
    for path in (*paths, *map(private_path, receipt_files), *receipt_files):
        with suppress(OSError):  # The path is gone or is another user's, and the install is complete anyway.
            disk.set_mtime(path, source_date)
