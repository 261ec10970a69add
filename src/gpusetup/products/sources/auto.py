"""The source `auto`, which takes the best build from the package indexes, or else from NVIDIA's site.

The indexes are pypi and conda-forge, and `ranking.rank_candidates` defines the best build. In a tie, a
library comes from pypi, and anything else, such as CUDA, from conda-forge. That rule and its reasons are in
the `is_preferred_for` methods of `pypi/source.py` and `conda/source.py`. A toolkit then gets the parts that
it lacks from the other index; see `combined_toolkit.py`.

If a site has put its own server in the place of one index, `site_indexes.py` leaves the public one out.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gpusetup.archives.download.cache import find_on_disk
from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common.errors import DownloadError, Finding, GpusetupError, RefusedError, UsageError
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import Package
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.sources.base import (
    AvailableBuild,
    IndexSource,
    Query,
    Source,
    SourceContext,
    has_chosen_parts,
)
from gpusetup.products.sources.combined_toolkit import resolve_combined
from gpusetup.products.sources.conda import source as conda
from gpusetup.products.sources.nvidia import source as nvidia
from gpusetup.products.sources.nvidia.manifests import probe_file, probe_site
from gpusetup.products.sources.pypi import source as pypi
from gpusetup.products.sources.ranking import rank_candidates, resolve_best_candidate
from gpusetup.products.sources.selection import make_unknown_version_error
from gpusetup.products.sources.site_indexes import keep_to_sites_index


class Auto(Source):
    """A source that delegates to others. A package records the source that was chosen, and never `auto`."""

    name = "auto"
    ranks_builds = True

    def __init__(self, indexes: Sequence[IndexSource], site: Source) -> None:
        self.indexes = indexes
        self.site = site
        self.sources_by_name: dict[str, Source] = {source.name: source for source in (*indexes, site)}

    def has_kind(self, kind: str) -> bool:
        return any(source.has_kind(kind) for source in self.sources_by_name.values())

    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        sources: Sequence[Source] = self.list_reachable_indexes(query, source_context) or (self.site,)
        return [build for source in sources for build in source.list_builds(query, source_context)]

    def list_reachable_indexes(self, query: Query, source_context: SourceContext) -> list[IndexSource]:
        """Return the indexes that may be asked for the query's kind and can be read, the preferred one first.

        Raise DownloadError if some may be asked, and none of those can be read.
        """
        reachable: list[IndexSource] = []
        failures: list[Finding] = []
        for index in self._list_allowed_indexes(query, source_context):
            try:
                # `source_context` keeps the pages, so they are read only once.
                index.list_builds(query, source_context)
            except (DownloadError, UsageError) as error:  # An invalid setting of pip's is a UsageError.
                if index.name in query.required_sources:
                    raise
                failures += error.findings
            else:
                reachable.append(index)
        if failures and not reachable:
            raise DownloadError(failures)
        for failure in failures:
            source_context.reporter.warn(
                failure.message, f"The choice is made from {reachable[0].name} alone."
            )
        return reachable

    def _list_indexes_with_kind(self, query: Query) -> list[IndexSource]:
        if KINDS[query.kind].published.wheels_lack_headers:  # `resolve` takes those last.
            return []
        indexes = sorted(self.indexes, key=lambda index: not index.is_preferred_for(query.kind))
        return [
            index
            for index in indexes
            if index.has_kind(query.kind) and index.supports_platform(query.platform)
        ]

    def _list_allowed_indexes(self, query: Query, source_context: SourceContext) -> list[IndexSource]:
        return keep_to_sites_index(self._list_indexes_with_kind(query), query, source_context)

    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        try:
            return self._resolve_best(query, source_context)
        except RefusedError as error:
            if package := self._resolve_without_headers(query, source_context):
                return package
            allowed = self._list_allowed_indexes(query, source_context)
            left_out = [index.name for index in self._list_indexes_with_kind(query) if index not in allowed]
            if not left_out:
                raise
            fix = f"Your site has its own index, so the public {left_out[0]} is asked only with --source."
            raise RefusedError(error.message, f"{error.hint} {fix}".strip()) from None

    def _resolve_without_headers(self, query: Query, source_context: SourceContext) -> Package | None:
        """Return a library from wheels that have no headers, if there are any. They are the last choice."""
        if not KINDS[query.kind].published.wheels_lack_headers:
            return None
        indexes = [index for index in self.indexes if index.has_kind(query.kind)]
        with suppress(GpusetupError):
            if candidates := rank_candidates(indexes, query, source_context):
                return resolve_best_candidate(candidates, query, source_context)
        return None

    def _resolve_best(self, query: Query, source_context: SourceContext) -> Package:
        indexes = self.list_reachable_indexes(query, source_context)
        candidates = rank_candidates(indexes, query, source_context)
        if not candidates:
            if self.site.has_kind(query.kind):
                return self._resolve_from_site(query, indexes, source_context)
            # The index raises the error that explains why it has no such build.
            return indexes[0].resolve(replace(query, source=indexes[0].name), source_context)

        best = candidates[0]
        reasons = best.reasons_to_change_source
        if any(reasons):
            # The built-in catalog shows whether a request to NVIDIA's site is worth making.
            site_candidates = rank_candidates([self.site], query, source_context.offline_copy())
            if site_candidates and site_candidates[0].reasons_to_change_source < reasons:
                try:
                    return self._resolve_from_site(query, indexes, source_context)
                except RefusedError as error:
                    fix = f"Using {best.source.name} instead. To require that build, use `source: nvidia`."
                    source_context.reporter.warn(
                        f"a more suitable build is not available: {error.message}", fix
                    )
        try:
            resolve_release = partial(_resolve_release, indexes, source_context)
            return resolve_best_candidate(candidates, query, source_context, resolve_release)
        except RefusedError:
            # No index has a complete build. If the site has none either, the index's error is raised.
            if self.site.has_kind(query.kind):
                with suppress(RefusedError):
                    return self._resolve_from_site(query, indexes, source_context)
            raise

    def _resolve_from_site(
        self, query: Query, indexes: list[IndexSource], source_context: SourceContext
    ) -> Package:
        """Return a package from NVIDIA's site. Raise RefusedError if it has none, or cannot serve it."""
        site_error = probe_site(source_context)
        if site_error:
            # The built-in catalog and the cache may be enough.
            source_context = source_context.offline_copy()
        candidates = rank_candidates([self.site], query, source_context)
        if not candidates:
            raise self._make_not_found_error(query, indexes, source_context)
        package = resolve_best_candidate(candidates, query, source_context)

        uncached = [
            artifact for artifact in package.artifacts if not find_on_disk(source_context.cache, artifact)
        ]
        if not uncached:
            return package
        reason = site_error or probe_file(uncached[0], source_context)
        if not reason:
            return package
        fix = "Set https_proxy, use --mirror URL, or name the file under `downloads`."
        if indexes:
            fix = f"`gpusetup versions {query.kind} --source auto` lists the other versions. {fix}"
        raise RefusedError(f"only NVIDIA's site has {query.kind} {package.version}, and {reason}", fix)

    def _make_not_found_error(
        self, query: Query, indexes: list[IndexSource], source_context: SourceContext
    ) -> RefusedError:
        """Return an error that gives each index's reason for having no such build, such as a yanked wheel."""
        available_versions = []
        for source in (*indexes, self.site):
            builds = source.list_builds(query, source_context)
            available_versions += [
                build.version for build in builds if is_cuda_compatible(build.cuda, query.cuda)
            ]
        unknown_version = make_unknown_version_error(query, available_versions)
        lines = [unknown_version.message]
        for index in indexes:
            try:
                index.resolve(replace(query, source=index.name), source_context)
            except RefusedError as error:
                lines.append(error.message)
        return RefusedError("\n  ".join(lines), unknown_version.hint)

    def list_remotes(self, goal: ToInstall) -> list[RemoteFile]:
        index_by_name = {index.name: index for index in self.indexes}
        if goal.package.source not in index_by_name:
            return self.site.list_remotes(goal)
        artifacts = goal.package.artifacts
        return [index_by_name[artifact.index].make_remote(artifact, goal.mirror) for artifact in artifacts]

    def can_keep_version(self, earlier: Package, query: Query) -> bool:
        if earlier.source not in self.sources_by_name:
            return False
        return super().can_keep_version(earlier, replace(query, source=earlier.source))

    def resolve_from_install(
        self, installed: Package, query: Query, source_context: SourceContext
    ) -> Package:
        if has_chosen_parts(installed, query):
            return installed
        source_query = replace(query, source=installed.source)
        try:
            if installed.source == self.site.name:
                return self.site.resolve_from_install(installed, source_query, source_context)
            with_sources = replace(query, required_sources=installed.sources)
            indexes = self.list_reachable_indexes(with_sources, source_context)
            if len(installed.sources) > 1:  # It keeps both, even if the site has since named one of its own.
                indexes = list(self.indexes)
            source = self.sources_by_name[installed.source]
            exact_query = replace(source_query, version=installed.version)
            return _resolve_release(indexes, source_context, source, exact_query)
        except RefusedError:
            # Another source may have the parts that were added to the plan.
            return super().resolve_from_install(installed, query, source_context)


def _resolve_release(
    indexes: Sequence[IndexSource], source_context: SourceContext, source: Source, query: Query
) -> Package:
    """Return a source's package of an exact version. A toolkit is completed from another of `indexes`."""
    others = [index for index in indexes if index is not source]
    if query.kind == TOOLKIT and isinstance(source, IndexSource) and others:
        return resolve_combined(source, others[0], query, source_context)
    return source.resolve(query, source_context)


SOURCE = Auto([conda.SOURCE, pypi.SOURCE], site=nvidia.SOURCE)
