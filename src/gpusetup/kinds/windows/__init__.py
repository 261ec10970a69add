"""The kinds as they are on Windows: each is its namesake of Linux, with what differs replaced."""

from gpusetup.kinds.kind import Kind
from gpusetup.kinds.libraries import LIBRARIES
from gpusetup.kinds.windows.cuda import CUDA
from gpusetup.kinds.windows.library import kind_for
from gpusetup.kinds.windows.nsight import NSIGHT_COMPUTE, NSIGHT_SYSTEMS

DESCRIBED: tuple[Kind, ...] = (CUDA, *map(kind_for, LIBRARIES), NSIGHT_COMPUTE, NSIGHT_SYSTEMS)
