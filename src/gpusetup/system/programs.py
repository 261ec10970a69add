"""The one way to run an outside program: a built environment, no input, a time limit, a log."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NoReturn, TextIO

from msgspec import Struct

from gpusetup.secrets import without_secrets

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEPT_LINES = 5000
_LONGEST_LINE = 1 << 16


class Ran(Struct, frozen=True):
    status: int | None  # None when it ran out of time
    output: str  # stdout and stderr together; only the end, if there was much

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def failure(self) -> str:
        """How it ended and the last of what it said."""
        ending = "ran out of time" if self.status is None else f"exited with status {self.status}"
        return ending + "".join(f"\n  | {line}" for line in self.output.splitlines()[-15:])


def base_environment() -> dict[str, str]:
    """No DISPLAY, which makes runfiles open a terminal, and a locale that they all accept."""
    return {"PATH": os.environ.get("PATH") or SYSTEM_PATH, "LC_ALL": "C"}


def shell_command(script: str) -> list[str]:
    return ["sh", "-c", script]


def is_on_path(name: str) -> bool:
    return shutil.which(name) is not None


def scratch_folder() -> AbstractContextManager[str]:
    return tempfile.TemporaryDirectory(prefix="gpusetup-", ignore_cleanup_errors=True)


def interrupt_on_termination() -> None:
    """Make a request to end, and a closed terminal, act as Ctrl-C does."""
    for ending in signal.Signals:
        if (
            ending.name in ("SIGTERM", "SIGHUP") and signal.getsignal(ending) != signal.SIG_IGN
        ):  # as under nohup
            signal.signal(ending, signal.default_int_handler)


def become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process with a program. Raises OSError if that cannot start."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(argv[0] or "''", list(argv), env)


def probe(argv: Sequence[str], env: Mapping[str, str] | None = None, timeout: float = 60) -> Ran:
    """Ask a program something, in a home and a working folder that are thrown away."""
    with scratch_folder() as scratch:
        built = {**base_environment(), **(env or {}), "HOME": scratch, "TMPDIR": scratch}
        return run(argv, env=built, cwd=scratch, timeout=timeout)


def run(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str,
    timeout: float,
    log: Callable[[str], None] = lambda line: None,
    mask: Callable[[str], str] = without_secrets,
    pass_fds: Sequence[int] = (),
) -> Ran:
    try:
        os.getcwd()
    except FileNotFoundError:  # the caller's folder was deleted, and plumbum asks for it
        os.chdir("/")
    from plumbum.machines.local import LocalMachine  # noqa: PLC0415

    machine = LocalMachine()
    machine.env.clear()
    # `nice` finds the program on the built PATH, and reports a missing one as a shell would.
    # So would `env`, but it takes a path with = in it for a variable.
    command = machine[shutil.which("nice", path=SYSTEM_PATH) or "nice"][("-n", "0", "--", *argv)]
    process = command.popen(
        env=dict(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        new_session=True,
        pass_fds=pass_fds,
        umask=0o022,
    )
    kept: deque[str] = deque(maxlen=_KEPT_LINES)
    try:
        for line in _lines(process, time.monotonic() + timeout):
            kept.append(mask(line.decode(errors="replace")))
            log(kept[-1])
        return Ran(process.poll(), "\n".join(kept))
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


def restart_in_utf8() -> None:
    """Under an ASCII locale Python cannot name most files, and only a new start can change that."""
    if sys.getfilesystemencoding() == "ascii":
        become([sys.executable, "-X", "utf8", *sys.orig_argv[1:]], os.environ)


def open_standard_streams() -> None:
    """One that was closed would give its number to the next file that is opened, and our output with it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def abandon(stream: TextIO) -> None:
    """Send the rest nowhere, also what Python would flush at exit."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
