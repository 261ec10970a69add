"""The description of a file tree that archives, receipts and the disk all share."""

import os
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

OWN_FOLDER = ".gpusetup"  # in each target; also how the folders of unfinished work begin


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    """What stands at one path. Receipts store these, so a field's name and default never change."""

    type: Literal["file", "link", "folder", "special"] = "file"
    sha256: str = ""
    size: int = 0
    mode: int = 0o644
    mtime: int = 0  # nanoseconds; lets an untouched file go unread
    to: str = ""  # a link's text
    origin: Literal["archive", "plan", "step"] = "archive"
    patched: str = ""  # the sha256 of the archive's or plan's file that a step turned into this one
    borrowed: bool = False  # was there already, so it is never removed


Tree = dict[str, Entry]  # by path inside the target ("." is the target), or by absolute path outside it
FOLDER = Entry("folder")


def link(to: str) -> Entry:
    return Entry("link", to=to)


def text_file(content: bytes, mode: int = 0o644) -> Entry:
    from hashlib import sha256

    return Entry(sha256=sha256(content).hexdigest(), size=len(content), mode=mode)


def same_content(one: Entry, other: Entry) -> bool:
    return one.type == other.type and one.sha256 == other.sha256 and one.to == other.to


def parents(path: str) -> Iterator[str]:
    """Every folder above a path, nearest first, without `/` or `.`."""
    while path := path.rpartition("/")[0]:
        yield path


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def absolute(target: str, key: str) -> str:
    return target if key == "." else key if key[0] == "/" else f"{target}/{key}"


def key_for(target: str, path: str) -> str:
    return (path[len(target) + 1 :] or ".") if is_inside(path, target) else path


def real_parent(path: str) -> str:
    """Resolve the links above a path, but not the path itself."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def is_folder(path: str) -> bool:
    """A real one, not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def nearest_folder(path: str) -> str:
    """The path or the closest above it that is a folder, and is reached through no link."""
    places = (path, *parents(path))
    return next((place for place in places if os.path.isdir(place) and os.path.realpath(place) == place), "/")


def sha256_of(path: str) -> str:
    from hashlib import sha256

    digest = sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
