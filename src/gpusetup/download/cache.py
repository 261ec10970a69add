"""Verified files, each at downloads/<sha256>/<name>, and unfinished ones under partial/."""

import os
import re
from contextlib import suppress
from hashlib import sha256

from msgspec import Struct

from gpusetup.errors import Finding
from gpusetup.model.package import Artifact
from gpusetup.model.tree import Entry
from gpusetup.paths import spelled
from gpusetup.proof import Proof, proof, read_entry
from gpusetup.reporter import Reporter
from gpusetup.system import disk, workfiles
from gpusetup.system.base import GONE
from gpusetup.system.files import real_path
from gpusetup.system.locks import try_lock

VIEWS = "views"  # trees of links that `--for` makes
PACKAGE_LISTS = "gpusetup-package-lists"  # what apt and dnf keep while they answer a question
_PARTIAL_NAME = "[0-9a-f]{32}-.+"
# What is kept beside the downloads, by the names that gpusetup and rattler give it. Inner folders come first.
_BOOKKEEPING = {
    "validators": _PARTIAL_NAME,
    "pages": r"[0-9a-f]{64}(\.[0-9a-f]{8})?",
    "index/shards-v1": r"[0-9a-f]{64}\.msgpack.*",
    "index": r"[0-9a-f]{8}\.(json|info\.json|state\.json|lock|shards-cache-v[0-9]+(\.lock)?)",
}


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
            return spelled(files[0].path)
    return None


def partial_path(cache: Cache, artifact: Artifact) -> str:
    key = artifact.sha256 or sha256(artifact.origin.encode()).hexdigest()
    return f"{cache.folder}/partial/{key[:32]}-{artifact.name[-100:]}"


def admit(folder: str, verified: str, artifact: Artifact) -> str:
    """Move a verified file into a cache's folder."""
    home = f"{folder}/downloads/{artifact.sha256}"
    workfiles.ensure_folder(home)
    workfiles.arrange(verified, f"{home}/{artifact.name}")
    return f"{home}/{artifact.name}"


def recall(cache: Cache, address: str) -> bytes | None:
    """What was last made of the page at an address."""
    with suppress(OSError), open(_page_path(cache, address), "rb") as file:
        return file.read()
    return None


def remember(cache: Cache, address: str, data: bytes) -> None:
    """For --offline. A cache that cannot be written costs only that."""
    path = _page_path(cache, address)
    unfinished = f"{path}.{os.urandom(4).hex()}"
    if recall(cache, address) != data:
        with suppress(OSError):
            workfiles.ensure_folder(os.path.dirname(path))
            workfiles.write_file(unfinished, [data], 0o644)
            workfiles.arrange(unfinished, path)


def _page_path(cache: Cache, address: str) -> str:
    return f"{cache.folder}/pages/{sha256(os.fsencode(address)).hexdigest()}"


def contents(cache: Cache) -> list[Cached]:
    """By their names. The folder may be shared with other programs, whose files do not count."""
    whole = [
        Cached(file.name, entry.name, file.stat().st_size, spelled(file.path))
        for entry in _entries(f"{cache.folder}/downloads")
        if re.fullmatch("[0-9a-f]{64}", entry.name) and entry.is_dir(follow_symlinks=False)
        for file in _files(entry.path)
    ]
    partial = [
        Cached(file.name.partition("-")[2], "", file.stat().st_size, spelled(file.path))
        for file in _files(f"{cache.folder}/partial")
        if re.match(_PARTIAL_NAME, file.name)
    ]
    return sorted(whole + partial, key=lambda cached: cached.name)


def clean(cache: Cache, reporter: Reporter, *, dry_run: bool) -> list[Cached]:
    """Remove what is gpusetup's own, but for downloads that are under way."""
    removed = []
    for cached in contents(cache):
        if cached.sha256 and proof(Entry(sha256=cached.sha256), read_entry(cached.path)) is not Proof.OURS:
            message = f"{cached.path} is kept, since it is not the download that its folder is named after"
            reporter.warn(message, "Remove it, unless it is yours.")
        elif _remove_unless_held(cached.path, dry_run):
            removed.append(cached)
    for folder, pattern in _BOOKKEEPING.items():
        for file in _files(f"{cache.folder}/{folder}"):
            if re.fullmatch(pattern, file.name) and not dry_run:
                workfiles.discard(file.path)
        if not dry_run:
            disk.remove_if_empty(f"{cache.folder}/{folder}")
    if not dry_run and os.path.isdir(f"{cache.folder}/{PACKAGE_LISTS}"):
        disk.remove_tree(f"{real_path(cache.folder)}/{PACKAGE_LISTS}")
    _remove_views(f"{real_path(cache.folder)}/{VIEWS}", reporter, dry_run)
    return removed


def _remove_views(folder: str, reporter: Reporter, dry_run: bool) -> None:
    """Only their links and folders: a file there is someone's own."""
    views = [
        one.path
        for one in _entries(folder)
        if re.fullmatch("[0-9a-f]{16}", one.name) and not one.is_symlink()
    ]
    if views:
        message = f"the links in {folder}, which `--for` gives as CUDA_HOME, go too"
        reporter.finding(
            Finding("note", message, "`exec --for` and `env --for` make them again, at the same place.")
        )
    for inside, folders, files in (
        found for view in views if not dry_run for found in os.walk(view, topdown=False)
    ):
        for path in filter(os.path.islink, (f"{inside}/{name}" for name in (*folders, *files))):
            workfiles.discard(path)
        disk.remove_if_empty(inside)
    if views and not dry_run:
        disk.remove_if_empty(folder)


def _remove_unless_held(path: str, dry_run: bool) -> bool:
    with suppress(FileNotFoundError):
        with workfiles.open_to_read(path) as file:
            is_free = try_lock(file, shared=True)
            if is_free and not dry_run:
                workfiles.discard(path)
        if is_free and not dry_run:
            disk.remove_if_empty(real_path(os.path.dirname(path)))
        return is_free
    return False


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(*GONE), os.scandir(folder) as entries:
        return list(entries)
    return []


def _files(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _entries(folder) if entry.is_file()]
