"""Resolve CUDA from conda-forge.

Before CUDA 12, the channel has one package, with only the runtime libraries. From 12 on, it has several
packages for each component. A component is a unit of NVIDIA's manifest, such as `cuda_nvcc` or `libcublas`,
and each of gpusetup's parts consists of components.

The channel also has later builds of single components. So each component is taken at exactly the version
that its release pins, according to the built-in catalog or else to the channel's metapackages.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.model.package import LINUX, Artifact, Package
from gpusetup.products.kinds.cuda_parts import (
    BINUTILS_PART,
    COMPONENT_OF_BINUTIL,
    OTHER_PART,
    PART_GROUPS,
    PART_OF_COMPONENT,
    PARTS,
    STATIC_PART,
    list_components,
    part_of_component,
)
from gpusetup.products.sources.base import AvailableBuild, Query, SourceContext
from gpusetup.products.sources.conda.index import CondaPackage, list_packages, subdir_for
from gpusetup.products.sources.nvidia import catalog
from gpusetup.products.sources.toolkits import DRIVER_STUB, make_toolkit_package, resolve_newest_release

_METAPACKAGES = (
    "cuda-toolkit",
    "cuda-compiler",
    "cuda-libraries",
    "cuda-libraries-dev",
    "cuda-command-line-tools",
)
_RUNTIME_ONLY_PACKAGE = "cudatoolkit"
_RUNTIME_ONLY_PARTS = ("runtime", "cupti", "nvrtc", "nvtx", "nvjitlink", *PART_GROUPS["math"])
_GDB_PACKAGE = "gdb"

# The packages of those components that do not follow the rule in `_list_package_names`.
# A name that ends in ? is in only some releases. {} is replaced by conda's name for the platform.
_PACKAGES_OF_COMPONENT = {
    "cuda_nvcc": [
        "cuda-nvcc-tools",
        "cuda-nvcc-dev_{}",
        "cuda-nvcc-impl?",
        "cuda-nvvm-tools?",
        "cuda-nvvm-impl?",
        "cuda-nvvm-dev_{}?",
        "cuda-crt-tools?",
        "cuda-crt-dev_{}?",
        "libnvptxcompiler-dev_{}?",
    ],
    "cuda_cudart": ["cuda-cudart_{}", "cuda-cudart-dev_{}", "cuda-cudart-static_{}", "cuda-driver-dev_{}?"],
    "cuda_cccl": ["cuda-cccl_{}"],
    "cuda_crt": ["cuda-crt-dev_{}?", "cuda-nvcc-dev_{}?"],  # Before 12.2, the headers are in the second.
    "cccl": ["cuda-cccl_{}"],
    "cuda_culibos": ["cuda-culibos-static_{}?"],
    "cuda_nvtx": ["cuda-nvtx", "cuda-nvtx-dev?"],
    "libnvvm": [],
    "libnvptxcompiler": [],
    "cuda_thrust": [],
    "cuda_memcheck": [],
}
# This matches the components whose static libraries are in a separate package.
_HAS_STATIC_PACKAGE = (
    "cuda_(nvrtc|cupti)|lib(cublas|cufft|cufile|curand|cusolver|cusparse|npp|nvfatbin|nvjitlink|nvjpeg)"
)
# This matches the dependencies of a metapackage that are not components of CUDA.
_NOT_A_COMPONENT = r"cuda_(compiler|libraries|tools|driver|version)|(?!cuda_|lib).*|lib(gcc|stdcxx).*"

_PackageIndex = dict[tuple[str, str], CondaPackage]  # the best build for each name and version
_ComponentVersions = dict[str, str]  # the version of each component in one release


def list_builds(query: Query, source_context: SourceContext) -> list[AvailableBuild]:
    index = _read_index(query.platform, source_context)
    releases = _find_releases(query.platform, index)
    builds = []
    for release in _list_usable_releases(query, index, releases):
        if (_RUNTIME_ONLY_PACKAGE, release) in index:
            builds.append(AvailableBuild(release, remark="runtime only", lacks_compiler=True))
            continue
        required_symbols: set[str] = set()
        for part in query.choice.parts:
            for package in _find_packages_of_part(part, releases[release], index, query.platform) or []:
                required_symbols.update(package.required_symbols)
        builds.append(AvailableBuild(release, required_symbols=tuple(sorted(required_symbols))))
    return builds


def resolve(query: Query, source_context: SourceContext) -> Package:
    index = _read_index(query.platform, source_context)
    releases = _find_releases(query.platform, index)

    def resolve_release(release: str) -> Package:
        if (_RUNTIME_ONLY_PACKAGE, release) in index:
            packages = [index[_RUNTIME_ONLY_PACKAGE, release]]
            available_parts = set(_RUNTIME_ONLY_PARTS)
        else:
            packages, available_parts = _choose_packages(query, releases[release], index)
        artifacts = [package.artifact for package in packages]
        missing_tools = [
            tool
            for tool in COMPONENT_OF_BINUTIL
            if _find_packages_of_part(tool, releases.get(release, {}), index, query.platform) is None
        ]
        toolkit = make_toolkit_package(query, release, artifacts, available_parts, missing_tools)
        _warn_of_unknown_components(release, releases.get(release, {}), source_context)
        return replace(toolkit, licence=packages[0].licence)

    usable_releases = _list_usable_releases(query, index, releases)
    return resolve_newest_release(query, usable_releases, resolve_release, source_context)


def find_files(
    release: str, names: Sequence[str], platform: str, source_context: SourceContext
) -> dict[str, list[Artifact]]:
    """Return the files of those parts and tools that the channel has for a release, by their names.

    An update, such as 13.0.3, changes only a few components, and the channel may not have it yet. So a part
    may come from an earlier update of the same release.
    """
    index = _read_index(platform, source_context)
    releases = _find_releases(platform, index)
    updates = [
        update
        for update in reversed(versions.sort(releases))
        if versions.matches(versions.truncate(2, release), update) and not versions.is_older(release, update)
    ]
    files = {}
    for name in names:
        for update in updates:
            if name == DRIVER_STUB:
                stub_key = f"cuda-driver-dev_{subdir_for(platform)}", releases[update].get("cuda_cudart", "")
                packages = [index[stub_key]] if stub_key in index else None
            else:
                packages = _find_packages_of_part(name, releases[update], index, platform)
            if packages:
                files[name] = [package.artifact for package in _add_gdb(packages, index)]
                break
    return files


def _warn_of_unknown_components(
    release: str, component_versions: _ComponentVersions, source_context: SourceContext
) -> None:
    unknown = sorted(
        name
        for name in component_versions
        if part_of_component(name) == OTHER_PART and not re.fullmatch(_NOT_A_COMPONENT, name)
    )
    if unknown:
        message = f"CUDA {release} has components that are newer than gpusetup: {', '.join(unknown)}"
        source_context.reporter.warn(
            message, "They are left out. The sources nvidia and pypi can install them."
        )


def _list_package_names(component: str, platform: str) -> list[str]:
    """Return the names of a component's packages. The name of an optional package ends in ?."""
    if component in _PACKAGES_OF_COMPONENT:
        return [name.replace("{}", subdir_for(platform)) for name in _PACKAGES_OF_COMPONENT[component]]
    name = component.replace("_", "-")
    has_headers = component.startswith("lib") or component in ("cuda_cupti", "cuda_nvrtc", "cuda_opencl")
    if has_headers:
        return [name, f"{name}-dev"]
    return [name]


def _static_package_name(component: str) -> str:
    return f"{component.replace('_', '-')}-static"


def _read_index(platform: str, source_context: SourceContext) -> _PackageIndex:
    """Return every package of the channel that may be part of a toolkit."""
    names = {*_METAPACKAGES, _RUNTIME_ONLY_PACKAGE, _GDB_PACKAGE}
    for component in PART_OF_COMPONENT:
        names.update(name.rstrip("?") for name in _list_package_names(component, platform))
        if re.fullmatch(_HAS_STATIC_PACKAGE, component):
            names.add(_static_package_name(component))

    def rank(package: CondaPackage) -> tuple[object, ...]:
        # A cuda-gdb that is built for one version of Python runs only where that Python is installed.
        is_free_of_python = not package.find_dependency("python")
        return is_free_of_python, package.build_number, package.artifact.name.endswith(".conda")

    # The best build comes last, and so replaces the others in the dictionary.
    packages = sorted(list_packages(names, platform, source_context), key=rank)
    return {(package.name, package.version): package for package in packages}


def _find_releases(platform: str, index: _PackageIndex) -> dict[str, _ComponentVersions]:
    """Return the versions of the components in each release from CUDA 12 on."""
    releases: dict[str, _ComponentVersions] = {}
    metapackages = [package for package in index.values() if package.name in _METAPACKAGES]
    for metapackage in metapackages:
        for dependency in metapackage.dependencies:
            if dependency.pinned_version:
                component_versions = releases.setdefault(metapackage.version, {})
                component_versions[_component_of_package(dependency.name)] = dependency.pinned_version
    # The catalog is made from NVIDIA's manifests, so it overrides the metapackages.
    for file in catalog.list_files("cuda", LINUX):
        if file.component and file.platform == platform and versions.to_numbers(file.release) >= (12,):
            releases.setdefault(file.release, {})[file.component] = file.version
    # A release without a separate cuda_crt has those headers at the version of its nvcc.
    for component_versions in releases.values():
        if "cuda_nvcc" in component_versions:
            component_versions.setdefault("cuda_crt", component_versions["cuda_nvcc"])
    return releases


def _component_of_package(package_name: str) -> str:
    """Return the component that a package belongs to: cuda_cudart for cuda-cudart-dev_linux-64."""
    name, _, _platform = package_name.partition("_")
    component = name.replace("-", "_")
    if component in PART_OF_COMPONENT:
        return component
    return re.sub("_(dev|static)$", "", component)


def _list_usable_releases(
    query: Query, index: _PackageIndex, releases: dict[str, _ComponentVersions]
) -> list[str]:
    """Return the releases whose compiler and runtime are in the channel, and the runtime-only releases."""
    usable = []
    for release, component_versions in releases.items():
        if "cuda_nvcc" not in component_versions or "cuda_cudart" not in component_versions:
            continue
        compiler = _find_packages_of_part("compiler", component_versions, index, query.platform)
        runtime = _find_packages_of_part("runtime", component_versions, index, query.platform)
        if compiler is not None and runtime is not None:
            usable.append(release)
    usable += [version for name, version in index if name == _RUNTIME_ONLY_PACKAGE]
    return versions.sort(usable)


def _choose_packages(
    query: Query, component_versions: _ComponentVersions, index: _PackageIndex
) -> tuple[list[CondaPackage], set[str]]:
    """Return a release's packages for the chosen parts, and the parts that the channel has in full."""
    packages: list[CondaPackage] = []
    available_parts = set()
    static_index_keys = []
    for part in query.choice.parts:
        part_packages = _find_packages_of_part(part, component_versions, index, query.platform)
        if not part_packages:
            continue
        packages += part_packages
        available_parts.add(part)
        for component in PARTS[part].components:
            if component in component_versions and re.fullmatch(_HAS_STATIC_PACKAGE, component):
                static_index_keys.append((_static_package_name(component), component_versions[component]))

    if STATIC_PART in query.choice.parts and all(key in index for key in static_index_keys):
        packages += [index[key] for key in static_index_keys]
        available_parts.add(STATIC_PART)

    return _add_gdb(packages, index), available_parts


def _add_gdb(packages: list[CondaPackage], index: _PackageIndex) -> list[CondaPackage]:
    gdb_packages = [_find_gdb_for(package, index) for package in packages]
    return [*packages, *filter(None, gdb_packages)]


def _find_gdb_for(package: CondaPackage, index: _PackageIndex) -> CondaPackage | None:
    """Return the gdb that a cuda-gdb with Python is based on, since that has its Python modules."""
    gdb = package.find_dependency(_GDB_PACKAGE)
    if not gdb or not package.find_dependency("python"):
        return None
    return index.get((_GDB_PACKAGE, gdb.lowest_version))


def _find_packages_of_part(
    part: str, component_versions: _ComponentVersions, index: _PackageIndex, platform: str
) -> list[CondaPackage] | None:
    """Return the packages of a part or tool: None if some are missing, and [] if the release has none."""
    packages: list[CondaPackage] = []
    if part == BINUTILS_PART:  # One missing tool does not withhold the others.
        for tool in COMPONENT_OF_BINUTIL:
            packages += _find_packages_of_part(tool, component_versions, index, platform) or []
        return packages
    for component in list_components(part):
        if component not in component_versions:
            continue
        component_packages = []
        missing_optional_names = set()
        for name in _list_package_names(component, platform):
            package = index.get((name.rstrip("?"), component_versions[component]))
            if package:
                component_packages.append(package)
            elif name.endswith("?"):
                missing_optional_names.add(name.rstrip("?"))
            else:
                return None
        # An optional package is required after all if another package of the component depends on it.
        for package in component_packages:
            if any(dependency.name in missing_optional_names for dependency in package.dependencies):
                return None
        packages += component_packages
    return packages
