"""Locks on open files. The kernel holds them, so none is ever stale."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpusetup.system import workfiles

if sys.platform == "win32":
    from gpusetup.system.windows import locks as _system
else:
    from gpusetup.system.linux import locks as _system

try_lock = _system.try_lock
wait_for_lock = _system.wait_for_lock
unlock = _system.unlock
is_held_by_another = _system.is_held_by_another
is_an_ancestor = _system.is_an_ancestor


@contextmanager
def hold_lock(path: str, waiting: Callable[[int | None], None]) -> Iterator[int]:
    """Yields the lock's descriptor. A program that inherits it keeps the lock if gpusetup is killed.

    If another process has the lock, `waiting` is called first, with its id where that can be told.
    """
    with workfiles.open_lock(path) as file:
        try:
            if not try_lock(file):
                waiting(_system.holder(file))
                wait_for_lock(file)
            yield file.fileno()
        finally:
            unlock(file)  # also for a daemon that a step left running
