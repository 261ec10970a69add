"""Make a fixture of installs on Windows: two that share a link, one that displaced a file, and a profiler.

Its programs are made of distlib's launcher.
From tests/: ../scripts/wine python -m support.stored_windows fixtures/windows/NAME.tar.xz
"""

import msvcrt
import shutil
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from support import windows
from support.archives import custom, local, tar, within
from support.machine import Machine, write
from support.server import Server

FOLDER = Path("C:/gpusetup-stored")  # Receipts hold absolute paths.
TELL = "import json, sys; print(json.dumps(sys.argv))"


def publish_ncu(machine, server, folder="windows-desktop-win7-x64", version="2099.1.0", label="13.4.8"):
    ncu = f"import sys\nif sys.argv[1:] == ['--version']: print('Version {version}')\nelse: {TELL}"
    tree = {
        f"target/{folder}/ncu.exe": windows.program(ncu),
        f"host/{folder}/ncu-ui.exe": windows.program(TELL),
        "ncu.bat": "@echo through cmd\r\n",
        "ncu-ui.bat": "@echo through cmd\r\n",
    }
    components = {"nsight_compute": within(f"nsight-compute/{version}", tree)}
    windows.publish(server, "cuda", label, components, f"{version}.1")
    machine.env |= {"GPUSETUP_MIRROR": server.url, "GPUSETUP_SOURCE": "nvidia"}


def write_plan(machine, name, link="run"):
    download = local(machine, tar({"bin/tell.exe": windows.program(TELL)}, ""), f"{name}.tar")
    return machine.plan({name: custom(download, links={f"~/bin/{link}": "bin/tell"})}, f"{name}.yaml")


@contextmanager
def machine_at_folder():
    """Tests that run at once take turns with the folder."""
    with FOLDER.with_suffix(".lock").open("a") as lock:
        while True:
            with suppress(PermissionError):
                msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
                break
            time.sleep(0.1)
        shutil.rmtree(FOLDER, ignore_errors=True)
        yield Machine(FOLDER)
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    with machine_at_folder() as machine, Server() as server:
        write(machine.home / "bin/mine.cmd", "@echo mine\r\n")
        machine("apply", write_plan(machine, "lower"))
        machine("apply", write_plan(machine, "upper"))
        machine("apply", write_plan(machine, "forced", "mine"), "--force")
        publish_ncu(machine, server)
        machine("install", "ncu")
        shutil.rmtree(machine.cache)
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(FOLDER, ".")
