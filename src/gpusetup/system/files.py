"""Read files, resolve paths and check permissions. Nothing here changes the disk.

Paths are returned with forward slashes on every system.
"""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob

from gpusetup.common.digests import hash_chunks
from gpusetup.common.paths import join_path, parents, root_of, with_slashes
from gpusetup.system.base import is_group_managed

if sys.platform == "win32":
    from gpusetup.system.windows import files as _system
else:
    from gpusetup.system.linux import files as _system

_MAX_TEXT_LENGTH = 4_000_000  # Linux refuses a read of 4 MiB or more from a file in /proc/sys.

# The following are implemented, under the same names, in linux/files.py and windows/files.py.

read_file_status = _system.read_file_status
"""Return a path's type, size, times and inode, or None if it does not exist. A link is not followed."""

read_mode = _system.read_mode
"""Return a path's permission bits, or None for a link, for a missing path, and on Windows."""

read_ctime = _system.read_ctime
"""Return when a path's content or metadata last changed, in nanoseconds, or 0 if that cannot be read."""

is_link = _system.is_link
"""Return whether a path is a link that the operating system follows: a symlink or a Windows junction."""

resolve_launcher = _system.resolve_launcher
"""Return the program that one of gpusetup's Windows launchers runs. Any other path is returned as it is."""

is_program = _system.is_program
"""Return whether a path is a file that can be executed."""

program_file_names = _system.program_file_names
"""Return the file names that a command may refer to, in order of preference: on Windows, with suffixes."""

can_write_in = _system.can_write_in
"""Return whether the user may create entries in a directory."""

is_read_only = _system.is_read_only
"""Return whether a directory is on a read-only filesystem."""

can_run_from = _system.can_run_from
"""Return whether a directory's filesystem allows programs to be executed."""

is_owned_by_current_user = _system.is_owned_by_current_user
"""Return whether the user owns a path, and so may change its mode. This is never true on Windows."""

owner_of_new_files = _system.owner_of_new_files
"""Return the user id and the group id that a file would get if this process created it in a directory."""

has_owner_and_mode = _system.has_owner_and_mode
"""Return whether a file has the given user id, group id and mode. This is always true on Windows."""

free_space = _system.free_space
"""Return how many bytes the user may still write to a directory's filesystem, or None if that is unknown."""


def real_path(path: str) -> str:
    """Return the absolute path with all links resolved."""
    return with_slashes(os.path.realpath(path))


def full_path(path: str | os.PathLike[str]) -> str:
    """Return the absolute path without resolving links. On Windows, its case is corrected from the disk."""
    return _system.correct_path_case(with_slashes(os.path.abspath(path)))


def resolve_parent_links(path: str) -> str:
    """Resolve the links above a path, but not a link at the path itself."""
    directory, name = os.path.split(path)
    return _system.correct_name_case(join_path(real_path(directory), name))


def expand_home(text: str) -> str:
    """Replace a leading `~` with the home directory. Any other text is returned unchanged."""
    expanded = os.path.expanduser(text)
    return text if expanded == text else with_slashes(expanded)


def find_program_file(path: str) -> str:
    """Return the file that a command's path refers to, such as nvcc.exe for nvcc, or "" if there is none."""
    for candidate in program_file_names(path):
        if os.path.isfile(candidate):
            return candidate
    return ""


def glob_paths(pattern: str) -> list[str]:
    """Return the paths that match a glob pattern, sorted."""
    return sorted(with_slashes(path) for path in glob(pattern))


def glob_in(root: str, *patterns: str) -> list[str]:
    """Return the paths under a directory that match each glob pattern in turn. `root` is taken literally."""
    escaped_root = escape(root.rstrip("/"))
    return [path for pattern in patterns for path in glob_paths(f"{escaped_root}/{pattern}")]


def read_text_or_empty(path: str) -> str:
    """Return a file's text, up to about four million characters, or "" if it is not a readable file."""
    with suppress(OSError):
        if os.path.isfile(path):  # Opening a named pipe would block.
            with open(path, encoding="utf-8", errors="replace") as file:
                text = file.read(_MAX_TEXT_LENGTH)
            # A crash can leave NULs in a file, and a path that is taken from the text must not have any.
            return text.replace("\0", "")
    return ""


def read_bytes_or_empty(path: str, limit: int) -> bytes:
    """Return the first `limit` bytes of a file, or b"" if it is not a readable file."""
    with suppress(OSError):
        if os.path.isfile(path):  # Opening a named pipe would block.
            with open(path, "rb") as file:
                return file.read(limit)
    return b""


def hash_file(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return hash_chunks(iter(lambda: file.read(1 << 20), b""))


def walk_paths(path: str) -> Iterator[str]:
    """Yield a path and every path under it, each directory before its content. Links are not followed."""
    yield path
    if is_real_dir(path):
        for name in os.listdir(path):
            yield from walk_paths(f"{path}/{name}")


def measure_size(path: str) -> int:
    """Return the number of bytes in a file, or in all the files of a tree that the user can list."""
    paths = [path]
    if is_real_dir(path):
        paths = [f"{directory}/{name}" for directory, _, names in os.walk(path) for name in names]
    return sum(status.size for status in map(read_file_status, paths) if status)


def is_real_dir(path: str) -> bool:
    """Return whether a path is a directory itself, and not a link to a directory."""
    return os.path.isdir(path) and not is_link(path)


def nearest_existing_dir(path: str) -> str:
    """Return the path, or else its nearest parent, that is a directory and has no link in its path."""
    for candidate in (path, *parents(path)):
        if os.path.isdir(candidate) and real_path(candidate) == candidate:
            return candidate
    return root_of(path)


def read_device_number(path: str) -> int:
    """Return the device number of the filesystem that a path is on."""
    return os.stat(path).st_dev


def read_device_major(path: str) -> int:
    """Return the major number of a character device, or 0 for any other path."""
    with suppress(OSError):
        status = os.stat(path)
        if sys.platform != "win32" and stat.S_ISCHR(status.st_mode):
            return os.major(status.st_rdev)
    return 0


def choose_private_mode(directory: str) -> int:
    """Return the mode for a private file in a directory. A group that manages the directory may read it."""
    return 0o640 if is_group_managed_dir(directory) else 0o600


def is_group_managed_dir(path: str) -> bool:
    """Return whether a group manages a directory or, if it is missing, its nearest existing parent.

    Such a directory is setgid and group-writable, which is how a team shares one.
    """
    return is_group_managed(read_mode(nearest_existing_dir(path)) or 0)


def is_world_writable(path: str) -> bool:
    """Return whether every user may write to a path."""
    mode = read_mode(path) or 0
    return bool(mode & stat.S_IWOTH)


def can_read(path: str) -> bool:
    # The file is opened because os.access ignores the Linux capabilities that a process has.
    with suppress(OSError), open(path, "rb"):
        return True
    return False


def can_read_and_write(path: str) -> bool:
    return os.access(path, os.R_OK | os.W_OK)


def find_open_error(path: str) -> int:
    """Return the error number with which opening a device for reading and writing fails, or else 0."""
    try:
        os.close(os.open(path, os.O_RDWR | getattr(os, "O_NONBLOCK", 0)))
    except OSError as error:
        return error.errno or 0
    return 0


def can_back_up_and_delete(path: str) -> bool:
    """Return whether the user could copy all of a file or tree to a backup, and then delete it."""
    if is_real_dir(path) and not can_write_in(path):
        return False
    with suppress(PermissionError):
        return all(_can_copy_file_or_clear_dir(member) for member in walk_paths(path))
    return False


def _can_copy_file_or_clear_dir(path: str) -> bool:
    """Return whether the user could copy this file or link, or delete the entries of this directory."""
    if is_real_dir(path):
        # Its owner can make a directory writable.
        return can_write_in(path) or is_owned_by_current_user(path)
    if is_link(path) or not os.path.lexists(path):
        return True
    return os.path.isfile(path) and os.access(path, os.R_OK)
