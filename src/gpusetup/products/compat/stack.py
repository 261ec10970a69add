"""Describe a stack: the GPUs, driver, CUDA, libraries and framework that have to work together."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from gpusetup.common.errors import Finding, Level
from gpusetup.model.package import WINDOWS


class Gpu(Struct, frozen=True):
    name: str
    compute_capability: str = ""  # empty if unknown
    last_branch: str = ""  # the last driver branch that supports it; empty while new drivers still do


class Stack(Struct, frozen=True, kw_only=True):
    """The versions that are checked together, and the facts about the machine that the checks use.

    An empty version means that the product is absent or that its version is unknown.
    """

    framework: str = ""  # as the user wrote it, such as "tensorflow 2.1"
    python: str = ""
    cuda: str = ""
    cuda_compat: str = ""
    cudnn: str = ""
    nsight_compute: str = ""
    nsight_systems: str = ""
    is_runtime_only: bool = False  # CUDA is already installed, and nothing is compiled with it
    gcc: str = ""  # given only where nvcc will be used
    glibc: str = ""  # given only where gcc reads the system's headers
    driver: str = ""
    windows_driver: bool = False  # true on Windows, and under WSL2
    in_container: bool = False
    nvswitch: bool = False  # the GPUs are connected through NVSwitches, which require Fabric Manager
    nvlink5: bool = False  # those switches are of NVLink 5 or later, as on a B200, and need more packages
    jetson: bool = False  # one of NVIDIA's embedded boards, whose driver is a part of the system
    needs_no_gpu: bool = False  # what is installed will only read reports
    gpus: tuple[Gpu, ...] = ()
    platform: str = "linux-x86_64"

    @property
    def system(self) -> str:
        """The operating system as the frameworks' tables name it: linux or windows."""
        return self.platform.partition("-")[0]

    @property
    def minor_mismatch_level(self) -> Level:
        """The level of a finding that minor versions differ. Most machines run well that way."""
        return "note" if self.is_runtime_only else "warning"


def make_empty_stack(platform: str) -> Stack:
    """Return the stack of a machine of which only the platform is known."""
    return Stack(platform=platform, windows_driver=platform == WINDOWS)


def check_each_gpu(stack: Stack, check_gpu: Callable[[Gpu], Finding | None]) -> Iterator[Finding]:
    """Run a check once for each model of GPU whose compute capability is known.

    An error becomes a warning unless every GPU has one, because the other GPUs can still be used.
    """
    results = [check_gpu(gpu) for gpu in dict.fromkeys(stack.gpus) if gpu.compute_capability]
    all_fail = all(finding and finding.level == "error" for finding in results)
    for finding in results:
        if not finding:
            continue
        if finding.level == "error" and not all_fail:
            yield Finding("warning", finding.message, finding.fix)
        else:
            yield finding


def describe_gpu(gpu: Gpu) -> str:
    return f"{gpu.name} (compute capability {gpu.compute_capability})"
