"""Give a library that has no toolkit the shared libraries of CUDA that it loads, such as cuBLAS."""

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.model.package import Package
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.kind import PartSelection
from gpusetup.products.kinds.library import find_toolkit_part
from gpusetup.products.sources.base import IndexSource, Query, SourceContext


def add_runtime_libraries(
    package: Package, index: IndexSource, query: Query, source_context: SourceContext
) -> Package:
    """Return the package with those files from its own index. If it has none, the load check says so."""
    kind = KINDS[query.kind]
    parts = kind.loaded_toolkit_parts(package.version)
    # A library that loads without them leaves them to the CUDA that it was chosen for.
    if not parts or not package.cuda or query.has_toolkit or (kind.loads_parts_late and query.cuda):
        return package

    toolkit_query = replace(query, kind=TOOLKIT, source=index.name, choice=PartSelection())
    major = versions.truncate(1, package.cuda)
    all_releases = versions.sort(build.version for build in index.list_builds(toolkit_query, source_context))
    releases = [release for release in reversed(all_releases) if versions.matches(major, release)]
    # The CUDA that the library was chosen for comes first, since a program may load both copies.
    releases.sort(key=lambda release: not versions.matches(query.cuda, release))
    for release in releases:
        files = index.find_toolkit_files(release, parts, query.platform, source_context)
        if len(files) == len(parts):
            artifacts = [artifact for found in files.values() for artifact in found]
            without_headers = [artifact for artifact in artifacts if find_toolkit_part(artifact.name)]
            return replace(package, artifacts=(*package.artifacts, *without_headers))
    return package
