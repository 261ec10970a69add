"""List the ways to install what belongs to the whole machine: the driver, and the distribution's packages."""

from gpusetup.common.errors import StateError
from gpusetup.installation.backends.base import Method
from gpusetup.installation.backends.driver.other_packages import DriverAwareHooks
from gpusetup.installation.backends.driver.packaged.backend import PackagedDriver
from gpusetup.installation.backends.driver.runfile.backend import RunfileDriver
from gpusetup.installation.backends.driver.running.backend import RunningDriver
from gpusetup.installation.backends.driver.running.service import RunningService
from gpusetup.installation.backends.extras import EXTRA_PACKAGES, STEPS
from gpusetup.installation.backends.packages.backend import PackagedProduct
from gpusetup.installation.backends.tree.backend import TREE
from gpusetup.model.package import RUNFILE_DRIVER, SYSTEM_PACKAGES
from gpusetup.products.kinds.driver import DRIVER

_PACKAGED_PRODUCT = PackagedProduct(DriverAwareHooks())
_PACKAGED_DRIVER = PackagedDriver()
_RUNFILE_DRIVER = RunfileDriver()
_SERVICE = RunningService()
_RUNNING = (RunningDriver(), _SERVICE)  # These follow the steps, one of which may sign the modules.

_ANY_KIND = "*"
# The key is a package's `installer`, and the kind of the product.
_METHODS = {
    (SYSTEM_PACKAGES, _ANY_KIND): Method((TREE, _PACKAGED_PRODUCT, _SERVICE, STEPS), _PACKAGED_PRODUCT),
    (SYSTEM_PACKAGES, DRIVER.name): Method((TREE, _PACKAGED_DRIVER, STEPS, *_RUNNING), _PACKAGED_DRIVER),
    (RUNFILE_DRIVER, _ANY_KIND): Method(
        (TREE, EXTRA_PACKAGES, _RUNFILE_DRIVER, STEPS, *_RUNNING), _RUNFILE_DRIVER
    ),
}


def find_system_method(installer_name: str, kind: str) -> Method:
    method = _METHODS.get((installer_name, kind)) or _METHODS.get((installer_name, _ANY_KIND))
    if not method:
        raise StateError(f"the installer {installer_name} is from a newer gpusetup", "Upgrade gpusetup.")
    return method
