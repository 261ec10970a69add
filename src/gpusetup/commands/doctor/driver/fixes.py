"""Word the fixes for driver faults. They depend on where doctor runs, and on where the driver comes from."""

import shlex

from gpusetup.commands.doctor.driver.evidence import Evidence
from gpusetup.common import versions
from gpusetup.common.errors import errors_in
from gpusetup.host import kernel
from gpusetup.host.driver import installed, loading, packages, runfile
from gpusetup.model.plan import LATEST
from gpusetup.package_managers import detect_manager
from gpusetup.package_managers.hints import suggest_headers_install
from gpusetup.package_managers.repositories import suggest_repositories
from gpusetup.products.compat.gpus import required_flavour, select_gpus_for_one_driver
from gpusetup.products.compat.stack import Gpu
from gpusetup.system import programs, sysroot

_READ_KERNEL_LOG = "The kernel's log usually has the reason: sudo dmesg | grep -i nvrm"
_RUNFILE_COMMAND = "gpusetup init driver -o driver.yaml && gpusetup apply --dry-run driver.yaml"


def redirect_to_host(evidence: Evidence, fix: str) -> str:
    """Return the fix, with the remark that it must be applied on the host if this is a container."""
    if evidence.in_container:
        return f"On the host, not in this {evidence.setup.place}: {fix}"
    return fix


def suggest_gpu_passthrough(evidence: Evidence) -> str:
    """Return how to give GPUs to this container under Kubernetes, Apptainer, Podman, LXC or Docker."""
    if evidence.setup.place == "pod":
        return "Give the pod a limit of `nvidia.com/gpu: 1`, on a node that runs NVIDIA's device plugin."
    if sysroot.glob("/.singularity.d"):
        return "Start the container with --nv."
    if sysroot.glob("/run/.containerenv"):
        return "Start the container with the host's GPUs: podman run --device nvidia.com/gpu=all ..."
    if "lxc" in sysroot.read_text("/run/systemd/container") + sysroot.read_text("/proc/1/cgroup"):
        return (
            "Pass /dev/nvidia* into the container. In it, install the host's driver without kernel modules."
        )
    return "Start the container with the host's GPUs: docker run --gpus all ..."


def suggest_driver_install(evidence: Evidence) -> str:
    """Return how to install a driver that supports the GPUs, by the same method as the present driver."""
    owner = evidence.setup.driver_owner
    if owner == "windows":
        return "Install NVIDIA's driver in Windows, never inside WSL, then run `wsl --shutdown` there."

    gpus = select_gpus_for_one_driver(evidence.host.gpus)
    branch, settings = runfile.choose_default_driver(gpus)
    description = "driver"
    if any(gpu.last_branch for gpu in gpus):
        description += f" of branch {branch}"
    if flavour := required_flavour(gpus):
        description += f", with the {flavour} kernel modules"

    if owner == "host":
        return redirect_to_host(evidence, f"install a {description}.")
    if owner == "package":
        return f"Install the distribution's {description}, in place of {evidence.package}. Then reboot."
    if sysroot.exists("/etc/NIXOS"):
        return f"Choose a {description} in configuration.nix, rebuild, and reboot."
    if owner == "runfile":
        advice = f"Install a {description}, from NVIDIA's runfile as before."
    elif manager := detect_manager():
        return _suggest_packages(manager.name, description, gpus)
    else:
        advice = f"Install the distribution's {description}. Or use NVIDIA's runfile."

    # gpusetup's own command is suggested only if its checks would pass.
    settings = runfile.fill_in_settings(settings, branch, gpus)
    errors = errors_in(
        [*runfile.check_required_tools(settings), *runfile.check_can_install(settings, branch, gpus)]
    )
    if errors:
        bullets = "\n".join(f"- {error.message}. {error.fix}" for error in errors)
        return f"{advice} Before using the runfile, fix these:\n{bullets}"
    return f"{advice} As root: {_RUNFILE_COMMAND}"


def _suggest_packages(manager_name: str, description: str, gpus: tuple[Gpu, ...]) -> str:
    with programs.scratch_dir() as cache_dir:  # doctor keeps nothing, and uses no network.
        version = packages.find_offered_version(LATEST, gpus, cache_dir, offline=True)
    if version:
        command = f"gpusetup install driver@{versions.truncate(1, version)}"
        return f"Install the distribution's {description}; {manager_name} has {version}. As root: {command}"
    return (
        f"Install the distribution's {description}. As root: gpusetup install driver\n"
        "That takes NVIDIA's runfile unless a repository has the driver.\n"
        f"{suggest_repositories(manager_name, for_driver=True)}"
    )


def suggest_reading_kernel_log() -> str:
    """Return the driver's complaints in the kernel's log or, if this user sees none, how to look for them."""
    return loading.quote_kernel_log().strip() or _READ_KERNEL_LOG


def suggest_reinstall(evidence: Evidence) -> str:
    """Return how to repair a driver that is incomplete, or whose parts have different versions."""
    if evidence.setup.driver_owner == "package":
        return f"Reinstall the driver's packages, {evidence.package} among them, at one version. Then reboot."
    return suggest_driver_install(evidence)


def suggest_module_build(evidence: Evidence, release: str) -> str:
    """Return how to get the driver's kernel module for a kernel release."""
    if installed.find_dkms_dirs():
        command = f"sudo dkms autoinstall -k {shlex.quote(release)}"
        if kernel.has_headers(release):
            return command
        return f"sudo {suggest_headers_install(release)} && {command}"
    if evidence.setup.driver_owner == "package":
        return f"Install the distribution's NVIDIA kernel module for {release}, or its DKMS package."
    if release != evidence.kernel_release:
        return "After booting that kernel, install dkms, and then install the driver again."
    return suggest_driver_install(evidence)
