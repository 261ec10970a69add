"""Start a program with plumbum, which is slow to import, and see it to its end."""

import sys

assert sys.platform != "win32"


import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from plumbum.machines.local import LocalMachine

_LONGEST_LINE = 1 << 16


def spawn(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    timeout: float,
    note: Callable[[bytes], None],
    pass_fds: Sequence[int],
) -> int | None:
    """Its exit status, or None if it ran out of time. `note` gets each line that it prints."""
    machine = LocalMachine()
    machine.env.clear()
    # `nice` finds the program on the built PATH, and reports a missing one as a shell would.
    # So would `env`, but it takes a path with = in it for a variable.
    command = machine[shutil.which("nice", path=os.defpath) or "nice"][("-n", "0", "--", *argv)]
    process = command.popen(
        env=dict(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        new_session=True,
        pass_fds=pass_fds,
        umask=0o022,
    )
    try:
        for line in _lines(process, time.monotonic() + timeout):
            note(line)
        return process.poll()
    finally:
        if process.poll() != 0:
            _end_group(process)
        process.stdout.close()  # type: ignore[union-attr]


def _lines(process: Any, deadline: float) -> Iterator[bytes]:
    """Read until the program ends. Not until its output does: a daemon may keep that open."""
    pipe, pending = process.stdout.fileno(), b""
    while (left := deadline - time.monotonic()) > 0:
        if process.poll() is not None:
            deadline = min(deadline, time.monotonic() + 0.2)
        if not select.select([pipe], [], [], min(left, 0.1))[0]:
            continue
        chunk = os.read(pipe, _LONGEST_LINE)
        if not chunk:
            with suppress(subprocess.TimeoutExpired):
                process.wait(left)
            break
        *whole, pending = (pending[-_LONGEST_LINE:] + chunk).split(b"\n")
        yield from whole
    if pending:
        yield pending


def _end_group(process: Any) -> None:
    # Bounded waits: a program stuck in the kernel, as nvidia-smi can be, outlives SIGKILL.
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal_number)
            process.wait(1)
