"""Choose between the distribution's packages and NVIDIA's runfile, for a user who has not."""

from collections.abc import Sequence

from gpusetup.archives.download.cache import PACKAGE_LISTS_DIR
from gpusetup.common.errors import Finding
from gpusetup.common.reporter import Reporter
from gpusetup.host.driver import installed, packages
from gpusetup.package_managers import detect_manager
from gpusetup.package_managers.repositories import suggest_repositories
from gpusetup.products.compat.stack import Gpu
from gpusetup.system.home import find_home


def choose_packaged_version(wanted_versions: Sequence[str], gpus: tuple[Gpu, ...], reporter: Reporter) -> str:
    """Return the version to take from packages, for the first of these that they have, or "" for the runfile.

    The two methods are never mixed, so a driver that is already there decides.
    """
    manager = detect_manager()
    has_driver = bool(installed.read_version())
    if not manager or (has_driver and not packages.find_driver_package()):
        return ""
    cache_dir = f"{find_home().cache}/{PACKAGE_LISTS_DIR}"
    for wanted in wanted_versions:
        if version := packages.find_offered_version(wanted, gpus, cache_dir, offline=False):
            return version
    if has_driver:
        return wanted_versions[0]
    message = (
        f"the repositories of {manager.name} have no such driver for this machine, so the runfile is used"
    )
    reporter.finding(Finding("note", message, suggest_repositories(manager.name, for_driver=True)))
    return ""
