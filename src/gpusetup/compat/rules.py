"""NVIDIA's own software against the driver, the GPU and each other. Each is checked separately."""

from collections.abc import Iterator

from gpusetup import versions
from gpusetup.compat import facts
from gpusetup.compat.gpus import Gpu
from gpusetup.compat.stack import Stack, described, for_each_gpu
from gpusetup.errors import Finding, Level
from gpusetup.kinds.libraries import suits
from gpusetup.versions import fields, is_older


def check_stack(stack: Stack) -> list[Finding]:
    return [*check_driver(stack), *check_cuda(stack), *check_cudnn(stack), *check_nsight_compute(stack)]


def unknown(what: str) -> Finding:
    return Finding("note", f"{what} is not in gpusetup's tables, so it was not checked")


def check_driver(stack: Stack) -> Iterator[Finding]:
    def rule(gpu: Gpu) -> Finding | None:
        if gpu.last_branch and fields(stack.driver)[0] > int(gpu.last_branch) + 4:
            message = f"driver {stack.driver} does not support {described(gpu)}"
            return Finding("error", message, f"Its last driver branch is {gpu.last_branch}.")
        architecture = facts.architecture_of(gpu.compute_capability)
        first = facts.driver_rows(architecture["first_cuda"]) if architecture else []
        if first and is_older(stack.driver, first[0]["branch"]):
            message = f"driver {stack.driver} is older than {described(gpu)}"
            return Finding("error", message, f"It needs driver {first[0]['branch']} or newer.")
        return None

    return for_each_gpu(stack, rule) if stack.driver else iter(())


def check_cuda(stack: Stack) -> Iterator[Finding]:
    cuda = stack.cuda
    if not cuda:
        return
    releases = facts.driver_rows(cuda)
    if not releases:
        yield unknown(f"CUDA {cuda}")
        return
    least, full = facts.driver_bounds(releases[0], stack.windows_driver)
    if stack.driver and is_older(stack.driver, least):
        level: Level = "error" if facts.is_verified(releases[0]) else "warning"
        message = f"CUDA {cuda} needs driver {least} or newer, and the driver is {stack.driver}"
        yield Finding(level, message, f"Install driver {full} or newer.")
    elif stack.driver and is_older(stack.driver, full):
        message = f"driver {stack.driver} runs CUDA {cuda}, but its newer features and PTX may fail"
        yield Finding("warning", message, f"Driver {full} or newer runs all of it.")

    targets = sorted(facts.capabilities_of(cuda), key=fields)

    def rule(gpu: Gpu) -> Finding | None:
        architecture = facts.architecture_of(gpu.compute_capability)
        if not targets or facts.runs_on(targets, gpu.compute_capability):
            return None
        if is_older(gpu.compute_capability, targets[0]):
            fix = f"The last CUDA for it is {architecture['last_cuda']}." if architecture else ""
            return Finding("error", f"CUDA {cuda} does not support {described(gpu)}", fix)
        message = (
            f"CUDA {cuda} is older than {described(gpu)}: only code with PTX runs, and its libraries may fail"
        )
        return Finding(
            "warning",
            message,
            f"It is supported from CUDA {architecture['first_cuda']}." if architecture else "",
        )

    yield from for_each_gpu(stack, rule)
    for row in facts.rows_for("cuda-gcc", "cuda", cuda)[-1:] if stack.gcc else ():
        if fields(stack.gcc)[0] > int(row["max_gcc"]):
            message = f"the nvcc of CUDA {cuda} accepts gcc up to {row['max_gcc']}, and gcc is {stack.gcc}"
            yield Finding(
                "warning",
                message,
                f"To compile, install g++ {row['max_gcc']} and name it with nvcc's -ccbin.",
            )


def check_cudnn(stack: Stack) -> Iterator[Finding]:
    cudnn = stack.cudnn
    if not cudnn:
        return
    builds = facts.rows_for("cudnn-cuda", "cudnn", cudnn)
    if not builds:
        yield unknown(f"cuDNN {cudnn}")
        return
    fitting = [row for row in builds if suits(row["cuda"].removesuffix(".x"), stack.cuda)]
    made_for = ", ".join(versions.in_order(row["cuda"] for row in builds))
    message = f"cuDNN {cudnn} was built for CUDA {made_for}, not for {stack.cuda}"
    if not fitting:
        others = [row["cudnn"] for row in facts.rows("cudnn-cuda") if facts.cudnn_row_suits(row, stack.cuda)]
        fix = f"The newest cuDNN for it is {max(others, key=fields)}." if others else ""
        yield Finding("error" if others else "warning", message, fix)
        return
    if stack.cuda and not any(facts.cudnn_row_suits(row, stack.cuda) for row in fitting):
        yield Finding("warning", message, "A build for another minor of the same CUDA usually works.")
    least = min((row["compute_capability"] for row in fitting), key=fields)

    def rule(gpu: Gpu) -> Finding | None:
        if not is_older(gpu.compute_capability, least):
            return None
        return Finding(
            "error", f"cuDNN {cudnn} needs compute capability {least}, and does not support {described(gpu)}"
        )

    yield from for_each_gpu(stack, rule)


def check_nsight_compute(stack: Stack) -> Iterator[Finding]:
    version = stack.nsight_compute
    if not version:
        return
    found = facts.rows_for("nsight-compute", "version", versions.first(2, version))
    if not found:
        yield unknown(f"Nsight Compute {version}")
        return
    row, known = found[0], facts.rows("nsight-compute")
    level: Level = "error" if any(map(facts.is_verified, found)) else "warning"
    # A later release never needs less than an earlier one.
    driver = max(
        (one["min_driver"] for one in known if not is_older(version, one["version"])), key=fields, default=""
    )
    if stack.driver and is_older(stack.driver, driver):
        fitting = [
            one["version"]
            for one in known
            if not is_older(stack.driver, facts.driver_rows(one["cuda"])[0]["branch"])
        ]
        fix = f"Install driver {driver} or newer" + (
            f", or use Nsight Compute {fitting[-1]}." if fitting else "."
        )
        yield Finding(
            level, f"Nsight Compute {version} needs driver {driver}, and the driver is {stack.driver}", fix
        )

    def rule(gpu: Gpu) -> Finding | None:
        if not is_older(gpu.compute_capability, row["compute_capability"]):
            return None
        fitting = [
            one["version"] for one in known if not is_older(gpu.compute_capability, one["compute_capability"])
        ]
        fix = (
            f"Nsight Compute {fitting[-1]} is the last that does."
            if gpu.compute_capability >= "6"
            else "Use nvprof."
        )
        return Finding(level, f"Nsight Compute {version} does not support {described(gpu)}", fix)

    yield from for_each_gpu(stack, rule)
