"""Write files in gpusetup's own places: its temporary work directories, its cache and its logs.

Unlike those of `disk.py`, these functions do not guard against links among a path's parents. That is safe in
these places, and faster. Each system call that changes something is announced first; see `base.announce`.
"""

import os
import stat
import sys
from contextlib import suppress
from typing import TextIO

from gpusetup.system.base import announce
from gpusetup.system.files import is_link, is_real_dir

if sys.platform == "win32":
    from gpusetup.system.windows import workfiles as _system
else:
    from gpusetup.system.linux import workfiles as _system

# The following are implemented, under the same names, in linux/workfiles.py and windows/workfiles.py.
# Where one takes both a file descriptor and a path, the path serves only to announce the change.

write_file = _system.write_file
"""Create a new file from chunks of bytes, and return its modification time in nanoseconds."""

append = _system.append
"""Write a whole chunk to a file descriptor."""

read_at = _system.read_at
"""Read from a file descriptor at an offset, as os.pread does. Threads may share the descriptor."""

truncate = _system.truncate
"""Empty the file behind a file descriptor."""

start_writeback = _system.start_writeback
"""Ask the kernel to start writing a file's data to the disk, without waiting for that to finish."""

drop_from_page_cache = _system.drop_from_page_cache
"""Let the kernel reuse the memory that holds a file's first `size` bytes, as far as they are on the disk.

Otherwise an install takes gigabytes of new memory, which is slow in a virtual machine, and evicts the files
of other programs.
"""

sync_data = _system.sync_data
"""Wait until a file's data is on the disk. On Windows this is not needed, and does nothing."""

open_to_append = _system.open_to_append
"""Open a file, unbuffered, for appending and reading. It is created if it is missing."""

open_to_read = _system.open_to_read
"""Open a file for reading, so that it can still be renamed or removed while it is open."""

open_lock = _system.open_lock
"""Open a file that is to be locked. It is created if it is missing."""

make_link = _system.make_link
"""Create a symlink or, on Windows, a junction or a launcher (see windows/links.py)."""

try_hard_link = _system.try_hard_link
"""Create a hard link. Return False if the filesystem or the file does not allow one."""

clone = _system.clone
"""Copy a file to a new one with the given mode. They share their blocks if the filesystem supports that."""

rename = _system.rename
"""Rename a file, replacing any file at the destination."""


def create_text_file(path: str) -> TextIO:
    """Open a new UTF-8 file for writing. Raise FileExistsError rather than overwrite a file."""
    announce("create", path)
    return open(path, "x", encoding="utf-8")


def append_text(path: str, text: str) -> None:
    """Append to a UTF-8 file, which is created if it is missing. Line breaks are written as they are."""
    announce("write", path)
    with open(path, "a", encoding="utf-8", errors="surrogateescape", newline="") as file:
        file.write(text)


def ensure_dir(path: str) -> None:
    """Create a directory and its parents if missing. The umask applies, so that a group can share a cache."""
    announce("mkdir", path)
    os.makedirs(path, exist_ok=True)


def ensure_private_dir(path: str) -> None:
    """Create a directory if it is missing, and make it accessible only to its owner."""
    ensure_dir(path)
    set_mode(path, 0o700)


def set_mode(path: str, mode: int) -> None:
    announce("chmod", path)
    os.chmod(path, mode)


def remove(path: str) -> None:
    """Remove a file, if it exists."""
    with suppress(FileNotFoundError):
        announce("unlink", path)
        os.unlink(path)


def copy(source: str, destination: str, *, may_hard_link: bool = False) -> None:
    """Copy a file, link or tree with its modes and times and, when run as root, its owners.

    Pass `may_hard_link` if the source is about to be deleted. Files are then hard-linked, to save space.
    """
    status = os.lstat(source)
    is_file = not stat.S_ISDIR(status.st_mode) and not is_link(source)  # This includes sockets and pipes.
    if may_hard_link and is_file and try_hard_link(source, destination):
        return
    if is_real_dir(source):
        announce("mkdir", destination)
        os.mkdir(destination, _system.DIR_MODE_WHILE_COPYING)
        for name in os.listdir(source):
            copy(f"{source}/{name}", f"{destination}/{name}", may_hard_link=may_hard_link)
    elif is_link(source):
        _system.copy_link(source, destination)
    else:
        _copy_content(source, destination)
    _system.copy_attributes(source, destination, status)


def _copy_content(source: str, destination: str) -> None:
    import shutil  # noqa: PLC0415

    announce("copy", destination)
    shutil.copyfile(source, destination)
