"""Describe a tree of files, in one form for archives, receipts and the disk."""

import re
from typing import Literal

from msgspec import Struct

from gpusetup.common.digests import hash_chunks

RECEIPT_DIR = ".gpusetup"  # the directory in each target that holds the copy of the receipt
WORK_DIR_PATTERN = f"{RECEIPT_DIR}-{'[0-9a-f]' * 8}"  # for glob


class Entry(Struct, frozen=True, gc=False):
    """A file, a link or a directory, as it is or should be at one path."""

    # "special" is a device, a pipe or a socket.
    type: Literal["file", "link", "directory", "special"] = "file"
    sha256: str = ""
    size: int = 0
    mode: int = 0o644
    mtime: int = 0  # in nanoseconds. A file whose size and time are unchanged need not be read.
    to: str = ""  # what a link points to
    origin: Literal["archive", "plan", "step"] = "archive"  # what created it
    patched: str = ""  # If a step has changed the file, this is the sha256 that it had before.
    preexisting: bool = False  # It existed before the install, so it is never removed.
    may_be_users: bool = False  # It may be the user's own work, so it is moved to a backup and never deleted.


# Entries by key: the path relative to the target ("." is the target), or the absolute path outside it.
Tree = dict[str, Entry]
DIRECTORY = Entry("directory")


class ArchiveListing(Struct, frozen=True):
    """The contents of one archive."""

    size: int  # the archive's own size
    entries: dict[str, Entry | None]  # in the archive's order; None for a file that no install has unpacked
    has_private_modes: bool = True  # False for listings of 0.1.0, which show every file as readable by all


def is_work_dir(path: str) -> bool:
    """Return whether a path is a temporary directory in which gpusetup stages files or sets them aside."""
    return bool(re.search(rf"/\{RECEIPT_DIR}-[0-9a-f]{{8}}$", path))


def link_entry(to: str) -> Entry:
    """Return the entry of a link that points to `to`."""
    return Entry("link", to=to)


def file_entry(content: bytes, mode: int = 0o644) -> Entry:
    """Return the entry of a file with this content."""
    return Entry(sha256=hash_chunks([content]), size=len(content), mode=mode)


def has_same_content(entry: Entry, other: Entry) -> bool:
    """Return whether two entries are the same apart from their modes and what is recorded about them."""
    return entry.type == other.type and entry.sha256 == other.sha256 and entry.to == other.to
