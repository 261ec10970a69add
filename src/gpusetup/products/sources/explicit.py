"""The source for files that a plan lists itself, under `downloads`.

A pin is the `Artifact` that a lock file or a receipt recorded for such a file, with its checksum.
`origins.py` explains the origin by which a pin identifies its file, and what makes a pin inexact.
"""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpusetup.archives.download.remote import RemoteFile, is_secure, parse_file_name
from gpusetup.common import versions
from gpusetup.common.errors import DownloadError, Finding, GpusetupError, RefusedError, convert_os_errors
from gpusetup.common.paths import key_of_path
from gpusetup.common.urls import Url
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import OWN_DOWNLOADS, Artifact, Package
from gpusetup.model.plan import Component, Download, UrlSecrets, expand_placeholders
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible, parse_cuda_in_file_name
from gpusetup.products.kinds.windows_limits import refuse_windows_installer
from gpusetup.products.sources import origins
from gpusetup.products.sources.base import AvailableBuild, Query, Source, SourceContext, has_chosen_parts
from gpusetup.products.sources.pypi.wheels import check_wheel_platform
from gpusetup.system.files import hash_file, read_ctime, real_path


class Explicit(Source):
    """A source whose packages have one artifact for each of a component's `downloads`, in the same order."""

    name = OWN_DOWNLOADS

    def has_kind(self, kind: str) -> bool:
        return True

    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        return []

    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        return _resolve_downloads(query, pins=())

    def list_remotes(self, goal: ToInstall) -> list[RemoteFile]:
        # The lengths may differ, since packages from no source, such as adopted ones, come here too.
        pairs = zip(goal.package.artifacts, goal.component.downloads, strict=False)
        return [
            RemoteFile(artifact, _make_urls(download, goal.plan.url_secrets)) for artifact, download in pairs
        ]

    def can_keep_version(self, earlier: Package, query: Query) -> bool:
        return (
            earlier.source == query.source
            and earlier.platform == query.platform
            and earlier.version == query.version
        )

    def resolve_from_install(
        self, installed: Package, query: Query, source_context: SourceContext
    ) -> Package:
        package = _resolve_downloads(query, pins=installed.artifacts)
        package = self.drop_inexact_pins(package, query, source_context)
        if package.artifacts == installed.artifacts and installed.cuda == versions.truncate(1, package.cuda):
            # The receipt has only CUDA's major version. Learning the minor one is no reason to reinstall.
            package = replace(package, cuda=installed.cuda)
        if has_chosen_parts(installed, query):
            return replace(package, parts=installed.parts)
        return package

    def resolve_from_lock(self, locked: Package, query: Query) -> Package | None:
        if not super().resolve_from_lock(locked, query) or len(query.downloads) != len(locked.artifacts):
            return None
        artifacts = []
        for download, pin in zip(query.downloads, locked.artifacts, strict=True):
            if not _matches_locked_pin(download, pin, query):
                return None
            artifacts.append(_make_pinned_artifact(download, pin, query.secrets))
        _find_cuda_in_names(query, artifacts)  # This raises if a lock pins a build for another CUDA.
        return replace(locked, artifacts=tuple(artifacts))

    def drop_inexact_pins(self, package: Package, query: Query, source_context: SourceContext) -> Package:
        artifacts = []
        for download, pin in zip(query.downloads, package.artifacts, strict=True):
            if origins.is_inexact_pin(pin, download) and _can_download(
                download, query.secrets, source_context
            ):
                artifacts.append(_make_artifact(download, query.secrets))
            else:
                artifacts.append(pin)
        return replace(package, artifacts=tuple(artifacts))

    def check_pinned_files(self, package: Package, query: Query, pinned_at: int, fix: str) -> list[Finding]:
        findings = []
        for download, pin in zip(query.downloads, package.artifacts, strict=True):
            finding = _check_pinned_file(download, pin, pinned_at, fix)
            if finding:
                findings.append(finding)
        return findings


def _resolve_downloads(query: Query, pins: tuple[Artifact, ...]) -> Package:
    """Return the package of a query's downloads, with checksums from the matching `pins` of an install."""
    artifacts: list[Artifact] = []
    errors: list[Finding] = []
    for download in query.downloads:
        try:
            artifacts.append(_resolve_download(download, pins, query))
        except GpusetupError as error:
            errors += error.findings
    if errors:
        raise GpusetupError(errors)

    kind = KINDS[query.kind]
    if kind.has_releases:
        for artifact in artifacts:
            if not artifact.var:  # With `var`, a file is not unpacked: a step gets its path in that variable.
                refuse_windows_installer(artifact.name)
                check_wheel_platform(artifact.name, query.platform)
    cuda = _find_cuda_in_names(query, artifacts) if kind.is_library else ""
    return query.make_package(query.version, artifacts, cuda=cuda)


def _resolve_download(download: Download, pins: tuple[Artifact, ...], query: Query) -> Artifact:
    """Return the artifact of one download.

    Its checksum is the plan's, or else a matching pin's, or else the local file's. Otherwise it has none
    until it has been downloaded.
    """
    artifact = _make_artifact(download, query.secrets)
    is_missing = artifact.is_local and not os.path.isfile(download.path)
    # A pin with the very same origin is tried first, since an inexact pin can match several URLs.
    for pin in sorted(pins, key=lambda pin: pin.origin != artifact.origin):
        if is_missing and _can_replace_missing_file(pin, download, query.directory):
            origin = origins.remove_stored_tokens(pin, query.secrets)
            return replace(pin, origin=origin, strip=artifact.strip, var=artifact.var)
        if pin.sha256 and _matches_pin(download, pin, query.secrets):
            return _make_pinned_artifact(download, pin, query.secrets)
    if os.path.isfile(download.path):
        with convert_os_errors(download.path):
            size = os.path.getsize(download.path)
            return replace(artifact, sha256=artifact.sha256 or hash_file(download.path), size=size)
    if not artifact.sha256 and not all(map(is_secure, download.urls)):
        message = f"{artifact.origin} is plain http and has no checksum, so it could be replaced in transit"
        raise RefusedError(message, "Add its `sha256`, or use https.")
    return artifact


def _find_cuda_in_names(query: Query, artifacts: list[Artifact]) -> str:
    """Return the CUDA in the first file name that has one, or else the query's. Raise if they conflict."""
    for artifact in artifacts:
        built_for = parse_cuda_in_file_name(artifact.name)
        if not is_cuda_compatible(built_for, query.cuda) and not query.skip_checks:
            message = f"{artifact.name} is built for CUDA {built_for}, not {query.cuda}"
            raise RefusedError(message, f"Download the build for CUDA {query.cuda}.")
        if built_for:
            return built_for
    return query.cuda


def _make_urls(download: Download, secrets: UrlSecrets) -> tuple[Url, ...]:
    return tuple(Url(url, origins.redact_plan_url(url, secrets)) for url in download.urls)


def _make_artifact(download: Download, secrets: UrlSecrets) -> Artifact:
    """Return the artifact of a download, from nothing but what the plan contains."""
    origin = download.path or origins.url_origin(download.urls[0], secrets)
    return Artifact(
        name=parse_file_name(origin),
        origin=origin,
        sha256=download.sha256,
        strip=download.strip,
        var=download.var,
        is_exact=bool(download.urls),
    )


def _make_pinned_artifact(download: Download, pin: Artifact, secrets: UrlSecrets) -> Artifact:
    """Return the artifact of a download, with the checksum and size of its pin."""
    artifact = replace(_make_artifact(download, secrets), sha256=pin.sha256, size=pin.size)
    if download.path:
        return artifact
    url = download.urls[0]
    if not download.sha256 and origins.is_pin_of_url(pin, url, secrets):
        return artifact
    return origins.keep_inexact_origin(artifact, pin, url, secrets)


def _can_download(download: Download, secrets: UrlSecrets, source_context: SourceContext) -> bool:
    """Return whether the server has the file, and it is safe to download it without a checksum."""
    from gpusetup.archives.download.pages import check_downloadable  # noqa: PLC0415

    if source_context.cache.offline or not all(map(is_secure, download.urls)):
        return False
    try:
        check_downloadable(_make_urls(download, secrets)[0])
    except DownloadError:
        return False
    return True


def _matches_pin(download: Download, pin: Artifact, secrets: UrlSecrets) -> bool:
    """Return whether a pin is for this download, by the checksum if the plan has one, or else by origin."""
    if download.sha256:
        return download.sha256 == pin.sha256
    if download.path:
        return download.path == pin.origin
    url = download.urls[0]
    return origins.is_pin_of_url(pin, url, secrets) or origins.matches_inexact_pin(pin, url, secrets)


def _matches_locked_pin(download: Download, pin: Artifact, query: Query) -> bool:
    """Return whether a lock file's pin is for this download. Such a pin has only the end of a local path."""
    if download.sha256 or download.urls:
        return _matches_pin(download, pin, query.secrets)
    if pin.origin == origins.portable_path(download.path, query.directory):
        return True
    if os.path.isfile(download.path):
        with convert_os_errors(download.path):
            return hash_file(download.path) == pin.sha256
    if not pin.origin:
        return origins.matches_pin_without_origin(pin, download.path)
    if "://" in pin.origin:
        return False
    return origins.matches_portable_path(pin.origin, download.path, query.directory)


def _can_replace_missing_file(pin: Artifact, download: Download, plan_dir: str) -> bool:
    """Return whether an install was made from the missing local file, perhaps in another checkout."""
    if download.sha256:
        return download.sha256 == pin.sha256 and pin.name == parse_file_name(download.path)
    # The pin's path must end in the file's path, taken relative to the plan if it is in the plan's directory.
    pin_directory, _, _ = pin.origin.rpartition("/")
    return f"/{pin_directory}/{pin.name}".endswith("/" + key_of_path(plan_dir, download.path))


def _check_pinned_file(download: Download, pin: Artifact, pinned_at: int, fix: str) -> Finding | None:
    """Return a finding if a download is not, or may not be, the file that was pinned."""
    if origins.is_inexact_pin(pin, download):
        message = f"the pin of {pin.name} does not record its URL's query, so it may belong to another file"
        return Finding("warning", message, f"Where the URL can be reached, {fix}")
    path = download.path
    if path and path != pin.origin:
        return Finding("note", f"{path} does not exist; the installed {pin.name} is used in its place")
    if download.sha256 or not os.path.isfile(path):
        return None
    # Hashing is slow, so a file that has not changed since it was pinned is not read.
    if read_ctime(real_path(path)) > pinned_at and hash_file(path) != pin.sha256:
        return Finding("warning", f"{path} is no longer the file that was pinned", fix)
    return None


def check_distinct_origins(components: Iterable[Component], secrets: UrlSecrets) -> Iterator[Finding]:
    """Yield an error for each two URLs without checksums that differ only in their signatures.

    A pin identifies its file by the URL without the signature, so the two would share one pin.
    """
    first_url_by_origin: dict[str, str] = {}
    for component in components:
        for download in component.downloads:
            if download.path or download.sha256:
                continue
            url = expand_placeholders(download.urls[0], "", component.version)
            first_url = first_url_by_origin.setdefault(origins.url_origin(url, secrets), url)
            if first_url != url:
                redacted = origins.redact_plan_url(url, secrets)
                message = (
                    f"two downloads from {redacted} differ only in their signature, and have no checksum"
                )
                yield Finding("error", message, "Give each its `sha256`.")
