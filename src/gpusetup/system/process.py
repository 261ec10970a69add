"""Set up gpusetup's own process: its signals, variables, standard streams and memory allocator."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

# Each system has only some of these.
_TERMINATION_SIGNALS = ("SIGTERM", "SIGHUP", "SIGBREAK")


def interrupt_on_termination() -> None:
    """Make a request to terminate, or a closed terminal, raise KeyboardInterrupt as Ctrl-C does."""
    for known_signal in signal.Signals:
        if known_signal.name not in _TERMINATION_SIGNALS:
            continue
        # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
        if signal.getsignal(known_signal) != signal.SIG_IGN:
            signal.signal(known_signal, signal.default_int_handler)


def open_standard_streams() -> None:
    """Open the null device in place of each standard stream that was closed when gpusetup started.

    Otherwise the next file to be opened would get the stream's descriptor, and output would go to that file.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def redirect_to_devnull(stream: TextIO) -> None:
    """Discard all further output to a stream, including what Python would flush at exit."""
    with open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), stream.fileno())


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of freed buffers, instead of returning it to the kernel each time.

    glibc returns only blocks above a threshold, which it raises to the size of the largest one freed.
    So this allocates a large block and frees it at once.
    """
    bytes(8 << 20)


@contextmanager
def set_variables(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for a block, and restore them afterwards so that no program inherits them."""
    old_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(old_values)
