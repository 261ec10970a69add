"""Check, before anything is downloaded, that the driver's runfile can be installed on this machine.

A runfile is NVIDIA's self-extracting installer. What it requires depends on the plan's driver settings,
so the settings that a plan leaves open are filled in here too. libglvnd is the vendor-neutral set of
OpenGL libraries, which both the distribution and the runfile can supply.
"""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.common.errors import Finding
from gpusetup.common.versions import is_older, to_numbers
from gpusetup.host import hardware, kernel, virtualization
from gpusetup.host.driver import installed, packages, secure_boot
from gpusetup.model.plan import DriverSettings
from gpusetup.package_managers.hints import suggest_headers_install, suggest_library_install
from gpusetup.package_managers.ownership import find_owning_package
from gpusetup.products.compat.gpus import required_flavour, select_gpus_for_one_driver
from gpusetup.products.compat.stack import Gpu
from gpusetup.products.kinds.driver import (
    FIRST_THAT_SIGNS_WITH_DKMS,
    FIRST_WITH_GLVND,
    FIRST_WITH_ONLY_OPEN_MODULES,
    FIRST_WITH_OPEN_MODULES,
)
from gpusetup.system import sysroot
from gpusetup.system.identity import is_root
from gpusetup.system.sysroot import find_system_program

_DEFAULT_BRANCH = "580"  # This is the last branch for Maxwell to Volta, and is new enough for Blackwell.
_GLVND_LIBRARIES = (
    "libGLdispatch.so.0",
    "libGLX.so.0",
    "libGL.so.1",
    "libEGL.so.1",
    "libGLESv1_CM.so.1",
    "libGLESv2.so.2",
)
_REQUIRED_PROGRAMS = ("ldconfig", "modprobe", "rmmod", "lsmod", "depmod", "dmesg")


def choose_default_driver(gpus: tuple[Gpu, ...]) -> tuple[str, DriverSettings]:
    """Return the driver branch and the settings to suggest in a first plan for this machine.

    A branch is the first number of a driver's version. An old GPU limits it to the last that supports it.
    """
    last_branches = [gpu.last_branch for gpu in select_gpus_for_one_driver(gpus) if gpu.last_branch]
    settings = DriverSettings(
        disable_nouveau=hardware.is_nouveau_active(), replace=bool(installed.read_version())
    )
    return min([_DEFAULT_BRANCH, *last_branches], key=to_numbers), settings


def fill_in_settings(
    settings: DriverSettings, version: str, gpus: tuple[Gpu, ...], will_install_dkms: bool = False
) -> DriverSettings:
    """Return the settings with a value for this machine in each one that the plan left open.

    `will_install_dkms` means that DKMS will be installed before the driver is.
    """
    flavour = required_flavour(select_gpus_for_one_driver(gpus))
    has_dkms = will_install_dkms or bool(find_system_program("dkms"))
    use_dkms = settings.dkms
    if use_dkms is None:
        use_dkms = has_dkms and not dkms_drops_signing(settings, version)
    args = (*_choose_glvnd_flags(settings, version), *_choose_kernel_flags(settings), *settings.args)
    return replace(settings, modules=settings.modules or flavour, dkms=use_dkms, args=args)


def dkms_drops_signing(settings: DriverSettings, version: str) -> bool:
    """Return whether the plan asks for signed modules, which this installer does not sign under DKMS."""
    return bool(settings.signing) and is_older(version, FIRST_THAT_SIGNS_WITH_DKMS)


def _choose_glvnd_flags(settings: DriverSettings, version: str) -> list[str]:
    """Return the flag that makes the installer install or skip libglvnd, unless none is needed.

    Without a flag, the installer aborts on a partial libglvnd, after it has removed the old driver.
    """
    has_plan_chosen = settings.opengl is False or any("install-libglvnd" in arg for arg in settings.args)
    if has_plan_chosen or is_older(version, FIRST_WITH_GLVND):
        return []
    if _list_packaged_glvnd():
        return ["--no-install-libglvnd"]
    return ["--install-libglvnd"]


def _choose_kernel_flags(settings: DriverSettings) -> list[str]:
    """Return the flags that keep the installer from the running kernel, if the driver is for another one."""
    flags = []
    has_plan_chosen = any(arg.startswith(("-k", "--kernel-name")) for arg in settings.args)
    is_for_other_kernel = kernel.is_image() or installed.choose_kernel() != kernel.running_release()
    if settings.kernel_modules and is_for_other_kernel and not has_plan_chosen:
        flags.append(f"--kernel-name={installed.choose_kernel()}")  # With this, it loads no module.
    if settings.kernel_modules and kernel.is_image():  # The nouveau and the X server here are the host's.
        flags += ["--no-nouveau-check", "--no-x-check"]
    return flags


def _list_packaged_glvnd() -> list[str]:
    """Return the names of libglvnd's libraries if a package installed it. They must not be overwritten."""
    paths = installed.find_library_files(*_GLVND_LIBRARIES)
    is_packaged = any(find_owning_package(sysroot.resolve(path)) for path in paths if "libGLdispatch" in path)
    if not is_packaged:
        return []
    return [os.path.basename(path) for path in paths]


def check_mandatory_conditions(settings: DriverSettings, foreign_version: str) -> Iterator[Finding]:
    """Yield the errors that --skip-checks does not override.

    `foreign_version` is that of an installed driver which gpusetup did not install, or empty.
    """
    if not is_root():
        fix = "Run this as root; gpusetup never calls sudo."
        yield Finding("error", "installing a driver needs root", fix)
    yield from check_not_wsl()
    if package := packages.find_driver_package():
        fix = "Write `source: system`, or remove those packages first: a runfile over them breaks both."
        yield Finding("error", f"the present driver comes from the package {package}", fix)
    elif foreign_version and not settings.replace:
        message = f"driver {foreign_version} is installed, and not by gpusetup"
        yield Finding("error", message, "Add `replace: true`. The replaced driver cannot be brought back.")
    for argument in (*settings.signing.values(), *settings.args):
        if len(argument.split()) > 1:
            message = f"the runfile would split {argument!r} at its spaces"
            fix = "Use a path without spaces, and give each argument its own item in `args`."
            yield Finding("error", message, fix)


def check_not_wsl() -> Iterator[Finding]:
    """Yield an error under WSL2, where no Linux driver may be installed."""
    if virtualization.is_wsl():
        fix = "Install the driver in Windows, and drop `driver` from the plan."
        yield Finding("error", "this is WSL2, which uses the driver of Windows", fix)


def check_required_tools(settings: DriverSettings) -> Iterator[Finding]:
    """Check that the installer's programs and headers are present. Installing packages fixes these errors."""
    builds_modules = settings.kernel_modules
    required = list(_REQUIRED_PROGRAMS)
    if builds_modules:
        required += ["cc", "make", "ld"]
        if settings.dkms:
            required.append("dkms")
    missing = [name for name in required if not find_system_program(name)]
    if builds_modules and not sysroot.exists("/usr/include/stdio.h"):
        missing.append("the C library's headers")
    if missing:
        fix = "Install kmod, util-linux, gcc, make, libc6-dev and dkms as needed; `packages` can name them."
        yield Finding("error", f"the installer needs {', '.join(missing)}", fix)
    release = installed.choose_kernel()
    if builds_modules and not kernel.has_headers(release):
        message = f"the headers of kernel {release} are missing"
        yield Finding("error", message, suggest_headers_install(release))


def check_can_install(settings: DriverSettings, version: str, gpus: tuple[Gpu, ...]) -> Iterator[Finding]:
    """Check that the settings, the running system and the GPUs allow the install.

    The settings must come from `fill_in_settings`. Missing programs are left to `check_required_tools`.
    """
    if settings.dkms and settings.kernel_modules and dkms_drops_signing(settings, version):
        message = f"the installer of driver {version} signs nothing when DKMS builds the modules"
        fix = "Remove `dkms`. Or remove `signing`, and give DKMS the key in its own settings."
        yield Finding("error", message, fix)
    # The flag may be the plan's own, so look at the arguments that the installer will really get.
    if "--no-install-libglvnd" in settings.args:
        yield from _check_packaged_glvnd()
    if "--no-x-check" not in settings.args and (pid := kernel.find_x_server_pid()):
        fix = "From a console: systemctl isolate multi-user.target"
        yield Finding("error", f"an X server is running (process {pid})", fix)
    if not settings.kernel_modules:
        return
    if not kernel.is_image():
        yield from _check_modules_can_load(settings)
    for path in settings.signing.values():
        if is_root() and not os.path.isfile(path):
            yield Finding("error", f"the signing file {path} does not exist", "Correct `signing`.")
    yield from check_module_flavour(settings, version, gpus)


def _check_packaged_glvnd() -> Iterator[Finding]:
    """Warn if the distribution has installed only a part of libglvnd."""
    present = _list_packaged_glvnd()
    missing = [name for name in _GLVND_LIBRARIES if name not in present]
    if present and missing:
        message = f"the distribution's libglvnd lacks {', '.join(missing)}, so OpenGL will work only in part"
        fix = f"CUDA needs none of it. For the rest: {suggest_library_install(missing)}"
        yield Finding("warning", message, fix)


def _check_modules_can_load(settings: DriverSettings) -> Iterator[Finding]:
    if virtualization.is_in_container():
        fix = "Install the driver on the host, or set `kernel_modules: false`."
        yield Finding("error", "this is a container, which uses its host's kernel modules", fix)
    if hardware.is_nouveau_active() and not settings.disable_nouveau:
        yield Finding("error", "nouveau drives the GPU", "Add `disable_nouveau: true`; it takes a reboot.")
    use_counts = kernel.read_loaded_modules()
    busy_modules = [name for name, count in use_counts.items() if name.startswith("nvidia") and count > 0]
    if busy_modules:
        fix = (
            "Stop the display manager, nvidia-persistenced and GPU jobs; `fuser -v /dev/nvidia*` names them."
        )
        yield Finding("error", f"modules of the running driver are in use: {', '.join(busy_modules)}", fix)
    if not kernel.is_secure_boot_enabled():
        return
    certificate = settings.signing.get("cert")
    if not certificate:
        fix = "Add `signing: {key: FILE, cert: FILE}`, and enrol the certificate with mokutil."
        yield Finding("error", "Secure Boot is on, and refuses unsigned modules", fix)
    elif not secure_boot.is_enrolled(certificate):
        message = f"Secure Boot is on, and {certificate} does not seem to be enrolled"
        yield Finding("warning", message, secure_boot.suggest_enrolling(certificate))


def check_module_flavour(settings: DriverSettings, version: str, gpus: tuple[Gpu, ...]) -> Iterator[Finding]:
    """Check that the driver has the chosen kernel modules, open or proprietary, and the GPUs can use them."""
    chosen = settings.modules
    if not chosen:
        return
    if chosen == "open" and is_older(version, FIRST_WITH_OPEN_MODULES):
        fix = f"Choose {FIRST_WITH_OPEN_MODULES} or newer."
        yield Finding("error", f"driver {version} has no open modules", fix)
    if chosen == "proprietary" and not is_older(version, FIRST_WITH_ONLY_OPEN_MODULES):
        fix = f"Write `modules: open`, or choose a driver before {FIRST_WITH_ONLY_OPEN_MODULES}."
        yield Finding("error", f"driver {version} has no proprietary modules", fix)
    # If one GPU requires the chosen flavour, then switching would only exclude that GPU instead.
    is_required_by_a_gpu = any(required_flavour([gpu]) == chosen for gpu in gpus)
    for gpu in dict.fromkeys(gpus):
        required = required_flavour([gpu])
        if required in ("", chosen):
            continue
        message = f"{gpu.name} cannot use the {chosen} modules"
        if is_required_by_a_gpu or gpu not in select_gpus_for_one_driver(gpus):
            fix = "One machine cannot run both open and proprietary modules, so this GPU will be idle."
            yield Finding("warning", message, fix)
        else:
            yield Finding("error", message, f"Write `modules: {required}`.")
