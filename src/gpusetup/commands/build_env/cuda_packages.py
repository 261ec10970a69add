"""Tell from the names and versions of Python packages which CUDA they are for.

This serves a lock file, and an environment that has no framework.
"""

import re
from collections.abc import Iterable

from gpusetup.common import versions

Packages = Iterable[tuple[str, str]]  # names, each with a version

# These packages have the version of the toolkit that they are from.
_TOOLKIT_PACKAGES = r"nvidia_cuda_(runtime|nvcc|nvrtc)(_cu[0-9]{2})?|cuda_toolkit"
# These have its major version.
_BINDINGS = ("cuda_bindings", "cuda_python")
# Many others have it in their name, as cupy-cuda12x and nvidia-cublas-cu12 do.
_MAJOR_IN_NAME = r"_cu(?:da)?([1-9][0-9])x?(?:_|$)"


def list_cuda_versions(packages: Packages) -> list[str]:
    """Return each major version of CUDA that the packages are for, with its minor if that is known."""
    majors = set()
    runtime_versions: set[str] = set()
    other_versions: set[str] = set()
    for written_name, version in packages:
        name = re.sub(r"[-_.]+", "_", written_name).lower()
        if re.fullmatch(_TOOLKIT_PACKAGES, name) and not versions.is_older(version, "11"):
            known = runtime_versions if "runtime" in name else other_versions
            known.add(versions.truncate(2, version))
            majors.add(versions.truncate(1, version))
        elif name in _BINDINGS and version:
            majors.add(versions.truncate(1, version))
        else:
            majors.update(re.findall(_MAJOR_IN_NAME, name))

    def add_minor(major: str) -> str:
        # Of several, the oldest is safe: what it builds runs with the newer ones.
        candidates = [*versions.sort(runtime_versions), *versions.sort(other_versions)]
        return next((version for version in candidates if versions.matches(major, version)), major)

    return [add_minor(major) for major in versions.sort(majors)]
