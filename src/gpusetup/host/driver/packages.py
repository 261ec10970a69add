"""Find the distribution's package that the installed driver comes from, and the version that it offers."""

import re

from gpusetup.common import versions
from gpusetup.common.errors import RefusedError, errors_in
from gpusetup.host.driver import installed
from gpusetup.model.plan import DriverSettings
from gpusetup.package_managers import require_manager
from gpusetup.package_managers.ownership import find_owning_package
from gpusetup.products import system_packages
from gpusetup.products.compat import rules
from gpusetup.products.compat.gpus import required_flavour, select_gpus_for_one_driver
from gpusetup.products.compat.stack import Gpu, Stack
from gpusetup.products.kinds.driver import DRIVER
from gpusetup.system import sysroot


def find_driver_package() -> str:
    """Return the name of a package that owns a part of the driver, or "" if the driver is not packaged."""
    paths = [
        *installed.read_library_versions(),
        *installed.find_module_files(installed.choose_kernel()),
        *map(sysroot.resolve, sysroot.glob("/usr/bin/nvidia-smi")),
        *(sysroot.resolve(f"{directory}/source") for directory in installed.find_dkms_dirs()),
    ]
    for path in paths:
        if package := find_owning_package(path):
            return package
    # A distribution's packages create this file so that NVIDIA's installer detects them.
    if sysroot.exists("/usr/lib/nvidia/alternate-install-present"):
        return "an unnamed package"
    # Void and Gentoo list a package's files in ways that `find_owning_package` does not read.
    for database in sysroot.glob("/var/db/xbps/pkgdb-*.plist"):
        if match := re.search(r"<key>(nvidia[0-9]*)</key>", sysroot.read_text(database)):
            return match[1]
    if sysroot.glob("/var/db/pkg/x11-drivers/nvidia-drivers-*"):
        return "nvidia-drivers"
    return ""


def find_offered_version(wanted: str, gpus: tuple[Gpu, ...], cache_dir: str, *, offline: bool) -> str:
    """Return the newest driver in the repositories that matches `wanted` and supports the GPUs.

    The result is empty if they have none, or if the machine has no package manager that gpusetup can use.
    """
    gpus = select_gpus_for_one_driver(gpus)
    spec = system_packages.ProductSpec(DRIVER.name, DriverSettings(modules=required_flavour(gpus)))
    try:
        manager = require_manager(cache_dir, offline=offline)
        available = system_packages.list_available_package_versions(manager, DRIVER.name)
    except RefusedError:
        return ""
    for version in reversed(system_packages.list_installable_versions(manager, spec, available)):
        supports_gpus = not errors_in(rules.check_driver(Stack(gpus=gpus, driver=version)))
        if supports_gpus and versions.matches(wanted, version):
            return version
    return ""
