"""Every change to a target, a link or the state goes through here.

Paths are real paths. Whatever moves or removes something reaches it folder by folder, following no
link, so a folder that someone swaps for a symlink cannot lead a change elsewhere.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from gpusetup.paths import parents
from gpusetup.system.files import is_folder

_LARGE = 1 << 20
_SYNC_FILE_RANGE_WRITE = 2
GONE = (FileNotFoundError, NotADirectoryError)  # the second is also what a swapped folder gives


@contextmanager
def _reach(path: str) -> Iterator[tuple[int, str]]:
    """An open handle on the path's folder, and its name there."""
    *folders, name = path.split("/")[1:]
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    handle = os.open("/", flags)
    try:
        for folder in folders:
            handle, above = os.open(folder, flags, dir_fd=handle), handle
            os.close(above)
        yield handle, name
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(handle)


def exists(path: str) -> bool:
    with suppress(*GONE), _reach(path) as (folder, name):
        return bool(os.lstat(name, dir_fd=folder))
    return False


def make_folder(path: str, mode: int = 0o755) -> None:
    with _reach(path) as (folder, name):
        os.mkdir(name, mode, dir_fd=folder)
        made = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            if os.fstat(made).st_mode & 0o777 != mode:  # the umask took some away
                os.fchmod(made, mode)
        finally:
            os.close(made)


def make_folders(path: str) -> None:
    for folder in reversed([path, *parents(path)]):
        if not os.path.isdir(folder):
            with suppress(FileExistsError):
                make_folder(folder)


def rename(source: str, destination: str) -> None:
    with _reach(destination) as (to, new), _reach(source) as (at, old):
        os.rename(old, new, src_dir_fd=at, dst_dir_fd=to)


def keep_as(path: str, spare: str) -> None:
    """Give a file a second name, so that its first never goes missing while it is replaced."""
    try:
        with _reach(spare) as (to, new), _reach(path) as (at, old):
            os.link(old, new, src_dir_fd=at, dst_dir_fd=to, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        rename(path, spare)  # a folder, or a filesystem without hard links


def remove(path: str) -> None:
    with suppress(*GONE), _reach(path) as (folder, name):
        os.unlink(name, dir_fd=folder)


def remove_if_empty(path: str) -> None:
    try:
        with suppress(*GONE), _reach(path) as (folder, name):
            os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
            raise


def remove_tree(path: str) -> None:
    with suppress(*GONE), _reach(path) as (folder, name):
        _remove_tree_at(folder, name)


def _remove_tree_at(above: int, name: str) -> None:
    # shutil.rmtree takes a folder's handle only from Python 3.11.
    try:
        os.unlink(name, dir_fd=above)
    except IsADirectoryError:
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
        try:
            if not os.fstat(folder).st_mode & 0o200:
                os.fchmod(folder, 0o700)
            for child in os.listdir(folder):
                _remove_tree_at(folder, child)
        finally:
            os.close(folder)
        os.rmdir(name, dir_fd=above)


# The next three fill a private work folder, where plain paths are safe, and faster.


def write_file(path: str, chunks: Iterable[bytes | memoryview], mode: int, *, sync: bool = False) -> int:
    """Write a new file and return its modification time."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                rest = rest[os.write(file, rest) :]
        os.fchmod(file, mode)
        status = os.fstat(file)
        if sync:
            os.fsync(file)
        elif status.st_size > _LARGE:
            start_writing_out(file)
        return status.st_mtime_ns
    finally:
        os.close(file)


def start_writing_out(file: int) -> None:
    """Without waiting for it, so that the one sync at the end has little left to do."""
    _libc().sync_file_range(file, 0, 0, _SYNC_FILE_RANGE_WRITE)


def make_link(path: str, to: str) -> None:
    os.symlink(to, path)


def arrange(blob: str, path: str) -> None:
    os.rename(blob, path)


def copy(source: str, destination: str) -> None:
    """Copy a file, link or tree with its modes, times and, for root, its owners."""
    import shutil

    status = os.lstat(source)
    if is_folder(source):
        os.mkdir(destination, 0o700)
        for name in os.listdir(source):
            copy(f"{source}/{name}", f"{destination}/{name}")
    else:
        shutil.copyfile(source, destination, follow_symlinks=False)
    with suppress(PermissionError):
        os.lchown(destination, status.st_uid, status.st_gid)
    shutil.copystat(source, destination, follow_symlinks=False)


def write_durably(path: str, data: bytes) -> None:
    remove(f"{path}.new")
    write_file(f"{path}.new", [data], 0o644, sync=True)
    rename_durably(f"{path}.new", path)


def rename_durably(source: str, destination: str) -> None:
    rename(source, destination)
    sync_folder(os.path.dirname(destination))


def sync_folder(path: str) -> None:
    with _opened(path) as folder:
        os.fsync(folder)


def sync_filesystems(folders: Iterable[str]) -> None:
    import ctypes

    for path in {os.stat(folder).st_dev: folder for folder in folders}.values():
        with _opened(path) as folder:
            if _libc().syncfs(folder):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield folder
    finally:
        os.close(folder)


@cache
def _libc() -> Any:
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    libc.sync_file_range.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
    return libc
