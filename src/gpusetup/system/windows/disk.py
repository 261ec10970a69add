"""Change installed files on Windows without following links. `system/disk.py` exports these functions.

Each change first checks that none of the path's parents is a link. Python cannot work relative to an open
directory on Windows, so a directory that is replaced between the check and the change goes unnoticed.

`announce` is a hook for the crash tests; see `system/base.py`.
"""

import sys

assert sys.platform == "win32"


import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from gpusetup.common.paths import parents
from gpusetup.system.base import MISSING_PATH_ERRORS, announce
from gpusetup.system.files import is_real_dir
from gpusetup.system.windows import api, in_use, links
from gpusetup.system.windows.files import is_link
from gpusetup.system.windows.workfiles import write_file


def _check_parents(path: str) -> None:
    """Raise NotADirectoryError if a directory above a path is a link."""
    directory = os.path.dirname(path)
    # This one call usually shows that there is no link, and saves looking at each parent.
    if os.path.normcase(os.path.realpath(directory)) == os.path.normcase(directory):
        return
    if any(is_link(parent) for parent in parents(path)):
        raise NotADirectoryError(errno.ENOTDIR, "a directory above it is a link", path)


def exists(path: str) -> bool:
    with suppress(*MISSING_PATH_ERRORS):
        _check_parents(path)
        os.lstat(path)
        return True
    return False


def make_dir(path: str, mode: int = 0o755) -> None:
    """Create a directory that inherits the permissions of its parent.

    `mode` is ignored, because the files that are staged in a private directory would stay private.
    """
    _check_parents(path)
    announce("mkdir", path)
    os.mkdir(path)


def rename(source: str, destination: str) -> None:
    _check_parents(destination)
    if is_link(destination):  # A junction counts as a directory, and a rename cannot replace a directory.
        remove(destination)
    delays = in_use.LONG_DELAYS if os.path.isdir(source) else in_use.NORMAL_DELAYS
    _check_parents(source)
    in_use.retry("rename", (source, destination), os.replace, delays)


def try_hard_link(path: str, new_path: str) -> bool:
    """Return False, so that the caller moves the file: a running program can be moved, but not replaced."""
    return False


def touch_ctime(path: str) -> None:
    """Set a path's change time to now, by setting its other timestamps to the values that they have."""
    _check_parents(path)
    status = os.lstat(path)
    announce("utime", path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def set_mtime(path: str, mtime: int) -> None:
    """Set a path's modification time. A junction is left as it is, since `os.utime` would follow it."""
    _check_parents(path)
    if not is_link(path):
        announce("utime", path)
        os.utime(path, ns=(mtime, mtime))


def remove(path: str) -> None:
    """Remove a file or link, if it exists."""
    with suppress(*MISSING_PATH_ERRORS):
        _check_parents(path)
        _remove_entry(path, in_use.NORMAL_DELAYS)


def _remove_entry(path: str, delays: tuple[float, ...]) -> None:
    """Remove a file, a link or an empty directory, even if it is marked as read-only."""
    status = os.lstat(path)
    is_read_only = status.st_file_attributes & stat.FILE_ATTRIBUTE_READONLY
    if is_read_only and not links.is_symlink_or_junction(path, status):
        announce("chmod", path)
        os.chmod(path, stat.S_IWRITE)
    if stat.S_ISDIR(status.st_mode):  # This includes a junction.
        in_use.retry("rmdir", (path,), os.rmdir, delays)
    else:
        in_use.retry("unlink", (path,), os.unlink, delays)


def remove_dir(path: str) -> None:
    """Remove a directory, if it exists and is empty."""
    with suppress(*MISSING_PATH_ERRORS):
        _check_parents(path)
        if is_real_dir(path) and not os.listdir(path):  # os.rmdir alone would remove a junction too.
            _remove_entry(path, in_use.SHORT_DELAYS)


def remove_tree(path: str) -> None:
    """Remove a path and everything under it, if it exists. Raise OSError rather than enter a mount point."""
    with suppress(*MISSING_PATH_ERRORS):
        _check_parents(path)
        _remove_recursively(path)


def _remove_recursively(path: str) -> None:
    child_names = os.listdir(path) if is_real_dir(path) else []
    if child_names and os.path.ismount(path):
        raise OSError(errno.EBUSY, "a filesystem is mounted in it")
    failures = []
    for name in child_names:
        try:
            _remove_recursively(f"{path}/{name}")
        except OSError as error:  # Remove as much as possible before reporting the first failure.
            failures.append(error)
    if failures:
        raise failures[0]
    _remove_entry(path, in_use.SHORT_DELAYS)


def write_and_sync(path: str, data: bytes, like: os.stat_result | None, mode: int = 0o644) -> None:
    """Create a new file and wait until it is on the disk. `like` matters only on Linux."""
    _check_parents(path)
    write_file(path, [data], mode)


def sync_dir(path: str) -> None:
    announce("fsync", path)
    # Not every filesystem can sync a directory.
    with suppress(OSError), api.open_handle(path, api.GENERIC_WRITE) as handle:
        api.flush_file_buffers(handle)


def sync_filesystems(directories: Iterable[str]) -> None:
    """Sync only these directories, because Windows has no way to sync a whole drive.

    That is enough: each file is synced as it is written, and NTFS logs renames in order, so syncing one
    directory covers all earlier renames.
    """
    for directory in set(directories):
        sync_dir(directory)
