"""Write files in gpusetup's own directories on Linux. `system/workfiles.py` exports these functions.

`base.py` explains `announce`, which is a hook for the crash tests, and what a group-managed directory is.
"""

import sys

assert sys.platform != "win32"


import errno
import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

from gpusetup.system.base import WRITEBACK_INTERVAL, announce, closing_fd, is_group_managed
from gpusetup.system.linux.files import is_owned_by_current_user, read_mode
from gpusetup.system.linux.libc import load_libc

DIR_MODE_WHILE_COPYING = 0o700  # A copied directory gets its real mode only once it is complete.
NEW_FILE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL

_LARGE_FILE_BYTES = 1 << 20
_SYNC_FILE_RANGE_WRITE = 2
_FICLONE = 0x40049409  # the ioctl that makes a file share the blocks of another

read_at = os.pread


def write_file(path: str, chunks: Iterable[bytes | memoryview], mode: int) -> int:
    """Create a new file, and return its modification time in nanoseconds."""
    announce("create", path)
    with closing_fd(os.open(path, NEW_FILE_FLAGS, 0o600)) as fd:
        write_content_and_mode(fd, path, chunks, mode)
        status = os.fstat(fd)
        if status.st_size > _LARGE_FILE_BYTES:
            start_writeback(fd)
        return status.st_mtime_ns


def write_content_and_mode(fd: int, path: str, chunks: Iterable[bytes | memoryview], mode: int) -> None:
    """Write the chunks to a new file, and then set its mode."""
    size = 0
    for chunk in chunks:
        append(fd, path, chunk)
        size += len(chunk)
        has_crossed_interval = size % WRITEBACK_INTERVAL < len(chunk)
        if has_crossed_interval:
            start_writeback(fd)
            drop_from_page_cache(fd, size - WRITEBACK_INTERVAL)
    announce("chmod", path)
    os.fchmod(fd, mode)


def append(fd: int, path: str, chunk: bytes | memoryview) -> None:
    remaining = memoryview(chunk)
    while remaining:
        announce("write", path)
        written_count = os.write(fd, remaining)
        remaining = remaining[written_count:]


def truncate(fd: int, path: str) -> None:
    announce("truncate", path)
    os.ftruncate(fd, 0)


def start_writeback(fd: int) -> None:
    """Start writing a file to the disk without waiting, so that the final sync has little left to do."""
    load_libc().sync_file_range(fd, 0, 0, _SYNC_FILE_RANGE_WRITE)


def drop_from_page_cache(fd: int, size: int) -> None:
    if size > 0:  # A length of 0 would mean the whole file.
        with suppress(OSError):  # It is only advice.
            os.posix_fadvise(fd, 0, size, os.POSIX_FADV_DONTNEED)


def sync_data(fd: int) -> None:
    os.fdatasync(fd)


def open_to_append(path: str, mode: int = 0o666) -> BinaryIO:
    """Open a file, unbuffered, for appending and reading. It is created if it is missing."""
    announce("create", path)
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, mode)
    return open(fd, "a+b", buffering=0)


def open_to_read(path: str) -> BinaryIO:
    return open(path, "rb")


def open_lock(path: str) -> BinaryIO:
    """Open a file that is to be locked, and restrict who else may open it.

    Anyone who can open the file can lock it and so block gpusetup. Only its owner may, and a group that
    manages its directory.
    """
    dir_mode = os.stat(os.path.dirname(path)).st_mode
    mode = 0o660 if is_group_managed(dir_mode) else 0o600
    file = open_to_append(path, mode)
    if is_owned_by_current_user(path) and read_mode(path) != mode:
        announce("chmod", path)
        os.fchmod(file.fileno(), mode)
    return file


def make_link(path: str, to: str, final_path: str = "") -> None:
    """Create a symlink. `final_path`, to which the link will be moved, matters only on Windows."""
    announce("symlink", path)
    os.symlink(to, path)


def clone(source: str, destination: str, mode: int) -> None:
    """Create a file that shares its blocks with the source, or a copy if the filesystem cannot do that."""
    # O_NONBLOCK keeps this from hanging if the source was replaced by a named pipe.
    with closing_fd(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as source_fd:
        announce("create", destination)
        with closing_fd(os.open(destination, NEW_FILE_FLAGS, 0o600)) as destination_fd:
            announce("write", destination)
            try:
                fcntl.ioctl(destination_fd, _FICLONE, source_fd)
            except OSError:
                _copy_bytes(source_fd, destination_fd)
                start_writeback(destination_fd)
            announce("chmod", destination)
            os.fchmod(destination_fd, mode)


def _copy_bytes(source_fd: int, destination_fd: int) -> None:
    bytes_left = os.fstat(source_fd).st_size
    while bytes_left:
        sent_count = os.sendfile(destination_fd, source_fd, None, bytes_left)
        if not sent_count:  # The source has become shorter.
            return
        bytes_left -= sent_count


def try_hard_link(source: str, destination: str) -> bool:
    """Create a hard link. Return False if the filesystem or the file does not allow one."""
    try:
        announce("link", destination)
        os.link(source, destination, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK):
            raise
        return False
    return True


def rename(source: str, destination: str) -> None:
    announce("rename", destination)
    os.replace(source, destination)


def copy_link(source: str, destination: str) -> None:
    make_link(destination, os.readlink(source))


def copy_attributes(source: str, destination: str, source_status: os.stat_result) -> None:
    """Copy the mode and the times and, if the user is allowed to, the owner."""
    import shutil  # noqa: PLC0415

    with suppress(PermissionError):
        announce("chown", destination)
        os.lchown(destination, source_status.st_uid, source_status.st_gid)
    announce("copystat", destination)
    shutil.copystat(source, destination, follow_symlinks=False)
