"""Change installed files on Linux without following links. `system/disk.py` exports these functions.

A path's parent directories are opened one by one with O_NOFOLLOW, and the change is made relative to the
last file descriptor. So nobody can redirect it by replacing a directory with a symlink.

`base.py` explains `announce`, which is a hook for the crash tests, and what a group-managed directory is.
"""

import sys

assert sys.platform != "win32"


import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from gpusetup.system.base import MISSING_PATH_ERRORS, announce, closing_fd, is_group_managed
from gpusetup.system.files import read_device_number
from gpusetup.system.linux.libc import load_libc
from gpusetup.system.linux.workfiles import NEW_FILE_FLAGS, write_content_and_mode
from gpusetup.system.mounts import read_mount_points


@contextmanager
def _open_parent(path: str) -> Iterator[tuple[int, str]]:
    """Yield a file descriptor for a path's parent directory, and the path's last name.

    Raise NotADirectoryError if a parent is a link. Any OSError, also from the block, names the whole path.
    """
    *parent_names, name = path.split("/")[1:]
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    dir_fd = os.open("/", flags)
    try:
        for parent_name in parent_names:
            outer_fd = dir_fd
            dir_fd = os.open(parent_name, flags, dir_fd=outer_fd)
            os.close(outer_fd)
        yield dir_fd, name
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(dir_fd)


def _open_dir(name: str, parent_fd: int) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)


def exists(path: str) -> bool:
    with suppress(*MISSING_PATH_ERRORS), _open_parent(path) as (parent_fd, name):
        os.lstat(name, dir_fd=parent_fd)
        return True
    return False


def make_dir(path: str, mode: int = 0o755) -> None:
    """Create a directory with this mode, whatever the umask. A group that manages the parent gets rwx."""
    with _open_parent(path) as (parent_fd, name):
        if is_group_managed(os.fstat(parent_fd).st_mode):
            mode |= stat.S_IRWXG
        announce("mkdir", path)
        os.mkdir(name, mode, dir_fd=parent_fd)
        with closing_fd(_open_dir(name, parent_fd)) as dir_fd:
            actual_mode = os.fstat(dir_fd).st_mode
            if actual_mode & 0o777 != mode:  # The umask removed some permissions.
                announce("chmod", path)
                inherited_setgid = actual_mode & stat.S_ISGID
                os.fchmod(dir_fd, mode | inherited_setgid)


def rename(source: str, destination: str) -> None:
    with _open_parent(destination) as (new_dir_fd, new_name), _open_parent(source) as (old_dir_fd, old_name):
        announce("rename", destination)
        os.rename(old_name, new_name, src_dir_fd=old_dir_fd, dst_dir_fd=new_dir_fd)


def try_hard_link(path: str, new_path: str) -> bool:
    """Create a hard link. Return False for a directory, and on a filesystem without hard links."""
    try:
        with _open_parent(new_path) as (new_dir_fd, new_name), _open_parent(path) as (old_dir_fd, old_name):
            announce("link", new_path)
            os.link(old_name, new_name, src_dir_fd=old_dir_fd, dst_dir_fd=new_dir_fd, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        return False
    return True


def touch_ctime(path: str) -> None:
    """Set a path's ctime to now, by setting its other timestamps to the values that they already have."""
    with _open_parent(path) as (parent_fd, name):
        status = os.lstat(name, dir_fd=parent_fd)
        announce("utime", path)
        os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=parent_fd, follow_symlinks=False)


def set_mtime(path: str, mtime: int) -> None:
    with _open_parent(path) as (parent_fd, name):
        announce("utime", path)
        os.utime(name, ns=(mtime, mtime), dir_fd=parent_fd, follow_symlinks=False)


def remove(path: str) -> None:
    """Remove a file or link, if it exists."""
    with suppress(*MISSING_PATH_ERRORS), _open_parent(path) as (parent_fd, name):
        announce("unlink", path)
        os.unlink(name, dir_fd=parent_fd)


def remove_dir(path: str) -> None:
    """Remove an empty directory, if it exists."""
    with suppress(*MISSING_PATH_ERRORS), _open_parent(path) as (parent_fd, name):
        announce("rmdir", path)
        os.rmdir(name, dir_fd=parent_fd)


def remove_tree(path: str) -> None:
    """Remove a path and everything under it, if it exists. Raise OSError rather than enter a mount point."""
    # shutil.rmtree accepts a directory's file descriptor only from Python 3.11.
    with suppress(*MISSING_PATH_ERRORS), _open_parent(path) as (parent_fd, _):
        _remove_tree_at(parent_fd, path, read_mount_points())


def _remove_tree_at(parent_fd: int, path: str, mounted_dirs: frozenset[str]) -> None:
    name = os.path.basename(path)
    # Trying to unlink it first shows whether it is a directory, without a race.
    with suppress(IsADirectoryError):
        announce("unlink", path)
        os.unlink(name, dir_fd=parent_fd)
        return
    if path in mounted_dirs or os.path.ismount(path):
        raise OSError(errno.EBUSY, "a filesystem is mounted in it")
    with closing_fd(_open_dir(name, parent_fd)) as dir_fd:
        if not os.fstat(dir_fd).st_mode & stat.S_IWUSR:
            announce("chmod", path)
            os.fchmod(dir_fd, 0o700)
        failures = []
        for child_name in os.listdir(dir_fd):
            try:
                _remove_tree_at(dir_fd, f"{path}/{child_name}", mounted_dirs)
            except OSError as error:  # Remove as much as possible before reporting the first failure.
                failures.append(error)
        if failures:
            raise failures[0]
    announce("rmdir", path)
    os.rmdir(name, dir_fd=parent_fd)


def write_and_sync(path: str, data: bytes, like: os.stat_result | None, mode: int) -> None:
    """Create a new file and wait until it is on the disk. `like`, if given, supplies its mode and owner."""
    if like:
        mode = stat.S_IMODE(like.st_mode)
    with _open_parent(path) as (parent_fd, name):
        announce("create", path)
        with closing_fd(os.open(name, NEW_FILE_FLAGS, 0o600, dir_fd=parent_fd)) as fd:
            write_content_and_mode(fd, path, [data], mode)
            if like:
                with suppress(PermissionError):  # Only root can change a file's owner.
                    announce("chown", path)
                    os.fchown(fd, like.st_uid, like.st_gid)
            announce("fsync", path)
            os.fsync(fd)


def sync_dir(path: str) -> None:
    with closing_fd(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as dir_fd:
        announce("fsync", path)
        os.fsync(dir_fd)


def sync_filesystems(directories: Iterable[str]) -> None:
    """Sync each filesystem that one of these directories is on, once."""
    directory_by_device = {read_device_number(directory): directory for directory in directories}
    for directory in directory_by_device.values():
        with closing_fd(os.open(directory, os.O_RDONLY | os.O_DIRECTORY)) as dir_fd:
            announce("syncfs", directory)
            load_libc().syncfs(dir_fd)
