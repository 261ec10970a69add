"""Check the driver, CUDA, cuda-compat and cuDNN of a stack against its GPUs and against one another.

A stack is a set of versions and GPUs; see stack.py. Each product has a check of its own, so that a caller can
run only those that concern it.

cuda-compat is NVIDIA's forward-compatibility package: newer driver libraries that run on an older kernel
module.
"""

from collections.abc import Iterator

from gpusetup.common import versions
from gpusetup.common.errors import Finding, Level, errors_in
from gpusetup.common.versions import is_older, to_numbers
from gpusetup.model.plan import LATEST
from gpusetup.products.compat import compilers, facts
from gpusetup.products.compat.gpus import is_dropped_by, is_for_data_centres
from gpusetup.products.compat.stack import Gpu, Stack, check_each_gpu, describe_gpu
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible

# Only Tegra's GPUs have these, and code for them runs on no other GPU.
_TEGRA_CAPABILITIES = ("3.2", "5.3", "6.2", "7.2", "8.7")


def check_driver(stack: Stack) -> Iterator[Finding]:
    """Check that the driver is neither too new nor too old for each GPU."""
    if not stack.driver:
        return

    def check_gpu(gpu: Gpu) -> Finding | None:
        if is_dropped_by(gpu, stack.driver):
            message = f"driver {stack.driver} does not support {describe_gpu(gpu)}"
            return Finding("error", message, f"Its last driver branch is {gpu.last_branch}.")
        first_branch = facts.find_first_branch(gpu.compute_capability)
        if is_older(stack.driver, first_branch):
            message = f"driver {stack.driver} is older than {describe_gpu(gpu)}"
            return Finding("error", message, f"It needs driver {first_branch} or newer.")
        return None

    yield from check_each_gpu(stack, check_gpu)


def check_fabric(stack: Stack) -> Iterator[Finding]:
    """Warn if a driver that is about to be installed will also need Fabric Manager."""
    if stack.nvswitch:
        message = "this machine has NVSwitches, so CUDA starts only once Fabric Manager runs"
        fix = f"Add `fabric-manager: {{}}` to the plan. It gets exactly the driver's version, {stack.driver}."
        yield Finding("warning", message, fix)


def check_cuda(stack: Stack) -> Iterator[Finding]:
    """Check CUDA against the driver, the GPUs and gcc."""
    if not stack.cuda:
        return
    # table_cuda is the version in the tables whose rules apply to the stack's CUDA.
    table_cuda = stack.cuda
    if not facts.find_driver_rows(stack.cuda):
        table_cuda = facts.find_fallback_version("cuda-driver", "cuda", stack.cuda)
    if not table_cuda:
        yield make_unknown_note(f"CUDA {stack.cuda}")
        yield from _check_driver_for_future_cuda(stack)
        return
    if table_cuda != stack.cuda:
        yield make_fallback_note(f"CUDA {stack.cuda}", f"CUDA {table_cuda}")
    yield from _check_cuda_against_driver(stack, table_cuda)
    yield from _check_cuda_against_gpus(stack, table_cuda)
    if stack.gcc and (conflict := compilers.explain_gcc_conflict(stack.cuda, stack.gcc, stack.glibc)):
        gcc_version = compilers.find_newest_gcc(stack.cuda) or LATEST
        fix = f"To compile, add `gcc: {gcc_version}` to the plan, or install such a g++."
        yield Finding("warning", conflict, fix)


def _check_driver_for_future_cuda(stack: Stack) -> Iterator[Finding]:
    """Warn if CUDA's major version is newer than the tables, while the driver is not."""
    newest_known_cuda = facts.read_rows("cuda-driver")[-1]["cuda"]
    # `highest_cuda` is empty for a driver that is outside the tables.
    if stack.driver and is_older(newest_known_cuda, stack.cuda) and facts.highest_cuda(stack.driver):
        message = f"driver {stack.driver} is older than CUDA {stack.cuda}"
        yield Finding("warning", message, "Each major version so far has needed a new driver.")


def _check_cuda_against_driver(stack: Stack, table_cuda: str) -> Iterator[Finding]:
    bounds = facts.driver_bounds(facts.find_driver_rows(table_cuda)[0], stack.windows_driver)
    if not stack.driver or not is_older(stack.driver, bounds.full):
        return

    compat_advice = ""
    if can_use_cuda_compat(stack) and not errors_in(_check_cuda_against_gpus(stack, table_cuda)):
        cuda_minor = versions.truncate(2, stack.cuda)
        if stack.cuda_compat and not is_older(stack.cuda_compat, cuda_minor):
            message = f"CUDA {stack.cuda} runs on driver {stack.driver} only through cuda-compat"
            fix = "NVIDIA supports that on some driver branches only; see its manual."
            yield Finding("note", message, fix)
            return
        compat_advice = (
            f" Or, with this data-centre GPU, add `cuda-compat` {cuda_minor} or newer:"
            " `gpusetup versions cuda-compat --source auto` lists it."
        )

    if is_older(stack.driver, bounds.minimum):
        level: Level = "error" if _is_minimum_verified(bounds.minimum, stack.windows_driver) else "warning"
        message = (
            f"CUDA {stack.cuda} needs driver {bounds.minimum} or newer, and the driver is {stack.driver}"
        )
        alternatives = [suggest_newer_driver(stack, bounds.full)]
        if highest_cuda := facts.highest_cuda(stack.driver):
            alternatives.append(f"Use CUDA {highest_cuda} or older")
        yield Finding(level, message, join_alternatives(alternatives) + compat_advice)
    else:
        message = f"driver {stack.driver} runs CUDA {stack.cuda}, but its newer features and PTX may fail"
        fix = f"Driver {bounds.full} or newer runs all of it.{compat_advice}"
        yield Finding(stack.minor_mismatch_level, message, fix)


def _is_minimum_verified(minimum_driver: str, windows: bool) -> bool:
    """Return whether any verified row has this minimum driver, which all releases of a major CUDA share."""
    for row in facts.read_rows("cuda-driver"):
        if facts.driver_bounds(row, windows).minimum == minimum_driver and facts.is_verified(row):
            return True
    return False


def _check_cuda_against_gpus(stack: Stack, table_cuda: str) -> Iterator[Finding]:
    capabilities = facts.list_capabilities(table_cuda)
    if not capabilities and (fallback_cuda := facts.find_fallback_version("cuda-arch", "cuda", table_cuda)):
        capabilities = facts.list_capabilities(fallback_cuda)
    capabilities.sort(key=to_numbers)

    def check_gpu(gpu: Gpu) -> Finding | None:
        if not capabilities or gpu.compute_capability in capabilities:
            return None
        if facts.can_run_on(capabilities, gpu.compute_capability):
            message = f"the nvcc of CUDA {stack.cuda} cannot compile for {describe_gpu(gpu)} directly"
            lower = [target for target in capabilities if not is_older(gpu.compute_capability, target)]
            lower = [target for target in lower if stack.jetson or target not in _TEGRA_CAPABILITIES] or lower
            return Finding("note", message, f"Code for {lower[-1]} runs on it, so compile for that.")
        architecture = facts.find_architecture(gpu.compute_capability)
        if is_older(gpu.compute_capability, capabilities[0]):
            fix = f"The last CUDA for it is {architecture['last_cuda']}." if architecture else ""
            return Finding("error", f"CUDA {stack.cuda} does not support {describe_gpu(gpu)}", fix)
        message = (
            f"CUDA {stack.cuda} is older than {describe_gpu(gpu)}: "
            "only code with PTX runs, and its libraries may fail"
        )
        fix = f"It is supported from CUDA {architecture['first_cuda']}." if architecture else ""
        return Finding("warning", message, fix)

    return check_each_gpu(stack, check_gpu)


def can_use_cuda_compat(stack: Stack) -> bool:
    """Return whether cuda-compat supports the machine. It requires Linux's driver and data-centre GPUs."""
    return bool(stack.gpus) and not stack.windows_driver and all(map(is_for_data_centres, stack.gpus))


def check_cuda_compat(stack: Stack) -> Iterator[Finding]:
    """Check that cuda-compat supports the GPUs, and is newer than the driver."""
    version = stack.cuda_compat
    if not version:
        return
    if stack.gpus and not can_use_cuda_compat(stack):
        gpu_name = stack.gpus[0].name
        message = f"cuda-compat is for data-centre GPUs under Linux, and may not work with {gpu_name}"
        yield Finding("warning", message, "Leave it out, and install a newer driver or an older CUDA.")
    if not stack.driver:
        return
    releases = facts.find_driver_rows(version)
    if releases and not is_older(stack.driver, releases[0]["branch"]):
        message = (
            f"cuda-compat {version} would hide the libraries of driver {stack.driver}, which is no older"
        )
        yield Finding("warning", message, "Leave cuda-compat out.")


def check_cudnn(stack: Stack) -> Iterator[Finding]:
    """Check cuDNN against CUDA and the GPUs."""
    cudnn = stack.cudnn
    if not cudnn:
        return
    fallback_cudnn = facts.find_fallback_version("cudnn-cuda", "cudnn", cudnn)
    builds = facts.find_rows("cudnn-cuda", "cudnn", fallback_cudnn or cudnn)
    if not builds:
        yield make_unknown_note(f"cuDNN {cudnn}")
        return
    if fallback_cudnn:
        yield make_fallback_note(f"cuDNN {cudnn}", f"cuDNN {fallback_cudnn}")

    built_for = ", ".join(versions.sort(row["cuda"] for row in builds))
    mismatch = f"cuDNN {cudnn} was built for CUDA {built_for}, not for {stack.cuda}"
    compatible_builds = [
        row for row in builds if is_cuda_compatible(row["cuda"].removesuffix(".x"), stack.cuda)
    ]
    if not compatible_builds:
        all_builds = facts.read_rows("cudnn-cuda")
        others = [row["cudnn"] for row in all_builds if facts.is_cudnn_built_for(row, stack.cuda)]
        fix = f"The newest cuDNN for it is {max(others, key=to_numbers)}." if others else ""
        # The mismatch is certain only if the tables have both this CUDA and this cuDNN.
        yield Finding("error" if others and not fallback_cudnn else "warning", mismatch, fix)
        return
    if stack.cuda and not any(facts.is_cudnn_built_for(row, stack.cuda) for row in compatible_builds):
        fix = "A build for another minor version of the same CUDA usually works."
        yield Finding(stack.minor_mismatch_level, mismatch, fix)

    minimum = min((row["compute_capability"] for row in compatible_builds), key=to_numbers)

    def check_gpu(gpu: Gpu) -> Finding | None:
        if not is_older(gpu.compute_capability, minimum):
            return None
        message = (
            f"cuDNN {cudnn} needs compute capability {minimum}, and does not support {describe_gpu(gpu)}"
        )
        return Finding("error", message)

    yield from check_each_gpu(stack, check_gpu)


def make_unknown_note(subject: str) -> Finding:
    """Return the note that a GPU or a version, such as "CUDA 99.0", is not in the tables."""
    return Finding("note", f"{subject} is not in gpusetup's tables, so it was not checked")


def make_fallback_note(subject: str, fallback: str) -> Finding:
    """Return the note that a version is newer than the tables, and was checked as an older version."""
    message = f"{subject} is newer than gpusetup's tables, so it is judged by the rules of {fallback}"
    return Finding("note", message)


def suggest_newer_driver(stack: Stack, version: str) -> str:
    """Return advice to install this driver, without a full stop. It is empty if a GPU cannot use it."""
    if any(is_dropped_by(gpu, version) for gpu in stack.gpus):
        return ""
    advice = f"Install driver {version} or newer"
    if stack.windows_driver:
        return f"{advice} in Windows"
    if stack.in_container:
        return f"{advice} on the host"
    return advice


def join_alternatives(alternatives: list[str]) -> str:
    """Join pieces of advice into one sentence, such as "Do this, or do that." Empty ones are left out."""
    alternatives = [advice for advice in alternatives if advice]
    if not alternatives:
        return ""
    sentence = alternatives[0]
    for advice in alternatives[1:]:
        sentence += f", or {advice[0].lower()}{advice[1:]}"
    return f"{sentence}."
