"""The files that a plan names itself, under `downloads`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256

from msgspec.structs import replace

from gpusetup.addresses import Address, Url, address_of, is_signed
from gpusetup.download.remote import Remote, file_name, is_private
from gpusetup.errors import Finding, GpusetupError, RefusedError, disk_errors
from gpusetup.kinds import KINDS
from gpusetup.kinds.left_out import refuse_installer
from gpusetup.kinds.library import cuda_in_name, suits
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import OWN_DOWNLOADS, Artifact, Package
from gpusetup.model.plan import Component, Download
from gpusetup.secrets import with_references
from gpusetup.sources.base import Access, Offered, Query, Source, has_parts
from gpusetup.sources.pypi.wheels import refuse_foreign_wheel
from gpusetup.system.files import changed_at, real_path, sha256_of


class Explicit(Source):
    name = OWN_DOWNLOADS

    def has(self, kind: str) -> bool:
        return True

    def offered(self, query: Query, access: Access) -> list[Offered]:
        return []

    def resolve(self, query: Query, access: Access) -> Package:
        return _package(query, ())

    def remotes(self, goal: ToInstall) -> list[Remote]:
        artifacts = goal.package.artifacts
        pairs = zip(artifacts, goal.component.downloads, strict=False)
        return [Remote(one, _urls(download, goal.plan.secrets)) for one, download in pairs]

    def suits(self, earlier: Package, query: Query) -> bool:
        same_origin = (earlier.source, earlier.platform) == (query.source, query.platform)
        return same_origin and earlier.version == query.version

    def as_installed(self, installed: Package, query: Query, access: Access) -> Package:
        package = _package(query, tuple(_as_stored_now(one, query.secrets) for one in installed.artifacts))
        return replace(package, parts=installed.parts) if has_parts(installed, query) else package

    def as_locked(self, locked: Package, query: Query) -> Package | None:
        if not super().as_locked(locked, query) or len(query.downloads) != len(locked.artifacts):
            return None
        pairs = list(
            zip((_as_written(one, query.secrets) for one in query.downloads), locked.artifacts, strict=True)
        )
        if not all(_is_pinned_by(written, _as_stored_now(pin, query.secrets)) for written, pin in pairs):
            return None
        artifacts = tuple(replace(written, sha256=pin.sha256, size=pin.size) for written, pin in pairs)
        return replace(locked, artifacts=artifacts)

    def remarks(self, kept: Package, query: Query, pinned_at: int, fix: str) -> list[Finding]:
        pairs = zip(query.downloads, kept.artifacts, strict=True)
        return [one for download, artifact in pairs for one in _remarks(download, artifact, pinned_at, fix)]


def _package(query: Query, earlier: tuple[Artifact, ...]) -> Package:
    artifacts: list[Artifact] = []
    problems: list[Finding] = []
    for download in query.downloads:
        try:
            artifacts.append(_artifact(download, earlier, query.secrets))
        except GpusetupError as error:
            problems += error.findings
    if problems:
        raise GpusetupError(problems)
    if KINDS[query.kind].sources:
        for artifact in (artifact for artifact in artifacts if not artifact.var):
            refuse_installer(artifact.name)
            refuse_foreign_wheel(artifact.name, query.platform)
    cuda = _built_for(query, artifacts) if KINDS[query.kind].library else ""
    return query.answer(query.version, artifacts, cuda=cuda)


def _built_for(query: Query, artifacts: list[Artifact]) -> str:
    for artifact in artifacts:
        built = cuda_in_name(artifact.name)
        if not suits(built, query.cuda) and not query.skip_checks:
            message = f"{artifact.name} is built for CUDA {built}, not {query.cuda}"
            raise RefusedError(message, f"Download the build for CUDA {query.cuda}.")
        if built:
            return built
    return query.cuda


def _urls(download: Download, secrets: Mapping[str, str]) -> tuple[Url, ...]:
    """The value of a secret variable may be in any part of an address."""
    return tuple(Url(url, Address(with_references(address_of(url), secrets))) for url in download.urls)


def _as_stored_now(pin: Artifact, secrets: Mapping[str, str]) -> Artifact:
    """The first receipts and locks may have more of an address."""
    if "://" not in pin.origin:
        return pin
    url, mark, choice = (
        pin.origin.rpartition("#") if re.search("#[0-9a-f]{12}$", pin.origin) else (pin.origin, "", "")
    )
    return replace(pin, origin=with_references(address_of(url), secrets) + mark + choice)


def _as_written(download: Download, secrets: Mapping[str, str]) -> Artifact:
    origin = download.path or _urls(download, secrets)[0].address
    name, query = file_name(origin), download.urls[0].partition("?")[2] if download.urls else ""
    if query and "." not in name and not is_signed(download.urls[0]):
        # As in /download?id=7, the query chooses the file. It still may not be stored.
        origin += f"#{sha256(os.fsencode(query)).hexdigest()[:12]}"
    return Artifact(name, origin, download.sha256, strip=download.strip, var=download.var)


def _artifact(download: Download, earlier: tuple[Artifact, ...], secrets: Mapping[str, str]) -> Artifact:
    """The plan's checksum, else the one pinned earlier, else that of the local file, else none yet."""
    artifact = _as_written(download, secrets)
    absent = artifact.is_local and not os.path.isfile(download.path)
    for pin in earlier:
        if absent and pin.name == artifact.name and artifact.sha256 in ("", pin.sha256):
            # Installed before, perhaps from a link, and not kept.
            return replace(pin, strip=artifact.strip, var=artifact.var)
        is_the_same = pin.sha256 == artifact.sha256 if artifact.sha256 else pin.origin == artifact.origin
        if is_the_same and pin.sha256:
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


def _remarks(download: Download, artifact: Artifact, pinned_at: int, fix: str) -> list[Finding]:
    """Tell when a local file is not the one that was pinned."""
    path = download.path
    if path and path != artifact.origin:
        return [Finding("note", f"{path} is not there; the installed {artifact.name} stands for it")]
    touched = not download.sha256 and os.path.isfile(path) and changed_at(real_path(path)) > pinned_at
    if touched and sha256_of(path) != artifact.sha256:
        return [Finding("warning", f"{path} is no longer the file that was pinned", fix)]
    return []


def check_distinct(components: Iterable[Component], secrets: Mapping[str, str]) -> Iterator[Finding]:
    """Pins go by the address without its query, so two files must not share one."""
    seen: dict[str, str] = {}
    for download in (
        one for component in components for one in component.downloads if one.urls and not one.sha256
    ):
        origin = _as_written(download, secrets).origin
        if seen.setdefault(origin, download.urls[0]) != download.urls[0]:
            message = f"two downloads from {origin} differ only in their query, and have no checksum"
            yield Finding("error", message, "Give each its `sha256`.")


def _is_pinned_by(written: Artifact, pin: Artifact) -> bool:
    if written.sha256:
        return written.sha256 == pin.sha256
    origin = "" if written.is_local else written.origin  # a lock holds no local path
    return written.name == pin.name and origin == pin.origin
