"""Locks on open files. A locked byte cannot be read, so the one that is locked lies past any file's end."""

import sys

assert sys.platform == "win32"


import ctypes
import msvcrt
import os
import time
from contextlib import suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from typing import BinaryIO

from gpusetup.system.windows import api

_AT_ONCE, _EXCLUSIVE = 1, 2
_FAR = 1 << 30  # the upper half of its position
_HELD_ABOVE = "GPUSETUP_LOCK"  # Windows does not tell who has a lock, so the holder tells its steps
_lock = api.function("kernel32", "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_unlock = api.function("kernel32", "UnlockFile", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD)


def try_lock(file: BinaryIO, *, shared: bool = False) -> bool:
    place = (ctypes.c_uint64 * 4)(0, 0, _FAR << 32, 0)  # an OVERLAPPED
    try:
        _lock(msvcrt.get_osfhandle(file.fileno()), _AT_ONCE | (0 if shared else _EXCLUSIVE), 0, 1, 0, place)
    except OSError as error:
        if error.winerror != api.LOCKED:
            raise
        return False
    return True


def wait_for_lock(file: BinaryIO) -> None:
    while not try_lock(file):  # Ctrl-C would not end a wait inside Windows
        time.sleep(0.1)


def unlock(file: BinaryIO) -> None:
    with suppress(OSError):  # it was never had
        _unlock(msvcrt.get_osfhandle(file.fileno()), 0, _FAR, 1, 0)


def is_held_by_another(path: str) -> bool:
    """Only dpkg and rpm are asked about."""
    return False


def told_to_steps(lock: int) -> dict[str, str]:
    return {_HELD_ABOVE: f"{os.getpid()} {os.fstat(lock).st_ino}"}


def holder(file: BinaryIO) -> int | None:
    process, _, inode = os.environ.get(_HELD_ABOVE, "").partition(" ")
    return int(process) if process.isdigit() and inode == str(os.fstat(file.fileno()).st_ino) else None


def is_an_ancestor(process: int) -> bool:
    return os.environ.get(_HELD_ABOVE, "").startswith(f"{process} ")
