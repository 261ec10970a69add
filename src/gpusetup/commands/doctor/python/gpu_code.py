"""Check any package's native code against the driver and the GPUs, from what its files show."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.commands.doctor.python.checked import CheckedEnvironment
from gpusetup.commands.doctor.topics import Diagnosis
from gpusetup.common import versions
from gpusetup.common.errors import Finding, errors_in
from gpusetup.host.native.faults import CudaPackage
from gpusetup.host.native.gpu_code import GpuTarget, read_targets
from gpusetup.products.compat import facts, rules
from gpusetup.products.compat.stack import Gpu, describe_gpu

# frameworks.py checks these, and can name a build that works.
_IN_THE_TABLES = "torch|jax.*|cupy.*"


def check_packages(checked: CheckedEnvironment) -> Iterator[Diagnosis]:
    for cuda_package in checked.cuda_packages:
        if cuda_package.loads and not re.fullmatch(_IN_THE_TABLES, cuda_package.package.name):
            yield from _check_driver(cuda_package, checked)
            yield from _check_targets(cuda_package, checked)


def _check_driver(cuda_package: CudaPackage, checked: CheckedEnvironment) -> Iterator[Diagnosis]:
    """Check that the driver runs a package's CUDA, unless that CUDA's libraries are missing anyway."""
    is_missing = any(
        fault.problem == "missing library" and fault.extent != "option" for fault in cuda_package.faults
    )
    if not cuda_package.cuda_major or is_missing:
        return
    host = checked.host
    if errors := errors_in(rules.check_cuda(replace(host, cuda=f"{cuda_package.cuda_major}.0", gpus=()))):
        message = (
            f"{cuda_package.package.title} is built for CUDA {cuda_package.cuda_major}: {errors[0].message}"
        )
        alternatives = [
            f"Install a build of it for CUDA {versions.truncate(1, facts.highest_cuda(host.driver))}",
            rules.suggest_newer_driver(
                host, facts.find_driver_rows(f"{cuda_package.cuda_major}.0")[0]["branch"]
            ),
        ]
        yield Diagnosis("driver version", Finding("warning", message, rules.join_alternatives(alternatives)))


def _check_targets(cuda_package: CudaPackage, checked: CheckedEnvironment) -> Iterator[Diagnosis]:
    """Check that a package has code for each GPU. Some of its files may rightly be for a few GPUs only."""
    gpus = [gpu for gpu in dict.fromkeys(checked.host.gpus) if gpu.compute_capability]
    if not gpus:
        return
    targets: set[GpuTarget] = set()
    for elf in filter(None, map(checked.search.read_elf, cuda_package.package.libraries)):
        file_targets = read_targets(elf)
        if file_targets is None:
            return
        targets |= file_targets
    unsupported = [gpu for gpu in gpus if targets and not any(_runs_on(target, gpu) for target in targets)]
    for gpu in unsupported:
        capabilities = ", ".join(versions.sort(target.capability for target in targets))
        message = f"{cuda_package.package.title} has no code for {describe_gpu(gpu)}, only for {capabilities}"
        fix = "Install a build of it for this GPU."
        if any(base.name == "torch" for base in cuda_package.base_packages):
            fix += f" Or build it here, with TORCH_CUDA_ARCH_LIST={gpu.compute_capability}."
        # A framework brings many packages along, of which it uses those that suit the GPU.
        is_latent = checked.is_dependency(cuda_package.package) and not cuda_package.base_packages
        yield Diagnosis("GPU code", Finding("warning", message, fix), is_latent)


def _runs_on(target: GpuTarget, gpu: Gpu) -> bool:
    if target.is_ptx:
        return not versions.is_older(gpu.compute_capability, target.capability)
    return facts.can_run_on([target.capability], gpu.compute_capability)
