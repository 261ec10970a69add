"""Describe each kind of component, and look kinds up by name or by receipt.

`kind.py` defines what a description holds. The other modules each describe a product or a family of them.
"""

from collections.abc import Iterable

from gpusetup.common import versions
from gpusetup.common.errors import RefusedError, suggest_closest
from gpusetup.model.package import WINDOWS
from gpusetup.model.plan import Component
from gpusetup.model.receipt import Receipt
from gpusetup.products.kinds.cuda import CUDA, read_toolkit_version
from gpusetup.products.kinds.cuda_compat import CUDA_COMPAT
from gpusetup.products.kinds.cuda_parts import BINUTILS_PART, PART_OF_TOOL, are_only_tools
from gpusetup.products.kinds.custom import CUSTOM
from gpusetup.products.kinds.driver import DRIVER
from gpusetup.products.kinds.gcc import GCC
from gpusetup.products.kinds.kind import Build, Kind
from gpusetup.products.kinds.libraries import LIBRARIES
from gpusetup.products.kinds.library import find_toolkit_dirs
from gpusetup.products.kinds.nsight_compute import NSIGHT_COMPUTE
from gpusetup.products.kinds.nsight_systems import NSIGHT_SYSTEMS
from gpusetup.products.kinds.server_services import CONTAINER_TOOLKIT, DCGM, FABRIC_MANAGER
from gpusetup.products.kinds.windows_limits import MSBUILD_HINT, MSBUILD_NAMES, refuse_kind_on_windows
from gpusetup.system.identity import IS_WINDOWS

KINDS = {
    kind.name: kind
    for kind in (
        DRIVER,
        FABRIC_MANAGER,
        CONTAINER_TOOLKIT,
        DCGM,
        CUDA,
        CUDA_COMPAT,
        *(library.make_kind() for library in LIBRARIES),
        NSIGHT_COMPUTE,
        NSIGHT_SYSTEMS,
        GCC,
        CUSTOM,
    )
}
if IS_WINDOWS:
    from gpusetup.products.kinds.windows import WINDOWS_KINDS

    KINDS |= {kind.name: kind for kind in WINDOWS_KINDS}

KIND_OF_REPORT_SUFFIX = {kind.gui.report_suffixes[0]: kind for kind in KINDS.values() if kind.gui}

# For each short name, its kind and the parts that it selects unless the user lists others.
SHORT_NAMES: dict[str, tuple[str, tuple[str, ...]]] = {
    "ncu": (NSIGHT_COMPUTE.name, ()),
    "nsys": (NSIGHT_SYSTEMS.name, ()),
    "nvcc": (CUDA.name, ("compiler",)),
    **{tool: (CUDA.name, (tool if part == BINUTILS_PART else part,)) for tool, part in PART_OF_TOOL.items()},
}


def suggest_replacement(word: str, known: Iterable[str]) -> str:
    """Return a sentence on what to write in place of a word that is not one of the known ones."""
    if word.lower() in MSBUILD_NAMES:
        return MSBUILD_HINT
    return suggest_closest(word, known)


def expand_short_name(name: str) -> str:
    """Return the kind that a short name such as `ncu` stands for. Any other name is returned unchanged."""
    if name not in SHORT_NAMES:
        return name
    kind_name, _parts = SHORT_NAMES[name]
    return kind_name


def is_named_by(receipt: Receipt, name: str) -> bool:
    """Return whether a kind or a short name means an install. A tool means only a toolkit that has it."""
    package = receipt.package
    if name in PART_OF_TOOL and (PART_OF_TOOL[name] not in package.parts or name in package.missing_parts):
        return False
    if name == "nvcc" and are_only_tools(package.parts):
        return False
    return receipt.kind == expand_short_name(name)


def kind_of(receipt: Receipt) -> Kind:
    """Return the kind of an install.

    A kind that is unknown to this release gets an empty description, so that its install can still be listed,
    verified and removed from its receipt.
    """
    return KINDS.get(receipt.kind) or Kind(name=receipt.kind, title=receipt.kind)


def build_of(receipt: Receipt) -> Build:
    """Return the build that a receipt records."""
    package = receipt.package
    if not receipt.is_in_toolkit:
        return Build(package.version, package.parts, package.platform)
    include_dir, lib_dir = find_toolkit_dirs(receipt.target)
    return Build(package.version, package.parts, package.platform, include_dir, lib_dir, is_in_toolkit=True)


def default_target_name(component: Component, version: str, cuda: str = "") -> str:
    """Return the name of a component's directory under the prefix, for a plan that gives no target.

    `cuda` is the CUDA version that a library was built for.
    """
    if component.kind == CUSTOM.name:
        return component.name
    cuda_suffix = f"-cuda{versions.truncate(1, cuda)}" if cuda else ""
    return f"{component.kind}-{version}{cuda_suffix}"


def toolkit_version_or_empty(directory: str) -> str:
    """Return the version of the toolkit in a directory, or an empty string if there is none."""
    detected = read_toolkit_version(directory)
    return detected.version if detected else ""


def require_toolkit_version(directory: str, *, written_as: str) -> str:
    """Return the version of the toolkit that a plan's `into` names. Raise if the directory holds none.

    `written_as` is the value of `into`, for the error.
    """
    version = toolkit_version_or_empty(directory)
    if not version:
        fix = "Give the directory that holds its bin and include, or the name of a component of this plan."
        raise RefusedError(f"`into` names {written_as}, which is not a CUDA toolkit", fix)
    return version


def check_platform_has_kind(kind: str, platform: str) -> None:
    """Raise if a kind cannot be installed on a platform."""
    if platform == WINDOWS:
        refuse_kind_on_windows(kind)
