"""Change installed files and the state directory safely. `workfiles.py` has all other changes to the disk.

Every path must be absolute, with no link among its parent directories. No function that moves or removes
something follows a link, so replacing a directory with a link cannot redirect a change to another place.

Each system call that changes something is announced first; see `base.announce`.
"""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpusetup.common.paths import parents
from gpusetup.system.workfiles import copy

if sys.platform == "win32":
    from gpusetup.system.windows import disk as _system
else:
    from gpusetup.system.linux import disk as _system

# The following are implemented, under the same names, in linux/disk.py and windows/disk.py.

exists = _system.exists
"""Return whether anything is at a path, without following any link."""

make_dir = _system.make_dir
"""Create one directory. Its parent must exist."""

rename = _system.rename
"""Rename a file, link or directory within a filesystem, replacing a file or link at the destination."""

touch_ctime = _system.touch_ctime
"""Set a path's ctime to now, and leave its other timestamps as they are."""

set_mtime = _system.set_mtime
"""Set a path's modification time, in nanoseconds. A link is not followed."""

remove = _system.remove
"""Remove a file or link, if it exists."""

remove_tree = _system.remove_tree
"""Remove a path and everything under it, if it exists. Raise OSError rather than enter a mount point."""

sync_dir = _system.sync_dir
"""Wait until the changes to a directory's entries are on the disk."""

sync_filesystems = _system.sync_filesystems
"""Wait until all that was written to the filesystems of some directories is on the disk."""


@contextmanager
def attribute_errors_to(path: str) -> Iterator[None]:
    """Make any OSError from the block name `path`, which the user knows, instead of a temporary path."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise


def make_dirs(path: str) -> None:
    """Create a directory and its missing parents. If a file has its name, the first write into it fails."""
    for directory in reversed([path, *parents(path)]):
        if not os.path.isdir(directory):
            with suppress(FileExistsError):
                make_dir(directory)


def move_or_copy(source: str, destination: str) -> None:
    """Rename a path. If the destination is on another filesystem, copy it and leave the source in place."""
    try:
        rename(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy(source, destination)


def move_aside(path: str, spare_path: str) -> None:
    """Move a path to a spare path on the same filesystem, from where a rollback can restore it."""
    try:
        rename(path, spare_path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # overlayfs refuses to rename a directory of a lower layer, so the directory is copied and removed.
        copy(path, temporary_path(spare_path))
        sync_filesystems([os.path.dirname(spare_path)])
        rename_durably(temporary_path(spare_path), spare_path)
        remove_tree(path)


def link_or_move_aside(path: str, spare_path: str) -> None:
    """Preserve a file at a spare path before it is replaced.

    A hard link is preferred to a move, because then `path` is never missing.
    """
    if not _system.try_hard_link(path, spare_path):
        move_aside(path, spare_path)


def remove_if_empty(path: str) -> None:
    """Remove a directory, unless it is missing, has content or is a mount point."""
    try:
        _system.remove_dir(path)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
            raise


def temporary_path(path: str) -> str:
    """Return the path that `write_durably` writes to first. A killed process may leave a file there."""
    return f"{path}.new"


def write_durably(path: str, data: bytes, like: os.stat_result | None = None, *, mode: int = 0o644) -> None:
    """Create or replace a file atomically, and return once it is on the disk.

    `like` is another file's status. On Linux the file gets that mode and owner, and `mode` is then ignored.
    """
    unfinished = temporary_path(path)
    remove(unfinished)
    _system.write_and_sync(unfinished, data, like, mode)
    rename_durably(unfinished, path)


def rename_durably(source: str, destination: str) -> None:
    """Rename a path, and return once the new name is on the disk."""
    rename(source, destination)
    sync_dir(os.path.dirname(destination))
