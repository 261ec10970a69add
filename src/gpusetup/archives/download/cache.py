"""Find, store, list and remove the files in the download cache.

The cache directory is laid out like this:

    downloads/<sha256>/<name>   verified downloads
    partial/                    unfinished downloads
    validators/                 the ETag or date that the server gave for an unfinished download
    pages/                      copies of index pages, for --offline
    index/                      conda-forge's index, which rattler writes
    records/                    markers, which are explained below

The directory may also hold a user's files, so cleaning removes only those that gpusetup wrote. A download
is recognised by its checksum. A partial file, validator or page is recognised by its marker: an empty file
under records/, named after a hash of the marked file's path.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct

from gpusetup.archives.download.conda_index import list_index_files
from gpusetup.common.digests import hash_text
from gpusetup.common.paths import with_slashes
from gpusetup.common.reporter import Reporter
from gpusetup.model.package import Artifact
from gpusetup.model.tree import Entry
from gpusetup.system import disk, workfiles
from gpusetup.system.base import MISSING_PATH_ERRORS, FileStatus
from gpusetup.system.deletion import DeletionSafety, classify_deletion, read_entry
from gpusetup.system.files import read_file_status, real_path
from gpusetup.system.locks import try_lock
from gpusetup.system.private_files import is_private_file

# The subdirectory in which apt and dnf keep their package lists when gpusetup queries them.
PACKAGE_LISTS_DIR = "gpusetup-package-lists"
_SHA256_PATTERN = "[0-9a-f]{64}"
_PARTIAL_NAME_PATTERN = "[0-9a-f]{32}-.+"


class Cache(Struct, frozen=True):
    """The directories in which a command looks for downloads, and whether it may use the network."""

    directory: str
    offline: bool = False
    # The --from directory, written by `fetch --to`. It has the cache's layout, and is never written to.
    fetched_dir: str = ""


class CachedDownload(Struct, frozen=True):
    """A download in the cache."""

    name: str
    sha256: str  # empty for an unfinished download
    size: int
    path: str


def find_on_disk(cache: Cache, artifact: Artifact) -> str | None:
    """Return a path at which the artifact can be read without the network, or None.

    The caller must verify the file's checksum as it reads the file.
    """
    if artifact.is_local and os.path.isfile(artifact.origin):
        return artifact.origin
    if not artifact.sha256:
        return None
    for directory in (cache.fetched_dir, cache.directory):
        if not directory:
            continue
        checksum_dir = f"{directory}/downloads/{artifact.sha256}"
        path = f"{checksum_dir}/{artifact.name}"
        if _is_readable(path):
            return path
        # The same bytes may have been downloaded under another name.
        for file in _list_files(checksum_dir):
            if _has_checksum(file.path, artifact.sha256):
                return with_slashes(file.path)
    return None


def _is_readable(path: str) -> bool:
    """Return whether the file can be opened. In a shared cache, it may be private to another user."""
    with suppress(PermissionError, *MISSING_PATH_ERRORS):
        if os.path.isfile(path):
            workfiles.open_to_read(path).close()
            return True
    return False


def _has_checksum(path: str, checksum: str) -> bool:
    return _compute_checksum(path, read_file_status(path)) == checksum


@lru_cache(maxsize=1024)
def _compute_checksum(path: str, status: FileStatus | None) -> str:
    """Hash a file once, though a command may look for it several times.

    `status` is only a part of the key for lru_cache, so that a file that has changed is hashed again.
    """
    entry = read_entry(path)
    return entry.sha256 if entry else ""


def partial_path(cache: Cache, artifact: Artifact) -> str:
    """Return the path of the artifact's unfinished download, which is the same in every run."""
    # An artifact's `origin` is the URL or the path that it comes from.
    digest = artifact.sha256 or sha256(artifact.origin.encode()).hexdigest()
    return f"{cache.directory}/partial/{digest[:32]}-{artifact.name[-100:]}"


def move_into_cache(directory: str, verified_path: str, artifact: Artifact) -> str:
    """Move a verified file to its place in a cache directory, and return its new path."""
    checksum_dir = f"{directory}/downloads/{artifact.sha256}"
    path = f"{checksum_dir}/{artifact.name}"
    workfiles.ensure_dir(checksum_dir)
    workfiles.rename(verified_path, path)
    return path


def copy_into_cache(cache: Cache, source_path: str, artifact: Artifact) -> str:
    """Copy a file into the cache under the artifact's name, and return the path of the copy."""
    temporary_path = f"{cache.directory}/partial/{os.urandom(16).hex()}-{artifact.name[-100:]}"
    workfiles.ensure_dir(os.path.dirname(temporary_path))
    write_marker(temporary_path)
    try:
        mode = 0o600 if is_private_file(source_path) else 0o644
        workfiles.clone(source_path, temporary_path, mode)
        return move_into_cache(cache.directory, temporary_path, artifact)
    finally:
        workfiles.remove(temporary_path)


def write_marker(path: str) -> None:
    """Mark a file in a subdirectory of the cache as written by gpusetup, so that cleaning may remove it."""
    if not _has_marker(path):
        marker_path = _marker_path(path)
        workfiles.ensure_dir(os.path.dirname(marker_path))
        workfiles.open_to_append(marker_path).close()


def _has_marker(path: str) -> bool:
    return os.path.isfile(_marker_path(path))


def _marker_path(path: str) -> str:
    cache_dir, subdirectory, name = with_slashes(path).rsplit("/", 2)
    digest = hash_text(f"{subdirectory}/{name}")
    return f"{cache_dir}/records/{digest}"


def read_cached_page(cache: Cache, url_key: str) -> bytes | None:
    """Return the data that was last cached for a page, or None. `url_key` is its URL's `cache_key`."""
    with suppress(OSError), open(_page_path(cache, url_key), "rb") as file:
        return file.read()
    return None


def write_cached_page(cache: Cache, url_key: str, data: bytes) -> None:
    """Cache a page's data for --offline. A failure to write is ignored, since only --offline suffers."""
    if read_cached_page(cache, url_key) == data:
        return
    path = _page_path(cache, url_key)
    temporary_path = f"{path}.{os.urandom(4).hex()}"
    with suppress(OSError):
        workfiles.ensure_dir(os.path.dirname(path))
        write_marker(path)
        write_marker(temporary_path)
        workfiles.write_file(temporary_path, [data], 0o644)
        workfiles.rename(temporary_path, path)


def _page_path(cache: Cache, url_key: str) -> str:
    return f"{cache.directory}/pages/{hash_text(url_key)}"


def list_downloads(cache: Cache) -> list[CachedDownload]:
    """Return the finished and unfinished downloads, sorted by name."""
    downloads = [partial for partial in _list_partials(cache) if _has_marker(partial.path)]
    for files in _list_by_checksum(cache):
        for file in files:
            # Hashing is slow, so a file that is alone in its directory is assumed to be the download.
            if len(files) == 1 or _has_checksum(file.path, file.sha256):
                downloads.append(file)
    return sorted(downloads, key=lambda cached: cached.name)


def _list_by_checksum(cache: Cache) -> Iterator[list[CachedDownload]]:
    """Yield the files of each downloads/<sha256> directory, without verifying them."""
    for directory in _list_entries(f"{cache.directory}/downloads"):
        if re.fullmatch(_SHA256_PATTERN, directory.name) and directory.is_dir(follow_symlinks=False):
            yield [
                CachedDownload(file.name, directory.name, file.stat().st_size, with_slashes(file.path))
                for file in _list_files(directory.path)
            ]


def _list_partials(cache: Cache) -> list[CachedDownload]:
    """Return the files that are named like unfinished downloads, with or without a marker."""
    partials = []
    for file in _list_files(f"{cache.directory}/partial"):
        if re.match(_PARTIAL_NAME_PATTERN, file.name):
            _digest, _, name = file.name.partition("-")
            partials.append(CachedDownload(name, "", file.stat().st_size, with_slashes(file.path)))
    return partials


def clean(cache: Cache, reporter: Reporter, *, dry_run: bool) -> list[CachedDownload]:
    """Remove the files that gpusetup wrote, except downloads in progress. Return the downloads removed."""
    candidates = [file for files in _list_by_checksum(cache) for file in files]
    candidates += _list_partials(cache)
    removed = []
    for cached in sorted(candidates, key=lambda cached: cached.name):
        if reason := _find_reason_to_keep(cached):
            reporter.warn(f"{cached.path} is kept, since {reason}", "Remove it, unless it is yours.")
        elif _remove_unless_locked(cached.path, dry_run=dry_run):
            removed.append(cached)
    if not dry_run:
        _remove_metadata(real_path(cache.directory))
    return removed


def _find_reason_to_keep(cached: CachedDownload) -> str:
    """Return why the file might not be gpusetup's, or an empty string if it certainly is."""
    if not cached.sha256:
        return "" if _has_marker(cached.path) else "gpusetup has no record of writing it"
    if not _is_readable(cached.path):
        return "you may not read it"
    if classify_deletion(Entry(sha256=cached.sha256), read_entry(cached.path)) is not DeletionSafety.SAFE:
        return "its checksum does not match the name of its directory"
    return ""


def _remove_metadata(cache_dir: str) -> None:
    """Remove the validators, pages, package indexes and markers."""
    for file in _list_files(f"{cache_dir}/validators") + _list_files(f"{cache_dir}/pages"):
        if _has_marker(file.path):
            workfiles.remove(file.path)
    for path in list_index_files(f"{cache_dir}/index"):
        workfiles.remove(path)
    markers_in_use = {_marker_path(file.path) for file in _list_files(f"{cache_dir}/partial")}
    for file in _list_files(f"{cache_dir}/records"):
        is_marker = re.fullmatch(_SHA256_PATTERN, file.name) and file.stat().st_size == 0
        if is_marker and with_slashes(file.path) not in markers_in_use:
            workfiles.remove(file.path)
    for directory in ("validators", "pages", "index/shards-v1", "index", "records"):
        disk.remove_if_empty(f"{cache_dir}/{directory}")
    if os.path.isdir(f"{cache_dir}/{PACKAGE_LISTS_DIR}"):
        disk.remove_tree(f"{cache_dir}/{PACKAGE_LISTS_DIR}")


def _remove_unless_locked(path: str, *, dry_run: bool) -> bool:
    """Remove a file unless another run is downloading it. Return whether it was, or would be, removed."""
    if not _is_readable(path):  # It belongs to another user.
        return False
    with suppress(FileNotFoundError):
        with workfiles.open_to_read(path) as file:
            is_free = try_lock(file, shared=True)
            if is_free and not dry_run:
                workfiles.remove(path)
        if is_free and not dry_run:
            disk.remove_if_empty(real_path(os.path.dirname(path)))
        return is_free
    return False


def _list_entries(directory: str) -> list[os.DirEntry[str]]:
    # In a shared cache, another user may have made a directory private.
    with suppress(*MISSING_PATH_ERRORS, PermissionError), os.scandir(directory) as entries:
        return list(entries)
    return []


def _list_files(directory: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _list_entries(directory) if entry.is_file()]
