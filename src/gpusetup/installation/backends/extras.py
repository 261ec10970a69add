"""The backends for what a plan may add to any product: the distribution's packages, and steps.

`backends_for` leaves them out unless a receipt or a goal has packages or steps.
"""

from gpusetup.installation.backends.driver.other_packages import DriverAwareHooks
from gpusetup.installation.backends.packages.backend import Packages
from gpusetup.installation.backends.steps.backend import Steps

EXTRA_PACKAGES = Packages(DriverAwareHooks())
STEPS = Steps()
