"""Programs cannot be rolled back, so the receipt says what is about to be done before it is."""

import os
import shlex
import time
from collections.abc import Mapping, Sequence
from io import TextIOWrapper

from gpusetup.context import Context
from gpusetup.errors import Finding, GpusetupError, about
from gpusetup.model.change import Change
from gpusetup.model.operation import Operation
from gpusetup.model.receipt import Receipt
from gpusetup.secrets import concealed, secrets_among, without_secrets
from gpusetup.state.commit import schedule
from gpusetup.state.machine import Machine
from gpusetup.state.transaction import transaction
from gpusetup.system import disk, programs
from gpusetup.system.programs import Ran
from gpusetup.wording import command_line


class ProgramError(GpusetupError):
    """A step or an installer failed."""


class Recorder:
    def __init__(self, receipt: Receipt, context: Context, secrets: Mapping[str, str] = {}) -> None:
        self.receipt = receipt
        self.context = context
        self.secrets = {**secrets_among(os.environ), **secrets}
        self.changes: list[Change] = []
        self.log = f"{context.home.state}/logs/{time.strftime('%Y%m%d-%H%M%S')}-{receipt.id[1]}.log"

    def machine(self) -> Machine:
        return self.context.machine.copy()

    def save(self, receipt: Receipt) -> None:
        self.commit(Operation(self.receipt, receipt, rewrites_receipt=receipt != self.receipt))

    def commit(self, operation: Operation) -> None:
        if operation.changed:
            with transaction(self.context.home.state, self.context.reporter) as work:
                schedule(operation, work, self.context.home.state)
        self.changes += operation.changes
        self.receipt = operation.install
        self.context.machine.assume(self.receipt.id, self.receipt, {})

    def execute(
        self, change: Change, argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float
    ) -> Ran:
        """Run a program that changes the machine. It inherits the lock, in case it outlives gpusetup."""
        assert change.program
        self.changes.append(change)
        self.context.reporter.status(f"{change.component}: running {command_line(change.program)}")
        disk.make_folders(os.path.dirname(self.log))
        with (
            TextIOWrapper(
                disk.open_to_append(self.log, 0o600), "utf-8", "replace", line_buffering=True
            ) as log,
            programs.scratch_folder() as scratch,
        ):
            log.write(f"$ {without_secrets(concealed(shlex.join(argv), self.secrets))}\n")

            def note(line: str) -> None:
                log.write(f"{(line := concealed(line, self.secrets))}\n")
                self.context.reporter.output(line)

            held = [] if self.context.lock is None else [self.context.lock]
            ran = programs.run(
                argv, env={"TMPDIR": scratch, **env}, cwd=cwd, timeout=timeout, log=note, pass_fds=held
            )
        return Ran(ran.status, concealed(ran.output, self.secrets))

    def warn(self, message: str, fix: str = "") -> None:
        self.context.reporter.finding(*about(self.receipt.name, [Finding("warning", message, fix)]))

    def failure(self, what: str, fix: str) -> ProgramError:
        return ProgramError(what, f"The whole output is in {self.log}. {fix}")
