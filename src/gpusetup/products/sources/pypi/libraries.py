"""Resolve libraries from wheels. A library has a project for each major CUDA, such as `nvidia-nccl-cu12`."""

import re
from collections.abc import Iterable
from contextlib import suppress

from gpusetup.archives.download.failures import ForbiddenError
from gpusetup.common import versions
from gpusetup.model.package import Package
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.sources.base import AvailableBuild, Query, SourceContext
from gpusetup.products.sources.pypi.cuda import TOOLKIT_PROJECT
from gpusetup.products.sources.pypi.index import list_wheels
from gpusetup.products.sources.pypi.wheels import Wheel, filter_usable, has_only_dlls, make_unusable_error
from gpusetup.products.sources.selection import choose_build, make_unknown_version_error

_KNOWN_CUDA_MAJORS = (11, 12, 13)


def list_builds(query: Query, source_context: SourceContext) -> list[AvailableBuild]:
    wheels = filter_usable(_list_library_wheels(query, source_context), query.platform)
    return [
        AvailableBuild(
            wheel.release,
            _cuda_major_of(wheel),
            required_symbols=wheel.required_symbols,
            cannot_be_linked=has_only_dlls(query.kind, wheel.release, query.platform),
        )
        for wheel in wheels
    ]


def resolve(query: Query, source_context: SourceContext) -> Package:
    wheels = _list_library_wheels(query, source_context)
    matching = [wheel for wheel in wheels if versions.matches(query.version, wheel.release)]
    if not matching:
        available_versions = [wheel.release for wheel in filter_usable(wheels, query.platform)]
        raise make_unknown_version_error(query, available_versions)

    # If the wheels for the query's CUDA are all unusable, the error should give the reason for those.
    compatible = [wheel for wheel in matching if is_cuda_compatible(_cuda_major_of(wheel), query.cuda)]
    relevant = compatible or matching
    if not filter_usable(relevant, query.platform):
        raise make_unusable_error(relevant, f"{query.kind} {query.version}", query.platform)

    usable = filter_usable(matching, query.platform)
    best = choose_build(query, usable, version_of=lambda wheel: wheel.release, cuda_of=_cuda_major_of)
    return query.make_package(best.release, [best.artifact], cuda=_cuda_major_of(best))


def _list_library_wheels(query: Query, source_context: SourceContext) -> list[Wheel]:
    """Return the wheels of the query's kind, for its CUDA or else for every major version of CUDA.

    A later major than the known ones counts only once `cuda-toolkit` has a release of it. Until then,
    anyone could own the project's name.
    """
    published = KINDS[query.kind].published

    def name_projects(majors: Iterable[int]) -> list[str]:
        return [published.name_wheel(major) for major in sorted(majors) if major >= published.wheel_since]

    # As pip would, ask first for the one project that is needed. The others only explain a failure.
    wanted_majors = set(versions.to_numbers(query.cuda)[:1]) & set(_KNOWN_CUDA_MAJORS)
    for project in name_projects(wanted_majors):
        with suppress(ForbiddenError):
            wheels = list_wheels([project], source_context)[project]
            if any(versions.matches(query.version, wheel.release) for wheel in wheels):
                return wheels

    known = list_wheels([TOOLKIT_PROJECT, *name_projects(_KNOWN_CUDA_MAJORS)], source_context)
    released_majors = {versions.to_numbers(wheel.release)[0] for wheel in known[TOOLKIT_PROJECT]}
    projects = [TOOLKIT_PROJECT, *name_projects({*_KNOWN_CUDA_MAJORS, *released_majors})]
    wheels_by_project = list_wheels(projects, source_context)
    del wheels_by_project[TOOLKIT_PROJECT]
    return [wheel for wheels in wheels_by_project.values() for wheel in wheels]


def _cuda_major_of(wheel: Wheel) -> str:
    return "".join(re.findall("-cu([0-9]+)", wheel.project))
