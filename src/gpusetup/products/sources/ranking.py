"""Rank builds by how well they would work on the machine, for `version: latest` and `source: auto`."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import Finding, errors_in
from gpusetup.model.package import Package
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.sources.base import AvailableBuild, Query, Source, SourceContext
from gpusetup.products.sources.selection import resolve_first_available


class Candidate(Struct, frozen=True):
    """A build that matches a query, and what is wrong with it on this machine."""

    source: Source
    build: AvailableBuild
    findings: list[Finding]  # the errors and warnings from `Query.check_build`
    lacks_chosen_compiler: bool  # The query's parts include the compiler, and the build has none.

    @property
    def reasons_to_avoid(self) -> tuple[bool, bool]:
        """Whether it has errors, and whether it lacks the compiler. With either, even an older build wins.

        The worse reason comes first, so of two such tuples the smaller belongs to the better build.
        """
        return bool(errors_in(self.findings)), self.lacks_chosen_compiler

    @property
    def reasons_to_change_source(self) -> tuple[bool, ...]:
        """The `reasons_to_avoid`, and whether it cannot be linked, which does not make an older build win."""
        return *self.reasons_to_avoid, self.build.cannot_be_linked


def resolve_latest(source: Source, query: Query, source_context: SourceContext) -> Package:
    """Return the newest package of one source that works on the machine, or else the best ranked."""
    candidates = rank_candidates([source], query, source_context)
    if not candidates:
        # The source raises the error that explains why it has no such build.
        return source.resolve(query, source_context)
    return resolve_best_candidate(candidates, query, source_context)


def rank_candidates(
    sources: Sequence[Source], query: Query, source_context: SourceContext
) -> list[Candidate]:
    """Return the builds that match a query, the best first.

    These decide, in this order: no errors, a compiler if one was chosen, the fewest findings, the newest
    version, the newest major CUDA, and the earliest place in `sources`.
    """
    candidates = []
    for source in sources:
        builds = source.list_builds(replace(query, source=source.name), source_context)
        # A source may list a build once for each of its files.
        for build in dict.fromkeys(builds):
            if _matches_query(build, query):
                lacks_chosen_compiler = build.lacks_compiler and "compiler" in query.choice.parts
                candidates.append(Candidate(source, build, query.check_build(build), lacks_chosen_compiler))

    def rank(candidate: Candidate) -> tuple[object, ...]:
        merits = [not reason for reason in candidate.reasons_to_avoid]
        version = versions.to_numbers(candidate.build.version)
        release = version[:3]  # Each source numbers the fourth field in its own way.
        cuda_major = versions.to_numbers(candidate.build.cuda)[:1]
        source_position = sources.index(candidate.source)
        return merits, -len(candidate.findings), release, cuda_major, -source_position, version

    return sorted(candidates, key=rank, reverse=True)


def _matches_query(build: AvailableBuild, query: Query) -> bool:
    if not versions.matches(query.version, build.version) or not is_cuda_compatible(build.cuda, query.cuda):
        return False
    if build.requires_exact_version and build.version != query.version:
        return False
    return not (build.lacks_compiler and "compiler" in query.choice.required)


def resolve_best_candidate(
    candidates: Sequence[Candidate],
    query: Query,
    source_context: SourceContext,
    resolve_release: Callable[[Source, Query], Package] | None = None,
) -> Package:
    """Return the package of the first candidate whose source has all its files. There must be a candidate.

    `resolve_release` is called in place of the source's own method, if it is given.
    """

    def resolve(candidate: Candidate) -> Package:
        source = candidate.source
        build = candidate.build
        exact_query = replace(query, source=source.name, version=build.version, cuda=query.cuda or build.cuda)
        if resolve_release:
            package = resolve_release(source, exact_query)
        else:
            package = source.resolve(exact_query, source_context)
        _report_missing_hardware(candidates, query, source_context)
        _report_why_not_newest(candidate, candidates, query, source_context)
        return package

    return resolve_first_available(candidates, resolve, source_context)


def _report_missing_hardware(
    candidates: Sequence[Candidate], query: Query, source_context: SourceContext
) -> None:
    """Say that there is no GPU or driver, if one could have led to another choice."""
    if KINDS[query.kind].is_library:
        choices = {versions.truncate(1, candidate.build.cuda) for candidate in candidates}
    else:
        choices = {versions.truncate(2, candidate.build.version) for candidate in candidates}
    if len(choices) > 1 and (missing := query.describe_missing_hardware()):
        message = f"no NVIDIA {missing} was found here, so the newest build was chosen"
        fix = "For another machine, name a version, or give --gpu NAME and --driver VERSION."
        source_context.reporter.finding(Finding("note", message, fix))


def _report_why_not_newest(
    chosen: Candidate, candidates: Sequence[Candidate], query: Query, source_context: SourceContext
) -> None:
    newest = max(candidates, key=lambda candidate: versions.to_numbers(candidate.build.version)[:3])
    chosen_version = chosen.build.version
    newest_version = newest.build.version
    if not versions.is_older(versions.truncate(3, chosen_version), versions.truncate(3, newest_version)):
        return
    worst_findings = errors_in(newest.findings) or newest.findings
    if worst_findings and not errors_in(chosen.findings):
        reason = worst_findings[0].message
        message = f"{query.kind} {chosen_version} was chosen over {newest_version}: {reason}"
        source_context.reporter.finding(Finding("note", message))
