"""`gpusetup versions`: list the versions of a product that a source has."""

from msgspec import Struct

from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.common.versions import sort
from gpusetup.installation.context import make_access
from gpusetup.model.options import Options
from gpusetup.plan.defaults import default_source
from gpusetup.products.kinds import expand_short_name
from gpusetup.products.sources import check_source_supports, default_source_for_kind, load_source
from gpusetup.products.sources.base import Query
from gpusetup.system.home import find_home
from gpusetup.system.identity import current_platform


class VersionSummary(Struct, frozen=True):
    """One version, summed up over all of its builds. The fields are keys of `--json`."""

    version: str
    cuda: list[str]  # The versions of CUDA that it has builds for.
    note: str


class SourceVersions(Struct, frozen=True):
    """The versions that one source has of one product, oldest first."""

    kind: str
    source: str
    versions: list[VersionSummary]


def versions(
    kind: str, *, source: str = "", mirror: str = "", offline: bool = False, reporter: Reporter = SILENT
) -> SourceVersions:
    """List a product's versions for this platform, from `source` or else from its default source."""
    kind = expand_short_name(kind)
    source = source or _choose_default_source(kind)
    access = make_access(find_home(), Options(source=source, mirror=mirror, offline=offline), reporter)
    check_source_supports(load_source(source), kind, current_platform())
    all_builds = load_source(source).list_builds(Query(kind, "", source, current_platform()), access)

    summaries = []
    for version in sort(build.version for build in all_builds):
        builds = [build for build in all_builds if build.version == version]
        cuda_versions = sort(build.cuda for build in builds if build.cuda)
        # The empty string sorts first, so a version has a note only if all of its builds have one.
        note = min(build.remark for build in builds)
        summaries.append(VersionSummary(version, cuda_versions, note))
    return SourceVersions(kind, source, summaries)


def _choose_default_source(kind: str) -> str:
    """Return the source that GPUSETUP_SOURCE names if that has the product, or else the product's own."""
    fallback = default_source_for_kind(kind)
    source = default_source(fallback)
    return source if load_source(source).has_kind(kind) else fallback
