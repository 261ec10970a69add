"""Start a program in a job, which holds all that it starts in turn, and see it to its end.

Not with plumbum: a command line for cmd must reach it as it is.
"""

import sys

assert sys.platform == "win32"


import ctypes
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from queue import Empty, Queue
from threading import Thread
from typing import Any

from gpusetup.system.windows import api, locks
from gpusetup.system.windows.programs import command_line

_LONGEST_LINE = 1 << 16
_SUSPENDED = 0x4
_NO_DIALOGS = 0x8003  # or a missing DLL would wait for a click
_EXTENDED_LIMITS, _END_WHEN_CLOSED = 9, 0x2000
_new_job = api.function("kernel32", "CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
_assign = api.function("kernel32", "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
_limit = api.function("kernel32", "SetInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD)


def spawn(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    timeout: float,
    note: Callable[[bytes], None],
    pass_fds: Sequence[int],
) -> int | None:
    """A lock cannot be handed on, so the program ends if gpusetup does."""
    ctypes.WinDLL("kernel32").SetErrorMode(_NO_DIALOGS)
    for lock in pass_fds:
        env = {**env, **locks.told_to_steps(lock)}
    try:
        line, variables = command_line(argv, env, cwd)
        process = subprocess.Popen(
            line,
            env=variables,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=_SUSPENDED,
        )
    except OSError as error:
        note(f"{argv[0]}: {error.strerror}".encode())
        return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell has it
    with _in_a_job(process):
        for printed in _lines(process, time.monotonic() + timeout):
            note(printed)
        return process.poll()


@contextmanager
def _in_a_job(process: Any) -> Iterator[None]:
    job = _new_job(None, None)
    try:
        _set_flags(job, _END_WHEN_CLOSED)
        _assign(job, int(process._handle))
        ctypes.WinDLL("ntdll").NtResumeProcess(HANDLE(int(process._handle)))
        yield
        if process.poll() == 0:  # what it has left running may stay
            _set_flags(job, 0)
    finally:
        api.close(job)
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)


def _set_flags(job: int, flags: int) -> None:
    limits = (ctypes.c_uint64 * 18)(0, 0, flags)  # a JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _limit(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))


def _lines(process: Any, deadline: float) -> Iterator[bytes]:
    """Read until the program ends. Not until its output does: a daemon may keep that open."""
    lines: Queue[bytes] = Queue()

    def read() -> None:
        with open(process.stdout.fileno(), "rb", closefd=False) as pipe:
            while line := pipe.readline(_LONGEST_LINE):
                lines.put(line)
        lines.put(b"")

    Thread(target=read, daemon=True).start()
    while (left := deadline - time.monotonic()) > 0:
        try:
            line = lines.get(timeout=min(left, 0.2))
        except Empty:
            if process.poll() is not None:
                return
            continue
        if not line:
            with suppress(subprocess.TimeoutExpired):
                process.wait(left)
            return
        yield line.rstrip(b"\r\n")
