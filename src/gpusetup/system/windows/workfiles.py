"""Write files in gpusetup's own directories on Windows. `system/workfiles.py` exports these functions.

Windows has no way to sync a whole drive, so each file is synced as it is written.
`announce` is a hook for the crash tests; see `system/base.py`.
"""

import sys

assert sys.platform == "win32"


import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from threading import Lock
from typing import BinaryIO

from gpusetup.system.base import announce, closing_fd
from gpusetup.system.windows import api, in_use, links
from gpusetup.system.windows.launcher import build_launcher
from gpusetup.system.windows.private_files import create_private_file

# With 0o700, Python would stop the directory from inheriting its parent's ACL.
DIR_MODE_WHILE_COPYING = 0o777
# Without O_BINARY, each \n would be written as \r\n.
_NEW_FILE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY
_CHUNK_SIZE = 1 << 20
# Windows has no pread, so threads that share a file descriptor hold its lock while they use its position.
_position_locks: dict[int, Lock] = defaultdict(Lock)


def write_file(path: str, chunks: Iterable[bytes | memoryview], mode: int) -> int:
    """Create a new file, and return its modification time in nanoseconds.

    The mode decides only whether other users may read the file.
    """
    announce("create", path)
    is_world_readable = mode & stat.S_IROTH
    fd = os.open(path, _NEW_FILE_FLAGS) if is_world_readable else create_private_file(path)
    with closing_fd(fd):
        for chunk in chunks:
            append(fd, path, chunk)
        announce("fsync", path)
        os.fsync(fd)
    # The modification time is final only once the file is closed.
    return os.stat(path).st_mtime_ns


def append(fd: int, path: str, chunk: bytes | memoryview) -> None:
    remaining = memoryview(chunk)
    while remaining:
        announce("write", path)
        with _position_locks[fd]:
            written_count = os.write(fd, remaining)
        remaining = remaining[written_count:]


def read_at(fd: int, size: int, position: int) -> bytes:
    with _position_locks[fd]:
        os.lseek(fd, position, os.SEEK_SET)
        return os.read(fd, size)


def truncate(fd: int, path: str) -> None:
    announce("truncate", path)
    with _position_locks[fd]:
        os.ftruncate(fd, 0)


def start_writeback(fd: int) -> None:
    """Do nothing, because Windows starts writing to the disk by itself."""


def drop_from_page_cache(fd: int, size: int) -> None:
    """Do nothing, because Windows takes such advice only when a file is opened."""


def sync_data(fd: int) -> None:
    """Do nothing. A commit on Windows syncs no whole drive, so unwritten downloads cannot delay it."""


def open_to_append(path: str, mode: int = 0o666) -> BinaryIO:
    """Open a file, unbuffered, for appending and reading. It is created if missing.

    The mode decides only whether other users may read a new file.
    """
    announce("create", path)
    if not mode & stat.S_IROTH:
        with suppress(FileExistsError):
            os.close(create_private_file(path))
    return open(api.open_movable(path, to_append=True), "a+b", buffering=0)


def open_to_read(path: str) -> BinaryIO:
    """Open a file for reading, so that it can still be renamed or removed while it is open."""
    return open(api.open_movable(path, to_append=False), "rb")


def open_lock(path: str) -> BinaryIO:
    return open_to_append(path)


def make_link(path: str, to: str, final_path: str = "") -> None:
    """Create a launcher, a shim or a junction; `links.py` explains them.

    `final_path` is where the link will be moved to. Its suffix decides between a launcher and a shim.
    """
    is_to_a_program = links.has_program_suffix(to)
    if is_to_a_program and final_path.lower().endswith(links.LAUNCHER_SUFFIX):
        write_file(path, [build_launcher(to)], 0o755)
    elif is_to_a_program and final_path.lower().endswith(links.SHIM_SUFFIX):
        # An uninstall may have to restore another install's shim.
        write_file(path, [links.build_shim(final_path, to)], 0o755)
    else:
        announce("symlink", path)
        links.make_junction(path, to)


def try_hard_link(source: str, destination: str) -> bool:
    """Create a hard link. Return False if the filesystem or the file does not allow one."""
    if os.lstat(source).st_file_attributes & stat.FILE_ATTRIBUTE_READONLY:
        # Hard links share this attribute, and it has to be cleared to remove either of them.
        return False
    # Each filesystem without hard links reports a different error, and the caller can always copy instead.
    with suppress(OSError):
        announce("link", destination)
        os.link(source, destination)
        return True
    return False


def clone(source: str, destination: str, mode: int) -> None:
    """Copy a file to a new one. Unlike on Linux, the two never share their blocks."""
    with open(source, "rb") as file:
        chunks = iter(lambda: file.read(_CHUNK_SIZE), b"")
        write_file(destination, chunks, mode)


def rename(source: str, destination: str) -> None:
    in_use.retry("rename", (source, destination), os.replace, in_use.NORMAL_DELAYS)


def copy_link(source: str, destination: str) -> None:
    """Copy a symlink or a junction. Copying a symlink takes the same privilege as creating it did."""
    if os.path.islink(source):
        announce("symlink", destination)
        os.symlink(os.readlink(source), destination, target_is_directory=os.path.isdir(source))
    else:
        make_link(destination, os.readlink(source))


def copy_attributes(source: str, destination: str, source_status: os.stat_result) -> None:
    """Copy the times and the read-only attribute. The copy inherits its ACL from its directory."""
    if not links.is_symlink_or_junction(source, source_status):
        announce("copystat", destination)
        shutil.copystat(source, destination)
