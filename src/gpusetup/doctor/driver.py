"""Faults of the driver and the kernel."""

from collections.abc import Iterator

from msgspec import Struct

from gpusetup.compat import facts as tables
from gpusetup.compat import rules
from gpusetup.compat.stack import Stack
from gpusetup.errors import Finding
from gpusetup.host import driver, hardware, kernel, packages, sysroot
from gpusetup.host.driver import Module
from gpusetup.host.smi import WSL_LIBRARIES, Smi
from gpusetup.system.identity import is_root

_INSTALL = "gpusetup init driver -o driver.yaml && gpusetup apply --dry-run driver.yaml"
_OPEN_COUNTERS = (
    "Profile as root, or open the counters to every user and reboot:\n"
    "echo 'options nvidia NVreg_RestrictProfilingToAdminUsers=0'"
    " | sudo tee /etc/modprobe.d/nvidia-profiling.conf"
)


class DriverFacts(Struct, frozen=True):
    version: str  # as it runs or, if it does not, as it is installed
    loaded: Module | None
    on_disk: Module | None
    libraries: dict[str, str]
    highest_cuda: str
    package: str


def gather(answer: Smi) -> DriverFacts | None:
    loaded, on_disk, libraries = driver.loaded(), driver.on_disk(kernel.release()), driver.libraries()
    told = (loaded and loaded.version, answer.driver, on_disk and on_disk.version, *libraries.values())
    version = next(filter(None, told), "")
    if not version:
        return None
    highest = answer.highest_cuda or tables.highest_cuda(version)
    return DriverFacts(version, loaded, on_disk, libraries, highest, packages.driver_package())


def check(facts: DriverFacts | None, answer: Smi, host: Stack) -> Iterator[Finding]:
    explained = list(_under_wsl(answer) if kernel.is_wsl() else _on_linux(facts, answer, host))
    yield from explained
    if answer.failure and not any(finding.level == "error" for finding in explained):
        expected = not host.gpus and not (facts and facts.loaded)
        fix = "" if expected else "The kernel's log usually says why: sudo dmesg | grep -i nvrm"
        yield Finding("note" if expected else "error", f"nvidia-smi fails: {answer.failure}", fix)
    yield from rules.check_driver(host)
    if driver.profiling_is_restricted():
        message = "only root may read the GPU's counters, so ncu stops with ERR_NVGPUCTRPERM for other users"
        yield Finding("note" if is_root() else "warning", message, _OPEN_COUNTERS)


def _under_wsl(answer: Smi) -> Iterator[Finding]:
    if not sysroot.exists(f"{WSL_LIBRARIES}/libcuda.so.1"):
        fix = "Install NVIDIA's driver in Windows, never inside WSL, then run `wsl --shutdown` there."
        yield Finding("warning", "WSL2 has no driver from Windows", fix)
    for path in sysroot.find(*(f"{folder}/libcuda.so.1" for folder in driver.LIBRARY_FOLDERS)):
        if "/wsl/" not in sysroot.real(path):
            package = packages.owner_of(sysroot.real(path))
            fix = f"sudo apt-get remove {package}" if package else "sudo nvidia-uninstall"
            yield Finding(
                "error",
                f"{path} is a Linux driver's library, which hides the one that WSL2 gets from Windows",
                fix,
            )
    if answer.path and not sysroot.programs_named("nvidia-smi"):
        yield Finding("warning", "nvidia-smi is not on PATH", f'export PATH="$PATH:{WSL_LIBRARIES}"')


def _on_linux(facts: DriverFacts | None, answer: Smi, host: Stack) -> Iterator[Finding]:
    if not host.gpus and not (facts and facts.loaded):
        yield Finding(
            "note", "no NVIDIA GPU is visible: toolkits and profilers can still be installed, and can compile"
        )
    elif kernel.in_container() and not (facts and facts.libraries):
        yield Finding(
            "error",
            "this container has no driver libraries",
            "Start it with the host's: docker run --gpus all ...",
        )
    elif hardware.nouveau_is_active():
        fix = f"Install NVIDIA's driver with `disable_nouveau: true`: {_INSTALL}"
        yield Finding("error", "nouveau drives the GPU, and CUDA cannot use it", fix)
    elif facts and facts.loaded:
        yield from _running(facts, facts.loaded, host)
    elif not answer.driver:
        yield _not_running(facts)


def _not_running(facts: DriverFacts | None) -> Finding:
    running = kernel.release()
    if facts and facts.on_disk and kernel.secure_boot():
        fix = "Enrol the key that signed it, then reboot: sudo mokutil --import CERTIFICATE"
        return Finding(
            "error", "the driver's module is not loaded, and Secure Boot refuses unsigned ones", fix
        )
    if facts and facts.on_disk:
        return Finding(
            "error", f"the driver's module {facts.on_disk.path} is not loaded", "sudo modprobe nvidia"
        )
    if others := [release for release in kernel.installed_releases() if driver.module_files(release)]:
        message = (
            f"the driver's module was built for kernel {', '.join(others)}, not for the running {running}"
        )
        return Finding("error", message, _rebuild(running))
    what = (
        f"driver {facts.version} has libraries but no kernel module"
        if facts
        else "no NVIDIA driver is installed"
    )
    return Finding("error", what, _rebuild(running) if facts and facts.package else _INSTALL)


def _running(facts: DriverFacts, loaded: Module, host: Stack) -> Iterator[Finding]:
    libraries, on_disk = set(facts.libraries.values()), facts.on_disk.version if facts.on_disk else ""
    reinstall = f"Reinstall the package {facts.package}, then reboot." if facts.package else _INSTALL
    if libraries - {loaded.version}:
        message = f"driver/library mismatch: the loaded module is {loaded.version}, the libraries "
        message += ", ".join(sorted(libraries))
        reboot_heals = len(libraries) == 1 and on_disk in ("", *libraries)
        yield Finding(
            "error",
            message + ("" if reboot_heals else f", the module on disk {on_disk}"),
            "sudo reboot" if reboot_heals else reinstall,
        )
    elif on_disk and on_disk != loaded.version:
        message = (
            f"the module on disk is {on_disk}, so driver {loaded.version} stops working at the next boot"
        )
        yield Finding("warning", message, reinstall)
    for newest in kernel.installed_releases()[-1:]:
        if newest != kernel.release() and facts.on_disk and not driver.module_files(newest):
            yield Finding(
                "warning",
                f"kernel {newest} has no NVIDIA module, so booting it loses the driver",
                _rebuild(newest),
            )
    for gpu in dict.fromkeys(host.gpus):
        needed = tables.flavour_needed(gpu.name, gpu.compute_capability)
        if needed not in ("", loaded.flavour):
            fix = (
                f"Install the distribution's {needed} modules."
                if facts.package
                else f"With `modules: {needed}`: {_INSTALL}"
            )
            yield Finding(
                "error",
                f"{gpu.name} needs the {needed} kernel modules, and the {loaded.flavour} ones are loaded",
                fix,
            )


def _rebuild(release: str) -> str:
    if sysroot.find("/var/lib/dkms/nvidia*"):
        return f"With that kernel's headers installed: sudo dkms autoinstall -k {release}"
    return f"Install dkms and that kernel's headers, then the driver again: {_INSTALL}"
