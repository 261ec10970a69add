"""The sources `nvidia` and `runfile`. The first takes archives, or the runfile of a release that has none.

`catalog.py` explains the catalog, manifests and their components.
"""

from msgspec.structs import replace

from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common import versions
from gpusetup.common.errors import Finding, RefusedError
from gpusetup.common.reporter import report_findings
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import Package
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_parts import STATIC_PART, describe_unknown_components, parts_in_component
from gpusetup.products.kinds.driver import DRIVER
from gpusetup.products.sources.base import AvailableBuild, Query, Source, SourceContext, has_chosen_parts
from gpusetup.products.sources.nvidia import catalog
from gpusetup.products.sources.nvidia.catalog import CatalogFile
from gpusetup.products.sources.nvidia.drivers import find_runfiles_on_site
from gpusetup.products.sources.nvidia.manifests import apply_mirror, find_files_on_site
from gpusetup.products.sources.selection import choose_build, make_unknown_version_error
from gpusetup.products.sources.toolkits import make_toolkit_package

_DOWNLOAD_FIX = "Other ways: --mirror URL, --source auto, `gpusetup fetch` elsewhere, or `downloads`."
_COMPONENT_ARCHIVE_SUFFIXES = ("-archive.tar.xz", "-archive.zip")


class Nvidia(Source):
    """NVIDIA's download site. With `only_form="runfile"`, it is limited to the catalog's runfiles."""

    def __init__(self, name: str = "nvidia", only_form: str = "") -> None:
        self.name = name
        self.only_form = only_form
        self.linux_only = only_form == "runfile"

    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        files, page_errors = self._list_files(query, source_context)
        _report_page_errors(page_errors, query, source_context)
        return [
            AvailableBuild(file.release, file.cuda, file.remark, requires_exact_version=bool(file.remark))
            for file in files
        ]

    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        files, page_errors = self._list_files(query, source_context)
        matching = [file for file in files if _matches_version(file, query.version)]
        if not matching:
            raise _make_not_found_error(query, files, page_errors)
        _report_page_errors(page_errors, query, source_context)
        best = _choose_file(query, matching)
        if query.kind == TOOLKIT and best.form == "archive":
            return _resolve_toolkit_archives(query, best.release, matching, source_context)
        # An archive that names no CUDA may contain a build for each, of which only one is installed.
        cuda = best.cuda or versions.truncate(1, query.cuda)
        return query.make_package(best.release, [best.artifact], cuda=cuda)

    def list_remotes(self, goal: ToInstall) -> list[RemoteFile]:
        return [
            RemoteFile(artifact, (apply_mirror(artifact.origin, goal.mirror),), _DOWNLOAD_FIX)
            for artifact in goal.package.artifacts
        ]

    def resolve_from_install(
        self, installed: Package, query: Query, source_context: SourceContext
    ) -> Package:
        has_component_archives = any(
            artifact.name.endswith(_COMPONENT_ARCHIVE_SUFFIXES) for artifact in installed.artifacts
        )
        if not has_component_archives and not has_chosen_parts(installed, query):
            # The install came from a single file, such as a runfile, and that file contains every part.
            return replace(installed, parts=query.choice.parts)
        return super().resolve_from_install(installed, query, source_context)

    def _list_files(self, query: Query, source_context: SourceContext) -> tuple[list[CatalogFile], list[str]]:
        """Return the catalog's files, followed by the site's if that may have a better match.

        The second result has a message for each page of the site that could not be read.
        """
        catalog_files = catalog.list_files(query.kind, [query.platform])
        if query.kind == DRIVER.name:
            site_files, page_errors = find_runfiles_on_site(query, catalog_files, source_context)
            return catalog_files + site_files, page_errors
        if self.only_form:
            return [file for file in catalog_files if file.form == self.only_form], []
        has_manifests = bool(KINDS[query.kind].published.product)
        if not has_manifests or _is_catalog_enough(query.version, catalog_files):
            return catalog_files, []
        site_files, page_errors = find_files_on_site(query, source_context)
        return catalog_files + site_files, page_errors


def _is_catalog_enough(version: str, catalog_files: list[CatalogFile]) -> bool:
    """Return whether no manifest on the site can match a version better than the catalog does."""
    # Only a file that a manifest lists has a component.
    manifest_releases = versions.sort(file.release for file in catalog_files if file.component)
    if manifest_releases and versions.is_older(version, manifest_releases[0]):
        # The version is from before NVIDIA published manifests.
        return True
    is_exact = len(versions.to_numbers(version)) >= 3
    return is_exact and any(versions.matches(version, release) for release in manifest_releases)


def _matches_version(file: CatalogFile, version: str) -> bool:
    if file.beta:
        return file.release == version
    return versions.matches(version, file.release)


def _report_page_errors(page_errors: list[str], query: Query, source_context: SourceContext) -> None:
    """Report that the site could not be read, at most once for each kind."""
    if page_errors and not source_context.cache.offline:
        message = f"only the built-in catalog is used for {query.kind}, since NVIDIA's site could not be read"
        source_context.call_once(
            message, lambda: source_context.reporter.finding(Finding("note", message, page_errors[0]))
        )


def _make_not_found_error(query: Query, files: list[CatalogFile], page_errors: list[str]) -> RefusedError:
    unknown_version = make_unknown_version_error(query, [file.release for file in files if not file.beta])
    if not page_errors:
        return unknown_version
    message = (
        f"{query.kind} {query.version} is not in the catalog, and NVIDIA's site failed: {page_errors[0]}"
    )
    fixes = [unknown_version.hint, _DOWNLOAD_FIX]
    if len(versions.to_numbers(query.version)) < 3:
        fixes.insert(0, "With a mirror that does not list its directories, write three fields.")
    return RefusedError(message, "\n".join(fixes))


def _choose_file(query: Query, matching: list[CatalogFile]) -> CatalogFile:
    """Return the best of the matching files. Raise RefusedError if downloading it requires a login."""
    # Of equal builds the last is chosen. So a file with a checksum wins, and then an archive over a runfile.
    ordered = sorted(matching, key=lambda file: (file.is_public, bool(file.sha256), file.form == "archive"))
    best = choose_build(
        query,
        ordered,
        version_of=lambda file: file.release,
        cuda_of=lambda file: file.cuda,
        is_preferred=lambda file: file.is_public,
    )
    if not best.is_public:
        checksum = f", sha256: {best.sha256}" if best.sha256 else ""
        raise RefusedError(
            f"{query.kind} {best.release} has no known URL that works without a login",
            f"Log in at developer.nvidia.com, download {best.location}, and add to the component:\n"
            f"downloads: [{{path: {best.location}{checksum}}}]",
        )
    return best


def _resolve_toolkit_archives(
    query: Query, release: str, files: list[CatalogFile], source_context: SourceContext
) -> Package:
    """Return a package of those archives of a CUDA release that contain the chosen parts."""
    archives = [file for file in files if file.release == release and file.form == "archive"]
    available_parts = {STATIC_PART}  # Each archive includes its own static libraries.
    artifacts = []
    for archive in archives:
        parts = parts_in_component(archive.component, release)
        available_parts.update(parts)
        if not parts.isdisjoint(query.choice.parts):
            artifacts.append(archive.artifact)
    package = make_toolkit_package(query, release, artifacts, available_parts)
    components = [archive.component for archive in archives]
    report_findings(describe_unknown_components(components, release, package.parts), source_context.reporter)
    return package


SOURCE = Nvidia()
