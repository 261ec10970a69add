"""One writing command at a time. The kernel holds the lock, so it is never stale."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpusetup.reporter import Reporter
from gpusetup.system import disk


@contextmanager
def hold_lock(state_folder: str, reporter: Reporter) -> Iterator[int]:
    """Yields the lock's descriptor. A program that inherits it keeps the lock if gpusetup is killed."""
    disk.make_folders(state_folder)
    lock = os.open(f"{state_folder}/lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            reporter.status(f"Waiting for {_holder(lock)}, which holds {state_folder}/lock")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # also for a daemon that a step left running
        os.close(lock)


def _holder(lock: int) -> str:
    with suppress(OSError), open("/proc/locks") as locks:
        held = re.search(
            rf"(?m)^\d+: FLOCK +\w+ +WRITE ([1-9]\d*) \w+:\w+:{os.fstat(lock).st_ino} ", locks.read()
        )
        if held and os.path.exists(f"/proc/{held[1]}"):
            return f"another gpusetup (process {held[1]})"
    return "another gpusetup, or a program that one started"
