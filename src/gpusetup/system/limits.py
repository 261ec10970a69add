"""Read the limits that `ulimit` and cgroups put on this process. A cluster's login node often has low ones.

Where there is no limit, a function returns `UNLIMITED`.
"""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from gpusetup.common.paths import parents
from gpusetup.system.identity import count_cores

UNLIMITED = sys.maxsize
MORE_MEMORY_HINT = (
    "Raise `ulimit -v` and `ulimit -d`, or run this where there is more memory, such as in a job."
)
MORE_THREADS_HINT = "End some of your other programs, or raise `ulimit -u`."
_CGROUP_ROOT = "/sys/fs/cgroup"


def available_address_space() -> int:
    """Return how many more bytes can be reserved. Memory counts here even if it is never touched."""
    total_limit = _read_ulimit("RLIMIT_AS")
    data_limit = _read_ulimit("RLIMIT_DATA")
    if total_limit == data_limit == UNLIMITED:
        return UNLIMITED
    with suppress(OSError):  # A chroot may have no /proc.
        with open("/proc/self/statm", "rb") as file:
            page_counts = file.read().split()
        total_pages, _resident, _shared, _text, _libraries, data_pages, *_ = map(int, page_counts)
        return min(total_limit - total_pages * mmap.PAGESIZE, data_limit - data_pages * mmap.PAGESIZE)
    return min(total_limit, data_limit)


def available_memory() -> int:
    """Return an upper bound on the bytes that can be allocated. Others in the cgroup may use some of them."""
    return min(available_address_space(), _read_cgroup_limit("memory", "memory.max", "memory.limit_in_bytes"))


def read_thread_limit() -> int:
    """Return the limit on threads and processes together. The user's other programs count towards it."""
    return min(_read_ulimit("RLIMIT_NPROC"), _read_cgroup_limit("pids", "pids.max"))


def read_open_file_limit() -> int:
    return _read_ulimit("RLIMIT_NOFILE")


@cache
def usable_cores() -> int:
    """Return the number of cores, or fewer if a cgroup's CPU quota amounts to fewer."""
    core_count = count_cores()
    for directory in _find_cgroup_dirs("cpu"):
        quota_and_period = _read_numbers(directory, "cpu.max")  # cgroup v2
        if not quota_and_period:
            quota_and_period = _read_numbers(directory, "cpu.cfs_quota_us", "cpu.cfs_period_us")  # cgroup v1
        if len(quota_and_period) == 2:  # Without a quota, only the period is a number.
            quota, period = quota_and_period
            core_count = min(core_count, (quota + period - 1) // period)
    return core_count


def _read_ulimit(name: str) -> int:
    """Return the soft limit on a resource, which is named as in the `resource` module."""
    if sys.platform == "win32":
        return UNLIMITED
    import resource  # noqa: PLC0415

    soft_limit, _ = resource.getrlimit(getattr(resource, name))
    return UNLIMITED if soft_limit == resource.RLIM_INFINITY else soft_limit


@cache
def _read_cgroup_limit(controller: str, *file_names: str) -> int:
    """Return the lowest number in these files, in this process's cgroup and in the cgroups above it."""
    limits = []
    for directory in _find_cgroup_dirs(controller):
        limits += _read_numbers(directory, *file_names)
    return min(limits, default=UNLIMITED)


def _find_cgroup_dirs(controller: str) -> Iterator[str]:
    """Yield the directory of this process's cgroup, and those of its parents, whose limits apply too."""
    for line in _read_text("/proc/self/cgroup").splitlines():
        # A line is ID:CONTROLLERS:PATH. Under cgroup v2, CONTROLLERS is empty and the line covers them all.
        _, _, controllers_and_path = line.partition(":")
        controllers, _, cgroup_path = controllers_and_path.partition(":")
        has_controller = not controllers or controller in controllers.split(",")
        if cgroup_path.startswith("/") and has_controller:
            for directory in (cgroup_path, *parents(cgroup_path), "/"):
                yield f"{_CGROUP_ROOT}/{controllers}{directory}"


def _read_numbers(directory: str, *file_names: str) -> list[int]:
    """Return the numbers in these files, leaving out "max" and -1, which mean that there is no limit."""
    numbers = []
    for name in file_names:
        numbers += [int(word) for word in _read_text(f"{directory}/{name}").split() if word.isdigit()]
    return numbers


def _read_text(path: str) -> str:
    """Return a file's text, or "" if the file cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""
