"""Resolve CUDA from wheels.

The wheel `cuda-toolkit` contains no files. Its extras pin the wheels of one release's components. A
component is a unit of NVIDIA's manifest, such as `cuda_nvcc`, and each of gpusetup's parts consists of some.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from email.parser import BytesHeaderParser
from functools import partial
from zipfile import BadZipFile, ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpusetup.archives.download.obtain import fetch_all
from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common import versions
from gpusetup.common.errors import RefusedError
from gpusetup.common.reporter import SILENT, report_findings
from gpusetup.model.package import LINUX, Artifact, Package
from gpusetup.products.kinds.cuda_parts import (
    COMPONENT_OF_BINUTIL,
    PART_OF_COMPONENT,
    describe_unknown_components,
    list_components,
    part_of_component,
    short_component_name,
)
from gpusetup.products.sources.base import AvailableBuild, Query, SourceContext
from gpusetup.products.sources.pypi.index import find_urls, list_wheels
from gpusetup.products.sources.pypi.wheels import (
    Wheel,
    filter_usable,
    make_unusable_error,
    marker_environment,
)
from gpusetup.products.sources.toolkits import make_toolkit_package, require_parts, resolve_newest_release

TOOLKIT_PROJECT = "cuda-toolkit"
_FIRST_RELEASE_WITH_NVCC = "13"
# Earlier wheels lack TreeLauncherSubreaper, through which compute-sanitizer starts every program.
_FIRST_RELEASE_WITH_SANITIZER = "13.4.2"
_COMPONENT_OF_SHORT_NAME = {
    **{short_component_name(component): component for component in PART_OF_COMPONENT},
    "runtime": "cuda_cudart",
}
# The wheel of this component has only headers, so it is not enough for its part to be available.
_HEADERS_ONLY_COMPONENT = "cuda_cuxxfilt"
_MAX_METADATA_BYTES = 1 << 20


def _list_toolkit_wheels(source_context: SourceContext) -> list[Wheel]:
    """Return the wheels of `cuda-toolkit`, the oldest first."""
    return list_wheels([TOOLKIT_PROJECT], source_context)[TOOLKIT_PROJECT]


def list_builds(query: Query, source_context: SourceContext) -> list[AvailableBuild]:
    wheels = filter_usable(_list_toolkit_wheels(source_context), query.platform)
    builds = []
    for release in versions.sort(_cuda_release_of(wheel) for wheel in wheels):
        if _has_nvcc(release):
            builds.append(AvailableBuild(release))
        else:
            builds.append(AvailableBuild(release, remark="no nvcc", lacks_compiler=True))
    return builds


def resolve(query: Query, source_context: SourceContext) -> Package:
    releases = [_cuda_release_of(wheel) for wheel in _list_toolkit_wheels(source_context)]
    return resolve_newest_release(
        query, releases, partial(_resolve_release, query, source_context), source_context
    )


def _resolve_release(query: Query, source_context: SourceContext, release: str) -> Package:
    requirements = _read_release(release, query.platform, source_context)
    part_by_project = {project: _part_of_project(project, release) for project in requirements}
    components = [_component_of_project(project) for project in requirements]
    usable_components = set(components) - {_HEADERS_ONLY_COMPONENT}
    available_parts = {
        part
        for project, part in part_by_project.items()
        if _component_of_project(project) in usable_components
    }
    if "sanitizer" in available_parts and _has_broken_sanitizer(release, query.platform):
        if "sanitizer" in query.choice.required:
            message = f"the wheels of CUDA {release} have no compute-sanitizer that can start a program"
            fix = f"Use the source conda-forge or nvidia, or CUDA {_FIRST_RELEASE_WITH_SANITIZER} or newer."
            raise RefusedError(message, fix)
        available_parts.remove("sanitizer")
    # A release without a required part is refused here, before the index is asked for each component.
    require_parts(query, release, available_parts)

    chosen_parts = available_parts & set(query.choice.parts)
    chosen_projects = [project for project, part in part_by_project.items() if part in chosen_parts]
    artifacts = []
    for project, wheels in list_wheels(chosen_projects, source_context).items():
        wheel = _choose_wheel(requirements[project], wheels, release, query.platform)
        artifacts.append(wheel.artifact)
    missing_tools = [
        tool for tool, component in COMPONENT_OF_BINUTIL.items() if component not in usable_components
    ]
    package = make_toolkit_package(query, release, artifacts, available_parts, missing_tools)
    report_findings(describe_unknown_components(components, release, package.parts), source_context.reporter)
    return package


def find_files(
    release: str, names: Sequence[str], platform: str, source_context: SourceContext
) -> dict[str, list[Artifact]]:
    """Return the wheels of those parts and tools that a release has in full, by their names."""
    files: dict[str, list[Artifact]] = {}
    for name in names:
        if name == "sanitizer" and _has_broken_sanitizer(release, platform):
            continue
        components = set(list_components(name)) - {_HEADERS_ONLY_COMPONENT}
        with suppress(RefusedError):
            requirements = _read_release(release, platform, source_context)
            projects = [project for project in requirements if _component_of_project(project) in components]
            if projects:
                files[name] = [
                    _choose_wheel(requirements[project], wheels, release, platform).artifact
                    for project, wheels in list_wheels(projects, source_context).items()
                ]
    return files


def _read_release(release: str, platform: str, source_context: SourceContext) -> dict[str, Requirement]:
    """Return what a release pins, by project. Raise RefusedError if the index lacks the release."""
    toolkit_wheels = [
        wheel for wheel in _list_toolkit_wheels(source_context) if _cuda_release_of(wheel) == release
    ]
    usable_wheels = filter_usable(toolkit_wheels, platform)
    if not usable_wheels:
        raise make_unusable_error(toolkit_wheels, f"CUDA {release}", platform)
    return source_context.call_once(
        f"{TOOLKIT_PROJECT} {release} {platform}",
        lambda: _read_requirements(usable_wheels[-1], platform, source_context),
    )


def _cuda_release_of(wheel: Wheel) -> str:
    # The versions of some `cuda-toolkit` wheels have a fourth field, which NVIDIA uses nowhere else.
    return versions.truncate(3, wheel.release)


def _has_nvcc(release: str) -> bool:
    return not versions.is_older(release, _FIRST_RELEASE_WITH_NVCC)


def _has_broken_sanitizer(release: str, platform: str) -> bool:
    return platform in LINUX and versions.is_older(release, _FIRST_RELEASE_WITH_SANITIZER)


def _component_of_project(project: str) -> str:
    """Return the component in a project of the index: cuda_nvcc for nvidia-cuda-nvcc-cu12."""
    name = re.sub("^nvidia-(cuda-)?|-cu[0-9]+$", "", project)
    return _COMPONENT_OF_SHORT_NAME.get(name, name)


def _part_of_project(project: str, release: str) -> str:
    part = part_of_component(_component_of_project(project))
    if part == "compiler" and not _has_nvcc(release):
        # The compiler's wheel is still needed, for the headers that cuda_runtime.h includes.
        return "runtime"
    return part


def _read_requirements(
    toolkit_wheel: Wheel, platform: str, source_context: SourceContext
) -> dict[str, Requirement]:
    """Download a `cuda-toolkit` wheel, and return what its extras require on a platform, by project."""
    artifact = toolkit_wheel.artifact
    remote = RemoteFile(artifact, find_urls=partial(find_urls, artifact, source_context.mirror))
    (download,) = fetch_all([remote], source_context.cache, SILENT)
    try:
        with ZipFile(download.path) as archive:
            # `min` raises ValueError if there is no such file.
            metadata_path = min(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
            metadata = BytesHeaderParser().parsebytes(archive.open(metadata_path).read(_MAX_METADATA_BYTES))
        extras = ["", *metadata.get_all("Provides-Extra", ())]
        environments = [marker_environment(platform) | {"extra": extra} for extra in extras]
        requirements: dict[str, Requirement] = {}
        for text in metadata.get_all("Requires-Dist", ()):
            requirement = Requirement(text)
            marker = requirement.marker
            if not marker or any(marker.evaluate(environment) for environment in environments):
                requirements[canonicalize_name(requirement.name)] = requirement
    except (BadZipFile, ValueError):
        message = f"{toolkit_wheel.name} has no readable list of components"
        raise RefusedError(message, "Choose another version or source.") from None
    return requirements


def _choose_wheel(requirement: Requirement, wheels: list[Wheel], release: str, platform: str) -> Wheel:
    """Return the last wheel of the oldest version that a requirement allows.

    A range begins at the version that belongs to this CUDA release. Later versions belong to later releases.
    """
    allowed = [wheel for wheel in wheels if wheel.version in requirement.specifier]
    usable = filter_usable(allowed, platform)
    if not usable:
        cause = make_unusable_error(allowed, f"{requirement.name}{requirement.specifier}", platform)
        raise RefusedError(f"the wheels of CUDA {release} are incomplete: {cause.message}", cause.hint)
    oldest_release = usable[0].release
    wheels_of_oldest = [wheel for wheel in usable if wheel.release == oldest_release]
    return wheels_of_oldest[-1]
