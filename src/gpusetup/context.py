"""What a command passes along to all that works for it."""

from msgspec import Struct

from gpusetup.reporter import Reporter
from gpusetup.state.machine import Machine
from gpusetup.system.home import Home


class Context(Struct, frozen=True):
    home: Home
    machine: Machine
    reporter: Reporter
    lock: int | None  # None in a preview
