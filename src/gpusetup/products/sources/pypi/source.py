"""The source `pypi`. The modules that read the index are slow to import, so they are imported when used."""

from collections.abc import Iterator, Sequence
from functools import partial

from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common.errors import Finding, UsageError
from gpusetup.common.urls import Url
from gpusetup.model.package import Artifact, Package
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_parts import STATIC_PART
from gpusetup.products.kinds.windows_limits import missing_import_library_warning
from gpusetup.products.sources.base import AvailableBuild, IndexSource, Query, SourceContext
from gpusetup.products.sources.pypi.wheels import has_only_dlls
from gpusetup.products.sources.toolkits import DRIVER_STUB

_DOWNLOAD_FIX = "Other ways: --mirror URL, or `gpusetup fetch` elsewhere."


class Pypi(IndexSource):
    name = "pypi"
    unpublished_parts = ("compiler", "binutils", "sanitizer", "gdb", "nvprof", STATIC_PART, DRIVER_STUB)
    states_requirements = True

    def is_preferred_for(self, kind: str) -> bool:
        # A library's wheel loads on older systems than its conda package does.
        return bool(KINDS[kind].is_library)

    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        from gpusetup.products.sources.pypi import cuda, libraries  # noqa: PLC0415

        if query.kind == TOOLKIT:
            return cuda.list_builds(query, source_context)
        return libraries.list_builds(query, source_context)

    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        from gpusetup.products.sources.pypi import cuda, libraries  # noqa: PLC0415

        if query.kind == TOOLKIT:
            return cuda.resolve(query, source_context)
        return libraries.resolve(query, source_context)

    def is_sites_own(self, source_context: SourceContext) -> bool:
        from gpusetup.products.sources.pypi.index import get_indexes  # noqa: PLC0415

        try:
            return get_indexes(source_context).is_sites_own
        except UsageError:  # The settings forbid the public index, or name one that cannot be used.
            return True

    def find_toolkit_files(
        self, release: str, names: Sequence[str], platform: str, source_context: SourceContext
    ) -> dict[str, list[Artifact]]:
        from gpusetup.products.sources.pypi import cuda  # noqa: PLC0415

        return cuda.find_files(release, names, platform, source_context)

    def make_remote(self, artifact: Artifact, mirror: str) -> RemoteFile:
        return RemoteFile(
            artifact, alternatives=_DOWNLOAD_FIX, find_urls=partial(_find_urls, artifact, mirror)
        )

    def describe_limitations(self, package: Package, kind: str) -> Iterator[Finding]:
        if "compiler" in package.missing_parts:
            message = f"the wheels of CUDA {package.version} have no nvcc"
            yield Finding("warning", message, "They have it from CUDA 13. Another source may have it.")
        if has_only_dlls(kind, package.version, package.platform):
            yield missing_import_library_warning(KINDS[kind].title)
        if KINDS[kind].variant_note:
            yield Finding("note", f"this is {KINDS[kind].title}", KINDS[kind].variant_note)
        yield from super().describe_limitations(package, kind)


def _find_urls(artifact: Artifact, mirror: str) -> tuple[Url, ...]:
    from gpusetup.products.sources.pypi.index import find_urls  # noqa: PLC0415

    return find_urls(artifact, mirror)


SOURCE = Pypi()
