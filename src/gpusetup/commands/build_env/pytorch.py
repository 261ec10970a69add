"""Know what PyTorch's builds of extensions require: a C++ compiler, variables, and GPU architectures."""

import os
import re

from gpusetup.common import versions
from gpusetup.host.python_env import PythonEnv
from gpusetup.products.compat import facts
from gpusetup.products.compat.stack import Stack
from gpusetup.system.files import read_text_or_empty
from gpusetup.system.identity import IS_WINDOWS

# The wheels build extensions as C++20 from this version on, and their metadata asks for gcc 11.
_FIRST_WITH_CPP20 = "2.12"
_COMMON_CAPABILITIES = ("7.5", "8.0", "8.6", "9.0", "10.0", "12.0")  # Code for 8.6 also runs on 8.9.
# Every PyTorch accepts those of these that its CUDA has. Code for them also runs on the GPUs in between.
_ALWAYS_ACCEPTED = ("3.5", "3.7", "5.0", "5.2", "6.0", "6.1", "7.0", "8.9", *_COMMON_CAPABILITIES)


def find_oldest_gcc(torch_version: str) -> int:
    """Return the oldest major version of gcc that this PyTorch's headers and flags accept."""
    return 9 if versions.is_older(torch_version, _FIRST_WITH_CPP20) else 11


def make_variables(cuda: str, hardware: Stack, python_env: PythonEnv | None) -> dict[str, str]:
    """Return the variables for a build with this nvcc, except those that the user has set."""
    values = {
        "TORCH_CUDA_ARCH_LIST": _choose_arch_list(cuda, hardware, _read_accepted_capabilities(python_env)),
        # Many setup scripts look for a GPU, and without this they silently build for the CPU alone.
        "FORCE_CUDA": "1",
    }
    if IS_WINDOWS and os.environ.get("VSCMD_ARG_TGT_ARCH"):
        values["DISTUTILS_USE_SDK"] = "1"  # PyTorch refuses Visual Studio's prompt without it.
    return {name: value for name, value in values.items() if not os.environ.get(name)}


def _read_accepted_capabilities(python_env: PythonEnv | None) -> list[str]:
    """Return the capabilities that an installed PyTorch accepts, or nothing if they cannot be read."""
    for framework in python_env.frameworks if python_env else ():
        if framework.is_torch:
            source = read_text_or_empty(f"{framework.site_dir}/torch/utils/cpp_extension.py")
            if match := re.search(r"supported_arches = \[([^]]*)\]", source):
                return re.findall(r"[0-9]+\.[0-9]\b", match[1])
    return []


def _choose_arch_list(cuda: str, hardware: Stack, accepted: list[str]) -> str:
    """Return the compute capabilities to compile for, in the format of TORCH_CUDA_ARCH_LIST.

    A GPU gets its own if nvcc and PyTorch both have it, or else the nearest older one that is in wide use.
    Without a GPU, the common ones are used. "+PTX" lets the code for the last one run on newer GPUs too.
    """
    # A release that is newer than the table is assumed to be like the table's newest of the same major.
    cuda_in_table = facts.find_fallback_version("cuda-arch", "cuda", cuda) or cuda
    known_to_nvcc = facts.list_capabilities(cuda_in_table) or _COMMON_CAPABILITIES
    supported = versions.sort(arch for arch in known_to_nvcc if arch in (accepted or _ALWAYS_ACCEPTED))
    chosen = []
    for capability in filter(None, (gpu.compute_capability for gpu in hardware.gpus)):
        older = [
            arch for arch in supported if arch in _ALWAYS_ACCEPTED and versions.is_older(arch, capability)
        ]
        chosen += [capability] if capability in supported else older[-1:]
    if not chosen:
        chosen = [arch for arch in _COMMON_CAPABILITIES if arch in supported]
    return ";".join(versions.sort(chosen or supported)) + "+PTX"
