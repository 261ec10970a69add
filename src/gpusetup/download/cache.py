"""Verified files, each at downloads/<sha256>/<name>, and unfinished ones under partial/."""

import os
from contextlib import suppress
from hashlib import sha256

from msgspec import Struct

from gpusetup.model.package import Artifact
from gpusetup.system import disk
from gpusetup.system.files import GONE
from gpusetup.system.locks import try_lock


class Cache(Struct, frozen=True):
    folder: str
    offline: bool = False
    fetched: str = ""  # a folder written by `fetch --to`: laid out alike, and only read


class Cached(Struct, frozen=True):
    name: str
    sha256: str  # empty for an unfinished download
    size: int
    path: str


def locate(cache: Cache, artifact: Artifact) -> str | None:
    """Where the file can be read without the network. Its checksum is tested as it is read."""
    if artifact.is_local and os.path.isfile(artifact.origin):
        return artifact.origin
    if not artifact.sha256:
        return None
    for folder in filter(None, (cache.fetched, cache.folder)):
        if files := _files(f"{folder}/downloads/{artifact.sha256}"):
            return files[0].path
    return None


def partial_path(cache: Cache, artifact: Artifact) -> str:
    key = artifact.sha256 or sha256(artifact.origin.encode()).hexdigest()
    return f"{cache.folder}/partial/{key[:32]}-{artifact.name[-100:]}"


def admit(folder: str, verified: str, artifact: Artifact) -> str:
    """Move a verified file into a cache's folder."""
    home = f"{folder}/downloads/{artifact.sha256}"
    disk.ensure_folder(home)
    disk.arrange(verified, f"{home}/{artifact.name}")
    return f"{home}/{artifact.name}"


def contents(cache: Cache) -> list[Cached]:
    whole = [
        Cached(file.name, entry.name, file.stat().st_size, file.path)
        for entry in _entries(f"{cache.folder}/downloads")
        for file in _files(entry.path)
    ]
    partial = [
        Cached(file.name.partition("-")[2], "", file.stat().st_size, file.path)
        for file in _files(f"{cache.folder}/partial")
    ]
    return sorted(whole + partial, key=lambda cached: cached.name)


def clean(cache: Cache) -> list[Cached]:
    """Empty the cache, but for downloads that are under way."""
    removed = []
    for cached in contents(cache):
        with suppress(FileNotFoundError), open(cached.path, "rb") as file:
            if try_lock(file, shared=True):
                disk.discard(cached.path)
                disk.remove_if_empty(os.path.realpath(os.path.dirname(cached.path)))
                removed.append(cached)
    for name in ("index", "validators"):
        disk.remove_tree(f"{cache.folder}/{name}")
    return removed


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(*GONE), os.scandir(folder) as entries:
        return list(entries)
    return []


def _files(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _entries(folder) if entry.is_file()]
