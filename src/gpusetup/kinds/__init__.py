"""One description for each kind of component."""

from gpusetup.kinds.cuda import CUDA
from gpusetup.kinds.custom import CUSTOM
from gpusetup.kinds.driver import DRIVER
from gpusetup.kinds.kind import Build
from gpusetup.kinds.libraries import LIBRARIES, toolkit_folders
from gpusetup.kinds.nsight_compute import NSIGHT_COMPUTE
from gpusetup.kinds.nsight_systems import NSIGHT_SYSTEMS
from gpusetup.model.receipt import Receipt

KINDS = {
    kind.name: kind
    for kind in (DRIVER, CUDA, *(one.kind() for one in LIBRARIES), NSIGHT_COMPUTE, NSIGHT_SYSTEMS, CUSTOM)
}


def build_of(receipt: Receipt) -> Build:
    folders = toolkit_folders(receipt.target) if receipt.guest else ("include", "lib")
    return Build(receipt.version, receipt.release.parts, receipt.release.platform, *folders, receipt.guest)
