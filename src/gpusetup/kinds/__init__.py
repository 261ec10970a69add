"""One description for each kind of component."""

from gpusetup.kinds.cuda import CUDA
from gpusetup.kinds.custom import CUSTOM
from gpusetup.kinds.driver import DRIVER
from gpusetup.kinds.libraries import LIBRARIES
from gpusetup.kinds.nsight_compute import NSIGHT_COMPUTE
from gpusetup.kinds.nsight_systems import NSIGHT_SYSTEMS

KINDS = {
    kind.name: kind
    for kind in (DRIVER, CUDA, *(one.kind() for one in LIBRARIES), NSIGHT_COMPUTE, NSIGHT_SYSTEMS, CUSTOM)
}
