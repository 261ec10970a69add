"""One description for each kind of component."""

from gpusetup.kinds.custom import CUSTOM
from gpusetup.kinds.nsight_compute import NSIGHT_COMPUTE

KINDS = {kind.name: kind for kind in (NSIGHT_COMPUTE, CUSTOM)}
