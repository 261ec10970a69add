"""Check that the driver's kernel modules are built, support the GPUs, and are loaded.

A "release" here is a kernel's version, as `uname -r` prints it. DKMS is the tool that builds a module anew
for each kernel.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.commands.doctor.driver.evidence import Evidence
from gpusetup.commands.doctor.driver.fixes import (
    suggest_driver_install,
    suggest_module_build,
    suggest_reading_kernel_log,
    suggest_reinstall,
)
from gpusetup.common.errors import Finding, errors_in
from gpusetup.common.versions import is_older
from gpusetup.host import hardware, kernel
from gpusetup.host.driver import installed, loading
from gpusetup.host.driver.installed import KernelModule
from gpusetup.products.compat import rules
from gpusetup.products.compat.gpus import required_flavour, select_gpus_for_one_driver
from gpusetup.products.compat.stack import Gpu, check_each_gpu
from gpusetup.system import sysroot

_REBOOT = "sudo reboot"


def check_modules(evidence: Evidence) -> Iterator[Finding]:
    if evidence.setup.wsl:
        # WSL2 uses the driver of Windows, so only its version can be checked.
        for finding in rules.check_driver(evidence.host):
            yield _add_install_advice(evidence, finding)
    elif evidence.setup.place == "chroot" and evidence.manages_modules:
        yield from _check_image(evidence)
    elif evidence.loaded_module and _was_removed(evidence):
        message = f"driver {evidence.loaded_module.version} has been removed, and is loaded until a reboot"
        yield Finding("error", message, f"{_REBOOT}\nTo have CUDA again: {suggest_driver_install(evidence)}")
    elif evidence.loaded_module:
        yield from _check_loaded_module(evidence, evidence.loaded_module)
    elif evidence.is_driver_running:
        return  # The driver works, although a sandbox hides its module.
    elif not evidence.host.gpus:
        yield from _check_dkms_logs(evidence)
    elif not evidence.manages_modules:
        message = "the host has a GPU, and has not loaded NVIDIA's driver"
        yield Finding("error", message, suggest_driver_install(evidence))
    else:
        yield _explain_not_loaded(evidence)


def _was_removed(evidence: Evidence) -> bool:
    """Return whether no part of a driver is on the disk, although the running kernel's other modules are."""
    has_files = evidence.libcuda_copies or evidence.nvml_copies or evidence.smi.output
    has_own_kernel = evidence.kernel_release in kernel.list_installed_releases()
    return evidence.setup.driver_owner == "nobody" and has_own_kernel and not has_files


def _check_image(evidence: Evidence) -> Iterator[Finding]:
    """Check the modules that a system image would load at boot. A chroot itself loads none."""
    if evidence.module_on_disk:
        yield from _check_gpu_support(evidence, evidence.module_on_disk)
        yield from _check_uvm_module(evidence)
    elif installed.find_dkms_dirs() and kernel.list_installed_releases():
        yield _explain_not_built(evidence)


def _check_loaded_module(evidence: Evidence, loaded: KernelModule) -> Iterator[Finding]:
    """Check that the running driver supports the GPUs, and that it will still do so after a reboot."""
    on_disk = evidence.module_on_disk if evidence.manages_modules else None
    findings_after_boot = _check_gpu_support(evidence, on_disk) if on_disk else []
    findings_now = _check_gpu_support(evidence, loaded)
    if findings_now:
        is_fixed_by_reboot = on_disk and not findings_after_boot
        for finding in findings_now:
            yield replace(finding, fix=_REBOOT) if is_fixed_by_reboot else finding
    elif errors_in(findings_after_boot):
        # A reboot is the usual fix for a version mismatch, but here it would make the GPU unusable.
        for finding in findings_after_boot:
            yield replace(finding, message=f"after the next boot, {finding.message}")

    if on_disk:
        loaded_modules = kernel.read_loaded_modules()  # empty if /proc/modules cannot be read
        if loaded_modules and "nvidia_uvm" not in loaded_modules:
            yield from _check_uvm_module(evidence)
        yield from _check_next_boot(evidence, loaded, on_disk)
    elif evidence.manages_modules:
        yield from _check_dkms_logs(evidence)
        yield from _check_running_kernel_is_installed(evidence)


def _check_next_boot(evidence: Evidence, loaded: KernelModule, on_disk: KernelModule) -> Iterator[Finding]:
    """Check that the module on disk matches the rest of the driver, and that a newer kernel has one too."""
    other_versions = (loaded.version, *evidence.library_versions.values())
    if on_disk.version and on_disk.version not in other_versions:
        message = (
            f"the module on disk is {on_disk.version}, "
            f"so driver {loaded.version} stops working at the next boot"
        )
        yield Finding("warning", message, suggest_reinstall(evidence))
    releases = kernel.list_installed_releases()
    if not releases:
        return
    newest = releases[-1]
    if is_older(evidence.kernel_release, newest) and not installed.find_module_files(newest):
        message = f"kernel {newest} has no NVIDIA module, so the driver will not load if you boot it"
        if failure := next(_list_build_failures(evidence, newest), None):
            yield Finding("warning", f"{message}. {failure.message}", failure.fix)
        else:
            yield Finding("warning", message, suggest_module_build(evidence, newest))


def _check_running_kernel_is_installed(evidence: Evidence) -> Iterator[Finding]:
    """Check that an update has not deleted modules that CUDA still has to load, as Arch's updates do."""
    release = evidence.kernel_release
    releases = kernel.list_installed_releases()
    loaded_modules = kernel.read_loaded_modules()
    if releases and release not in releases and loaded_modules and "nvidia_uvm" not in loaded_modules:
        message = f"an update has removed the modules of kernel {release}, so CUDA cannot load nvidia-uvm"
        yield Finding("error", message, _REBOOT)


def _check_gpu_support(evidence: Evidence, module: KernelModule) -> list[Finding]:
    """Check that a module's version and its flavour, open or proprietary, support each GPU."""
    version = module.version if installed.has_branch_number(module.version) else ""
    supportable_gpus = select_gpus_for_one_driver(evidence.host.gpus)

    def check_gpu(gpu: Gpu) -> Finding | None:
        finding = next(rules.check_driver(replace(evidence.host, driver=version, gpus=(gpu,))), None)
        required = required_flavour([gpu])
        # The flavour comes from the module's licence, which was not readable if its version was not.
        if not finding and module.version and required not in ("", module.flavour):
            message = (
                f"{gpu.name} needs the {required} kernel modules, and these are the {module.flavour} ones"
            )
            finding = Finding("error", message)
        if not finding:
            return None
        if gpu not in supportable_gpus:
            return replace(finding, fix=f"No driver supports both this GPU and {supportable_gpus[0].name}.")
        return _add_install_advice(evidence, finding)

    return list(check_each_gpu(evidence.host, check_gpu))


def _add_install_advice(evidence: Evidence, finding: Finding) -> Finding:
    return replace(finding, fix=f"{finding.fix} {suggest_driver_install(evidence)}".strip())


def _check_uvm_module(evidence: Evidence) -> Iterator[Finding]:
    release = evidence.kernel_release
    if not installed.find_module_files(release, "-uvm"):
        message = f"kernel {release} has no nvidia-uvm module, which CUDA needs and nvidia-smi does not"
        yield Finding("error", message, suggest_reinstall(evidence))


def _explain_not_loaded(evidence: Evidence) -> Finding:
    """Return the most likely reason why a machine with a GPU has not loaded the driver."""
    module = evidence.module_on_disk
    if not module:
        return _explain_not_built(evidence)
    if errors := errors_in([*_check_gpu_support(evidence, module), *_check_uvm_module(evidence)]):
        return errors[0]
    is_next_in_line = kernel.find_blacklist_file("nouveau") and not kernel.find_blacklist_file("nvidia")
    if hardware.is_nouveau_active() and is_next_in_line:
        fix = f"Driver {module.version} is installed and takes over at the next boot: {_REBOOT}"
        return Finding("error", "nouveau drives the GPU, and CUDA cannot use it", fix)
    if obstacle := loading.find_obstacle():
        return obstacle
    fix = f"sudo modprobe nvidia\nOr reboot. {suggest_reading_kernel_log()}"
    return Finding("error", f"the driver's module {module.path} is not loaded", fix)


def _explain_not_built(evidence: Evidence) -> Finding:
    """Return the most likely reason why the kernel has no module of the driver on disk."""
    release = evidence.kernel_release
    built_for = [other for other in kernel.list_installed_releases() if installed.find_module_files(other)]
    if built_for:
        message = f"the driver's module was built for kernel {', '.join(built_for)}, not for {release}"
        if is_older(release, built_for[-1]):
            return Finding("error", message, f"Boot the newer kernel: {_REBOOT}")
    elif installed.find_dkms_dirs():
        message = f"DKMS has not built the driver's module for kernel {release}"
        if not kernel.has_headers(release):
            message += ", whose headers are missing"
    elif summary := evidence.summary:
        message = f"driver {summary.version} has libraries but no kernel module"
    else:
        message = "no NVIDIA driver is installed"
        if hardware.is_nouveau_active():
            message += ", and nouveau drives the GPU"
        return Finding("error", message, suggest_driver_install(evidence))

    # The log of a failed build is more useful than any of the messages above.
    if build_failure := next(_check_dkms_logs(evidence), None):
        return build_failure
    return Finding("error", message, suggest_module_build(evidence, release))


def _check_dkms_logs(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.module_on_disk and evidence.manages_modules:
        yield from _list_build_failures(evidence, evidence.kernel_release)


def _list_build_failures(evidence: Evidence, release: str) -> Iterator[Finding]:
    """Report each failed DKMS build for a kernel. DKMS leaves its build directory only after a failure."""
    for directory in installed.find_dkms_dirs():
        log_path = f"{directory}/build/make.log"
        log = sysroot.read_text(log_path)
        first_line = log.partition("\n")[0]
        if not log or release not in first_line:
            continue
        error_lines = re.findall(r"(?m)^.*(?:error:|\*\*\*).*$", log)
        cause = error_lines[0] if error_lines else log.splitlines()[-1]
        message = f"DKMS failed to build the driver for kernel {release}:\n  | {cause.strip()[:200]}"
        fix = (
            f"{log_path} has the full log. The same build would fail again. "
            "Unless the log shows a missing tool, it needs a newer driver or an older kernel."
        )
        if not kernel.has_headers(release):
            fix = f"{log_path} has the full log. {suggest_module_build(evidence, release)}"
        elif evidence.setup.driver_owner == "package":
            fix += f" Upgrade {evidence.package} when the distribution has one."
        if working := [
            other for other in kernel.list_installed_releases() if installed.find_module_files(other)
        ]:
            fix += f" Until then, boot kernel {working[-1]}, which has the module."
        yield Finding("error", message, fix)
