"""Programs cannot be rolled back, so the receipt says what is about to be done before it is."""

import os
import shlex
import tempfile
import time
from collections.abc import Mapping, Sequence

from gpusetup.engine.context import Run
from gpusetup.errors import GpusetupError
from gpusetup.model.change import Change
from gpusetup.model.operation import Revision
from gpusetup.model.receipt import Receipt
from gpusetup.secrets import concealed, secrets_among, without_secrets
from gpusetup.state.commit import schedule
from gpusetup.state.machine import Survey
from gpusetup.state.transaction import transaction
from gpusetup.system import disk, programs
from gpusetup.system.programs import Ran


class ProgramError(GpusetupError):
    """A step or an installer failed."""


class Recorder:
    def __init__(self, receipt: Receipt, run: Run, secrets: Mapping[str, str] = {}) -> None:
        self.receipt = receipt
        self.run = run
        self.secrets = {**secrets_among(os.environ), **secrets}
        self.changes: list[Change] = []
        self.log = f"{run.home.state}/logs/{time.strftime('%Y%m%d-%H%M%S')}-{receipt.id[1]}.log"

    def survey(self) -> Survey:
        return self.run.survey.copy()

    def save(self, receipt: Receipt) -> None:
        self.commit(Revision(self.receipt, receipt, rewrites_receipt=receipt != self.receipt))

    def commit(self, revision: Revision) -> None:
        if revision.changed:
            with transaction(self.run.home.state, self.run.reporter) as work:
                schedule(revision, work, self.run.home.state)
        self.changes += revision.changes
        self.receipt = revision.install
        self.run.survey.assume(self.receipt.id, self.receipt, {})

    def execute(
        self, change: Change, argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float
    ) -> Ran:
        """Run a program that changes the machine. It inherits the lock, in case it outlives gpusetup."""
        self.changes.append(change)
        self.run.reporter.status(f"{change.component}: running {change.note.partition(';')[0]}")
        disk.make_folders(os.path.dirname(self.log))
        private = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with (
            open(private, "w", encoding="utf-8", errors="replace", buffering=1) as log,
            tempfile.TemporaryDirectory(prefix="gpusetup-", ignore_cleanup_errors=True) as scratch,
        ):
            log.write(f"$ {without_secrets(concealed(shlex.join(argv), self.secrets))}\n")

            def note(line: str) -> None:
                log.write(f"{(line := concealed(line, self.secrets))}\n")
                self.run.reporter.output(line)

            held = [] if self.run.lock is None else [self.run.lock]
            ran = programs.run(
                argv, env={"TMPDIR": scratch, **env}, cwd=cwd, timeout=timeout, log=note, pass_fds=held
            )
        return Ran(ran.status, concealed(ran.output, self.secrets))

    def failure(self, what: str, fix: str) -> ProgramError:
        return ProgramError(what, f"The whole output is in {self.log}. {fix}")
