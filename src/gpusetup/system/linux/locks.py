"""Locks on open files."""

import sys

assert sys.platform != "win32"


import fcntl
import os
import re
import struct
from contextlib import suppress
from typing import BinaryIO


def try_lock(file: BinaryIO, *, shared: bool = False) -> bool:
    """The lock ends when the file is closed."""
    with suppress(BlockingIOError):
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        return True
    return False


def wait_for_lock(file: BinaryIO) -> None:
    fcntl.flock(file, fcntl.LOCK_EX)


def unlock(file: BinaryIO) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)


def is_held_by_another(path: str) -> bool:
    """By the kind of lock that dpkg and rpm take. It only asks, so as to be in nobody's way."""
    with suppress(OSError), open(path, "rb") as file:
        question = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        return bool(struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_GETLK, question))[0] != fcntl.F_UNLCK)
    return False


def holder(file: BinaryIO) -> int | None:
    inode = os.fstat(file.fileno()).st_ino
    with suppress(OSError), open("/proc/locks") as locks:
        held = re.search(rf"(?m)^\d+: FLOCK +\w+ +WRITE ([1-9]\d*) \w+:\w+:{inode} ", locks.read())
        if held and os.path.exists(f"/proc/{held[1]}"):
            return int(held[1])
    return None


def is_an_ancestor(process: int) -> bool:
    """Of this process."""
    parent = os.getppid()
    with suppress(OSError):
        while parent > 1 and parent != process:
            with open(f"/proc/{parent}/stat", "rb") as facts:
                parent = int(facts.read().rpartition(b")")[2].split()[1])
    return parent == process
