"""Detect the GPUs and the running driver, from sysfs, /proc, the Windows registry and nvidia-smi."""

import os
import re
import time

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.host import kernel, virtualization, windows
from gpusetup.host.driver import installed, smi
from gpusetup.products.compat import gpus
from gpusetup.products.compat.stack import Gpu, Stack, make_empty_stack
from gpusetup.system import sysroot
from gpusetup.system.files import can_read, read_bytes_or_empty
from gpusetup.system.identity import IS_WINDOWS, current_platform

_NVIDIA_VENDOR_ID = "0x10de"
# The PCI classes of a GPU. A card's audio functions and bridges have other classes.
_DISPLAY_CLASSES = ("0x0300", "0x0302")
# The PCI class of an NVSwitch. Old nForce mainboards use it too.
_SWITCH_CLASS = "0x0680"
_MELLANOX_VENDOR_ID = "0x15b3"
_SWITCH_MARK = b"SW_MNG"  # in the product data of an adapter that manages a switch
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub")


def list_pci_devices(classes: tuple[str, ...] = _DISPLAY_CLASSES) -> list[str]:
    """Return the sysfs directory of each NVIDIA device of these PCI classes; by default, of each GPU."""
    devices = []
    for directory in sysroot.glob("/sys/bus/pci/devices/*"):
        is_nvidia = sysroot.read_text(f"{directory}/vendor").strip() == _NVIDIA_VENDOR_ID
        if is_nvidia and sysroot.read_text(f"{directory}/class").startswith(classes):
            devices.append(directory)
    return devices


def list_usable_gpu_devices() -> list[str]:
    """Return the sysfs directory of each GPU that is not reserved for a virtual machine."""
    return [device for device in list_pci_devices() if _read_bound_driver(device) not in _PASSTHROUGH_DRIVERS]


def is_nouveau_active() -> bool:
    """Return whether nouveau drives a GPU. It stays loaded even if it has refused them all."""
    if "nouveau" in map(_read_bound_driver, list_pci_devices()):
        return True
    shows_its_devices = sysroot.exists("/sys/bus/pci/drivers/nouveau")
    return "nouveau" in kernel.read_loaded_modules() and not shows_its_devices


def detect_hardware(smi_result: smi.SmiResult | None = None) -> Stack:
    """Return this machine's GPUs and driver.

    They come as a `Stack`, the record that the compatibility checks take. Its fields for other software, such
    as CUDA, are left empty for the caller to fill in.

    `smi_result` is what nvidia-smi printed, if the caller has run it. Otherwise nvidia-smi is run only if the
    system's files leave something unknown.
    """
    # If every GPU is reserved for a virtual machine, list those, so the machine does not seem to have none.
    pci_devices = list_usable_gpu_devices() or list_pci_devices()
    cards = [_identify_pci_device(device) for device in pci_devices]
    adapters = windows.list_display_adapters()  # empty on Linux
    cards += [gpus.find_by_pci_id(adapter.pci_id) or Gpu(adapter.name) for adapter in adapters]
    kernel_module = installed.read_loaded_module()
    if smi_result is None:
        is_all_known = kernel_module and cards and all(card.compute_capability for card in cards)
        smi_result = smi.SmiResult() if is_all_known else smi.query_driver(time.monotonic() + smi.TIME_LIMIT)

    if smi_result.gpus:
        detected_gpus = [_identify_by_name(name, capability, cards) for name, capability in smi_result.gpus]
    else:
        detected_gpus = cards or [_identify_by_name(name, "", cards) for name in _read_gpu_names_in_proc()]

    if kernel_module:
        driver_version = kernel_module.version
    elif adapters and not smi_result.driver:
        driver_version = adapters[0].driver_version
    else:
        driver_version = smi_result.driver
    # A Jetson's driver is not of a branch that the compatibility tables list.
    is_jetson = sysroot.exists("/etc/nv_tegra_release")
    if is_jetson or not installed.has_branch_number(driver_version):
        driver_version = ""

    has_nvlink5 = _has_nvlink5_switches(cards)
    # The PCI class alone could be an nForce mainboard, so a data-centre GPU is required too.
    has_older_switches = list_pci_devices((_SWITCH_CLASS,)) and any(map(gpus.is_for_data_centres, cards))
    return Stack(
        gpus=tuple(detected_gpus),
        driver=driver_version,
        windows_driver=IS_WINDOWS or virtualization.is_wsl(),
        in_container=virtualization.is_in_container(),
        nvswitch=has_nvlink5 or bool(has_older_switches),
        nvlink5=has_nvlink5,
        jetson=is_jetson,
        platform=current_platform(),
    )


def choose_hardware(gpu: str, driver: str, platform: str = "") -> Stack:
    """Return the GPUs, driver and operating system (a `Stack`) that --gpu, --driver and --platform describe.

    Naming a GPU or another platform describes a different machine, so nothing is detected then.
    Otherwise the result is this machine's hardware, with --driver in place of its driver.
    """
    platform = platform or current_platform()
    if gpu or platform != current_platform():
        named_gpus = gpus.find_by_name(gpu) if gpu else ()
        return replace(make_empty_stack(platform), gpus=tuple(named_gpus), driver=driver)
    detected = detect_hardware()
    return replace(detected, driver=driver or detected.driver)


def _has_nvlink5_switches(cards: list[Gpu]) -> bool:
    """Return whether the GPUs have the switches of an HGX B200, which appear only as ConnectX adapters."""
    # Reading an adapter's product data is slow. An unknown GPU does not count as older.
    if all(versions.is_older(card.compute_capability, "10") for card in cards):
        return False
    for path in sysroot.glob("/sys/bus/pci/devices/*/vpd"):
        if sysroot.read_text(f"{os.path.dirname(path)}/vendor").strip() != _MELLANOX_VENDOR_ID:
            continue
        if _SWITCH_MARK in read_bytes_or_empty(path, 4096):
            return True
        # Only root may read that file, so for other users the number of such GPUs must do.
        if not can_read(path) and sum(card.compute_capability.startswith("10.") for card in cards) == 8:
            return True
    return False


def _read_bound_driver(device: str) -> str:
    """Return the kernel driver that a PCI device is bound to, or an empty string if there is none."""
    link = f"{device}/driver"
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else ""


def _read_gpu_names_in_proc() -> list[str]:
    names = []
    for path in sysroot.glob("/proc/driver/nvidia/gpus/*/information"):
        if match := re.search(r"Model:\s*(.+)", sysroot.read_text(path)):
            names.append(match[1])
    return names


def _identify_pci_device(device: str) -> Gpu:
    pci_id = sysroot.read_text(f"{device}/device").strip().lower().removeprefix("0x")
    return gpus.find_by_pci_id(pci_id) or Gpu(f"NVIDIA device 10de:{pci_id}")


def _identify_by_name(name: str, capability: str, cards: list[Gpu]) -> Gpu:
    """Return the GPU that the driver reports under this name.

    If the driver reports no compute capability, take the one that all the `cards` on the PCI bus share, or
    else the one that all GPUs of this name share.
    """
    gpus_of_this_name = [gpus.make_gpu_from_row(row) for row in gpus.find_rows_by_name(name)]
    capability = capability or _find_shared_capability(cards) or _find_shared_capability(gpus_of_this_name)
    return gpus.make_gpu(name, capability)


def _find_shared_capability(candidates: list[Gpu]) -> str:
    """Return the compute capability that all these GPUs have, or an empty string if they differ."""
    capabilities = {gpu.compute_capability for gpu in candidates}
    return capabilities.pop() if len(capabilities) == 1 else ""
