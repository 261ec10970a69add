"""Read the version of CUDA that something was built for, and compare it with a toolkit's."""

import re

from gpusetup.common import versions


def is_cuda_compatible(built_for: str, cuda: str) -> bool:
    """Return whether a library that was built for one CUDA version works with a toolkit of another.

    From CUDA 11 on, only the major versions must be equal. If either version is unknown, return True.
    """
    if not built_for or not cuda:
        return True
    field_count = 1 if versions.to_numbers(cuda) >= (11,) else 2
    return versions.can_be_same(
        versions.truncate(field_count, built_for), versions.truncate(field_count, cuda)
    )


def cuda_version_from_number(number: int) -> str:
    """Return the version that CUDA's headers and functions encode as a number: 12.9 for 12090."""
    return f"{number // 1000}.{number % 1000 // 10}"


def parse_cuda_in_file_name(file_name: str) -> str:
    """Return the CUDA version in the name of one of NVIDIA's downloads, or an empty string if it has none."""
    # A digit after the dot is the minor version only if it stands alone, unlike that of cuda12.7z.
    after_cuda = r"[-+_.]cu(?:da)?-?([0-9]{1,2}(?:\.[0-9](?![0-9A-Za-z]))?)(?![0-9])"
    in_old_cudnn_name = r"^cudnn-([0-9]+\.[0-9])-(?:linux|windows)"
    match = re.search(f"{after_cuda}|{in_old_cudnn_name}", file_name)
    if not match:
        return ""
    return match[1] or match[2]
