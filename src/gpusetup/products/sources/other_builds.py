"""Suggest builds in place of one that cannot be loaded on this machine."""

from typing import TYPE_CHECKING, cast

from gpusetup.common import versions
from gpusetup.common.errors import GpusetupError
from gpusetup.model.package import Package
from gpusetup.products.sources import AUTO, load_source
from gpusetup.products.sources.base import Query, SourceContext
from gpusetup.products.sources.ranking import Candidate, rank_candidates

if TYPE_CHECKING:
    from gpusetup.products.sources.auto import Auto


def suggest_other_builds(package: Package, query: Query, source_context: SourceContext) -> str:
    """Return a sentence that suggests builds in place of one that cannot load, or "" if none is known."""
    auto = cast("Auto", load_source(AUTO))
    try:
        candidates = rank_candidates(
            auto.list_reachable_indexes(query, source_context), query, source_context
        )
    except GpusetupError:
        return ""
    version = versions.truncate(3, package.version)
    same_version_elsewhere: list[Candidate] = []
    older: list[Candidate] = []
    for candidate in candidates:
        if any(candidate.reasons_to_avoid):
            continue
        if candidate.source.name != package.source and versions.can_be_same(candidate.build.version, version):
            same_version_elsewhere.append(candidate)
        if versions.is_older(candidate.build.version, version):
            older.append(candidate)

    # A build from another source may fail to load too, unless that source states its requirements.
    is_sure_to_load = bool(same_version_elsewhere) and same_version_elsewhere[0].source.states_requirements
    suggestions = []
    if older and not is_sure_to_load:
        suggestions.append(_format_as_plan_keys(older[0]))
    if same_version_elsewhere:
        suggestions.append(_format_as_plan_keys(same_version_elsewhere[0]))
    if not suggestions:
        return ""
    return f"Try {', or '.join(suggestions)}."


def _format_as_plan_keys(candidate: Candidate) -> str:
    return (
        f"`source: {candidate.source.name}` with `version: {versions.truncate(3, candidate.build.version)}`"
    )
