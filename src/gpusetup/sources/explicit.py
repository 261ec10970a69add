"""Whether an earlier choice of files still fits a component, and the files that a plan names itself."""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpusetup import versions
from gpusetup.download.remote import file_name, is_private
from gpusetup.errors import Finding, RefusedError, disk_errors
from gpusetup.kinds.libraries import suits
from gpusetup.model.package import OWN_DOWNLOADS, Artifact, Package
from gpusetup.model.plan import Component, Download
from gpusetup.model.tree import text_file
from gpusetup.secrets import is_signed, without_secrets
from gpusetup.sources.base import Query
from gpusetup.system.files import changed_at, sha256_of


def suits_version(release: Package, query: Query) -> bool:
    if (release.source, release.platform) != (query.source, query.platform):
        return False
    if query.source == OWN_DOWNLOADS:
        return release.version == query.version
    return versions.matches(query.version, release.version) and suits(release.cuda, query.cuda)


def suits_parts(release: Package, query: Query) -> bool:
    return set(query.parts) == {*release.parts, *(() if query.named else release.lacking)}


def as_written(download: Download) -> Artifact:
    origin = download.path or without_secrets(download.urls[0].partition("?")[0])
    name, query = file_name(origin), download.urls[0].partition("?")[2] if download.urls else ""
    if query and "." not in name and not is_signed(download.urls[0]):
        # As in /download?id=7, the query chooses the file. It still may not be stored.
        origin += f"#{text_file(os.fsencode(query)).sha256[:12]}"
    return Artifact(name, origin, download.sha256, strip=download.strip, var=download.var)


def own_artifact(download: Download, earlier: tuple[Artifact, ...]) -> Artifact:
    """The plan's checksum, else the one pinned earlier, else that of the local file, else none yet."""
    artifact = as_written(download)
    absent = artifact.is_local and not os.path.isfile(download.path)
    for pin in earlier:
        if absent and pin.name == artifact.name and artifact.sha256 in ("", pin.sha256):
            # Installed before, perhaps from a link, and not kept.
            return replace(pin, strip=artifact.strip, var=artifact.var)
        if pin.sha256 == artifact.sha256 or (pin.origin == artifact.origin and not artifact.sha256):
            return replace(artifact, sha256=pin.sha256, size=pin.size)
    if os.path.isfile(download.path):
        with disk_errors(download.path):
            size = os.path.getsize(download.path)
            return replace(artifact, sha256=artifact.sha256 or sha256_of(download.path), size=size)
    if not artifact.sha256 and not all(map(is_private, download.urls)):
        message = (
            f"{artifact.origin} is plain http and has no checksum, so anyone on the way could replace it"
        )
        raise RefusedError(message, "Add its `sha256`, or use https.")
    return artifact


def remarks(download: Download, artifact: Artifact, pinned_at: int, fix: str) -> list[Finding]:
    """Tell when a local file is not the one that was pinned."""
    path = download.path
    if path and path != artifact.origin:
        return [Finding("note", f"{path} is not there; the installed {artifact.name} stands for it")]
    touched = not download.sha256 and os.path.isfile(path) and changed_at(os.path.realpath(path)) > pinned_at
    if touched and sha256_of(path) != artifact.sha256:
        return [Finding("warning", f"{path} is no longer the file that was pinned", fix)]
    return []


def check_distinct(components: Iterable[Component]) -> Iterator[Finding]:
    """Pins go by the address without its query, so two files must not share one."""
    seen: dict[str, str] = {}
    for download in (
        one for component in components for one in component.downloads if one.urls and not one.sha256
    ):
        if seen.setdefault(origin := as_written(download).origin, download.urls[0]) != download.urls[0]:
            message = f"two downloads from {origin} differ only in their query, and have no checksum"
            yield Finding("error", message, "Give each its `sha256`.")


def as_locked(downloads: tuple[Download, ...], locked: tuple[Artifact, ...]) -> tuple[Artifact, ...] | None:
    """The plan's downloads with the lock's checksums, or None if they are not the same files."""
    if len(downloads) != len(locked):
        return None
    pairs = list(zip(map(as_written, downloads), locked, strict=True))
    for written, pin in pairs:
        same_place = written.name == pin.name and ("" if written.is_local else written.origin) == pin.origin
        if not (written.sha256 == pin.sha256 if written.sha256 else same_place):
            return None
    return tuple(replace(written, sha256=pin.sha256, size=pin.size) for written, pin in pairs)
