"""Check the profilers of a stack, Nsight Compute and Nsight Systems, against its driver and GPUs."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import Finding, Level
from gpusetup.common.versions import is_older, to_numbers
from gpusetup.products.compat import facts, rules
from gpusetup.products.compat.stack import Gpu, Stack, check_each_gpu, describe_gpu

PROFILERS = ("nsight-compute", "nsight-systems")
# No release of Nsight Compute has supported an older GPU, not even the P100, whose capability is 6.0.
_OLDEST_NCU_CAPABILITY = "6.1"
# Nsight Systems' release notes say that Pascal and Volta are not supported from this version.
_FIRST_NSYS_WITHOUT_VOLTA = "2025.4"
_TURING_CAPABILITY = "7.5"


def check_profilers(stack: Stack) -> Iterator[Finding]:
    yield from _check_nsight_compute(stack)
    yield from _check_nsight_systems(stack)
    yield from _check_profiler_age(stack, "nsight-compute", "Nsight Compute", stack.nsight_compute)
    yield from _check_profiler_age(stack, "nsight-systems", "Nsight Systems", stack.nsight_systems)


def replace_profiler(stack: Stack, kind: str, version: str) -> Stack:
    """Return a copy of the stack that has this version of a profiler."""
    return replace(stack, **{kind.replace("-", "_"): version})


def _check_nsight_compute(stack: Stack) -> Iterator[Finding]:
    """Check that the driver and each GPU are new enough for Nsight Compute.

    The table is sorted oldest first, and a row's `compute_capability` is the lowest that it supports.
    """
    version = stack.nsight_compute
    if not version:
        return
    releases = facts.read_rows("nsight-compute")
    matching = facts.find_rows("nsight-compute", "version", versions.truncate(2, version))
    if not matching and is_older(releases[-1]["version"], version):
        matching = [releases[-1]]
        yield rules.make_fallback_note(f"Nsight Compute {version}", releases[-1]["version"])
    if not matching:
        yield rules.make_unknown_note(f"Nsight Compute {version}")
        return
    level: Level = "error" if any(map(facts.is_verified, matching)) else "warning"

    # A release never requires an older driver than the releases before it did.
    minimum_drivers = [row["min_driver"] for row in releases if not is_older(version, row["version"])]
    minimum_driver = max(minimum_drivers, key=to_numbers, default="")
    if stack.driver and is_older(stack.driver, minimum_driver):
        message = f"Nsight Compute {version} needs driver {minimum_driver}, and the driver is {stack.driver}"
        alternatives = [rules.suggest_newer_driver(stack, minimum_driver)]
        if usable_version := _find_newest_ncu_for_driver(stack.driver):
            alternatives.append(f"Use Nsight Compute {usable_version}")
        yield Finding(level, message, rules.join_alternatives(alternatives))

    def check_gpu(gpu: Gpu) -> Finding | None:
        capability = gpu.compute_capability
        if not is_older(capability, matching[0]["compute_capability"]):
            return None
        if is_older(capability, _OLDEST_NCU_CAPABILITY):
            fix = "Use nvprof."
        else:
            supporting = [row for row in releases if not is_older(capability, row["compute_capability"])]
            fix = f"Nsight Compute {supporting[-1]['version']} is the last that does."
        return Finding(level, f"Nsight Compute {version} does not support {describe_gpu(gpu)}", fix)

    yield from check_each_gpu(stack, check_gpu)


def _check_nsight_systems(stack: Stack) -> Iterator[Finding]:
    """Check that each GPU is new enough for Nsight Systems."""
    version = stack.nsight_systems
    if not version or is_older(version, _FIRST_NSYS_WITHOUT_VOLTA):
        return

    def check_gpu(gpu: Gpu) -> Finding | None:
        if not is_older(gpu.compute_capability, _TURING_CAPABILITY):
            return None
        message = f"Nsight Systems {version} does not support {describe_gpu(gpu)}"
        return Finding("error", message, f"Use a release before {_FIRST_NSYS_WITHOUT_VOLTA}.")

    yield from check_each_gpu(stack, check_gpu)


def _find_newest_ncu_for_driver(driver: str) -> str:
    """Return the newest Nsight Compute that came with a CUDA which this driver runs, or empty."""
    for row in reversed(facts.read_rows("nsight-compute")):
        branch = facts.find_driver_rows(row["cuda"])[0]["branch"]
        if not is_older(driver, branch):
            return row["version"]
    return ""


def _check_profiler_age(stack: Stack, table: str, title: str, version: str) -> Iterator[Finding]:
    """Warn of each GPU that is newer than a profiler.

    A profiler is assumed to support the same GPUs as the CUDA that it was released with.
    """
    if not version:
        return
    releases = facts.read_rows(table)
    same_or_newer = [row for row in releases if not is_older(row["version"], versions.truncate(2, version))]
    if not same_or_newer:
        return
    same_or_older = [row for row in releases if not is_older(version, row["version"])]
    nearest_release = same_or_older[-1] if same_or_older else same_or_newer[0]

    def check_gpu(gpu: Gpu) -> Finding | None:
        architecture = facts.find_architecture(gpu.compute_capability)
        if not architecture or not is_older(nearest_release["cuda"], architecture["first_cuda"]):
            return None
        supporting = [row for row in releases if not is_older(row["cuda"], architecture["first_cuda"])]
        fix = f"Use {title} {supporting[0]['version']} or newer." if supporting else "Use the newest."
        message = f"{title} {version} is older than {describe_gpu(gpu)}, and may record nothing"
        return Finding("warning", message, fix)

    yield from check_each_gpu(stack, check_gpu)
