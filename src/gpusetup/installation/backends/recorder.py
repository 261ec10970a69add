"""The recorder, through which backends change the machine and keep the receipt up to date.

Files and links change in a transaction. A program cannot be rolled back, so a backend notes in the receipt
that it has started before running it, and that it has finished afterwards.
"""

import os
import shlex
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from io import TextIOWrapper

from msgspec.structs import replace

from gpusetup.common import wording
from gpusetup.common.errors import Finding, GpusetupError, attribute_to
from gpusetup.common.secrets.guesses import find_possible_secrets
from gpusetup.common.secrets.references import list_spellings, mask_line
from gpusetup.installation.context import Context
from gpusetup.installation.state.backups import choose_backup_path, turn_into_backup
from gpusetup.installation.state.commit import commit
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.state.receipts import receipt_path, write_receipt
from gpusetup.model.change import Change
from gpusetup.model.change_notes import format_command
from gpusetup.model.goal import ToInstall
from gpusetup.model.operation import Operation
from gpusetup.model.receipt import Receipt
from gpusetup.plan.path_values import is_path
from gpusetup.products.sources import list_remotes
from gpusetup.system import disk, programs, workfiles
from gpusetup.system.files import measure_size, nearest_existing_dir, read_file_status, real_path
from gpusetup.system.programs import ProgramResult


class ProgramError(GpusetupError):
    """A step or an installer failed."""


class Recorder:
    """Tracks one operation while it is performed: the changes made so far, and the receipt on disk."""

    def __init__(self, operation: Operation, context: Context) -> None:
        self.operation = operation
        self.context = context
        self.receipt = operation.old or operation.receipt
        self.changes: list[Change] = []
        self.committed = False
        self.reboot_reasons: tuple[str, ...] = ()  # After a failure, a reboot might do harm.
        started_at = time.strftime("%Y%m%d-%H%M%S")
        self.log_path = f"{context.machine.home.state}/logs/{started_at}-{self.receipt.slot}.log"
        self._program_files: dict[str, str] = {}

    @cached_property
    def secrets(self) -> dict[str, str]:
        """The secrets to mask in programs' output: each spelling of one, with its name."""
        return _list_secrets_to_mask(self.operation)

    def performed_operation(self) -> Operation:
        """Return the operation with the changes that have really been made."""
        new = self.receipt if self.operation.new else None
        reboot = replace(self.operation.reboot, reasons=self.reboot_reasons)
        return replace(self.operation, new=new, changes=tuple(self.changes), reboot=reboot)

    def partial_operation(self) -> Operation | None:
        """Return what was done of an operation that failed or was interrupted, if anything was."""
        if not self.committed and not self.changes:
            return None
        is_recorded = self.receipt.id in self.context.machine.installs.receipts
        return replace(
            self.performed_operation(), new=self.receipt if is_recorded else None, failed=is_recorded
        )

    def current_machine(self) -> Machine:
        """Return the machine with a fresh view of the disk."""
        return self.context.machine.with_fresh_disk_view()

    def commit(self, operation: Operation, staged_dir: str = "", contents: Mapping[str, bytes] = {}) -> None:
        """Change files, links and the receipt in one transaction.

        `staged_dir` has the unpacked tree, and `contents` has the content of the plan's own files, by path.
        """
        machine = self.context.machine
        # Backups are reported first, in case gpusetup is killed before it can report them afterwards.
        for backup, size in operation.backups.items():
            self.context.reporter.status(
                f"{self.receipt.name}: backing up {wording.format_size(size)} in {backup}"
            )
        state_receipt = receipt_path(machine.home.state, self.receipt.id)
        # A commit replaces or removes the receipt's two files, so their inodes show whether it happened.
        inodes_before = _read_inodes(state_receipt, self.receipt.copy_in_target)
        try:
            if operation.changed:
                former_id = machine.installs.id_before_move(self.receipt.id)
                commit(
                    operation,
                    machine.home.state,
                    self.context.reporter,
                    staged_dir=staged_dir,
                    contents=contents,
                    former_id=former_id,
                )
        except KeyboardInterrupt:
            # Ctrl-C may have come after the commit, while old files were being deleted.
            if _read_inodes(state_receipt, self.receipt.copy_in_target) != inodes_before:
                self._note_commit(operation)
            raise
        self._note_commit(operation)

    def _note_commit(self, operation: Operation) -> None:
        self.changes += operation.changes
        self.receipt = operation.receipt
        self.committed = True
        self.context.machine.installs.record(self.receipt.id, operation.new)

    def save_receipt(self, receipt: Receipt) -> None:
        """Write the receipt, to record a program's progress."""
        if receipt != self.receipt:
            write_receipt(self.context.machine.home.state, receipt)
            self.receipt = receipt
            self.context.machine.installs.record(receipt.id, receipt)

    def fetch_program_files(self, goal: ToInstall) -> dict[str, str]:
        """Return the paths of the downloads that are not unpacked, but given to a step or an installer.

        The key is the download's `var`, the variable in which a step gets the path. Usually the files are
        in the cache by now. They are not if it took a step's `unless` to tell that they are needed.
        """
        self._program_files |= goal.prepared.program_files
        if any(
            artifact.var and artifact.var not in self._program_files for artifact in goal.package.artifacts
        ):
            from gpusetup.archives.download.obtain import fetch_all  # noqa: PLC0415

            all_remotes = list_remotes(goal, self.context.list_served_files)
            wanted = [remote for remote in all_remotes if remote.artifact.var]
            obtained = fetch_all(wanted, self.context.cache, self.context.reporter)
            self._program_files = {file.artifact.var: file.path for file in obtained}
        return self._program_files

    def run_program(
        self, change: Change, argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float
    ) -> ProgramResult:
        """Run a program that changes the machine. It inherits the locks, in case it outlives gpusetup."""
        assert change.program
        self.changes.append(change)
        self.context.reporter.status(f"{change.component}: running {format_command(change.program)}")
        disk.make_dirs(os.path.dirname(self.log_path))
        with (
            TextIOWrapper(
                workfiles.open_to_append(self.log_path, 0o600), "utf-8", "replace", line_buffering=True
            ) as log,
            programs.scratch_dir() as scratch,
        ):
            log.write(f"$ {shlex.join(mask_line(word, self.secrets) for word in argv)}\n")

            def log_line(line: str) -> None:
                log.write(f"{line}\n")
                self.context.reporter.output(line)

            succeeded = False
            try:
                result = programs.run(
                    argv,
                    env={**dict.fromkeys(programs.TEMP_DIR_VARIABLES, scratch), **env},
                    cwd=cwd,
                    timeout=timeout,
                    log=log_line,
                    mask=lambda line: mask_line(line, self.secrets),
                    pass_fds=self.context.locks,
                )
                succeeded = result.ok
            finally:
                if not succeeded and change.program.is_from_plan:
                    self._save_scratch(real_path(scratch))
        # The program's files must be on the disk before the receipt records that it has finished.
        disk.sync_filesystems([nearest_existing_dir(self.receipt.target), nearest_existing_dir(change.path)])
        return result

    def _save_scratch(self, directory: str) -> None:
        """Back up what a failed step left in its TMPDIR, since it may have been moving a file through it."""
        if size := measure_size(directory):
            backup = turn_into_backup(directory, self.context.machine.home.state, self.receipt.id)
            message = f"{wording.format_size(size)} that it left in its TMPDIR went to the backup {backup}"
            self.warn(message, "`gpusetup cache clean --backups` frees the space.")

    def back_up(self, paths: Sequence[str]) -> None:
        """Copy those of these altered files that exist to a backup, since they are about to be lost."""
        existing = [path for path in paths if os.path.lexists(path)]
        if not existing:
            return
        backup = choose_backup_path(self.context.machine.home.state, self.receipt.id, "", ())
        workfiles.ensure_private_dir(backup)
        for path in existing:
            disk.make_dirs(os.path.dirname(backup + path))
            workfiles.copy(path, backup + path)
        disk.sync_filesystems([backup])
        message = f"the altered files went to the backup {backup}: {wording.format_list(existing, 3)}"
        self.warn(message, "`gpusetup cache clean --backups` frees the space.")

    def warn(self, message: str, fix: str = "") -> None:
        self.context.reporter.finding(*attribute_to(self.receipt.name, [Finding("warning", message, fix)]))

    def program_error(self, message: str, fix: str) -> ProgramError:
        """Return the error for a failed program, which points to its log."""
        return ProgramError(message, f"The whole output is in {self.log_path}. {fix}")


def _read_inodes(*paths: str) -> list[tuple[int, int] | None]:
    return [status.inode if status else None for status in map(read_file_status, paths)]


def _list_secrets_to_mask(operation: Operation) -> dict[str, str]:
    """Map each spelling of a secret that a program could print to the secret's name."""
    goal, receipt = operation.goal, operation.receipt
    secrets = [
        (name, value) for name, value in find_possible_secrets(os.environ).items() if not is_path(value, name)
    ]
    for step in receipt.steps:
        secrets += step.values.items()
    if not isinstance(goal, ToInstall):
        secrets += [(name, receipt.env[name]) for name in receipt.private_env if name in receipt.env]
        return list_spellings(secrets, ())
    urls = (url for download in goal.component.downloads for url in download.urls)
    return list_spellings([*secrets, *goal.plan.private_values.items()], urls)


def migrate_receipt(operation: Operation, context: Context) -> None:
    """Rewrite an old receipt in which everyone can read private values, even if the install is up to date."""
    machine, receipt = context.machine, operation.receipt
    stored = machine.installs.receipts.get(receipt.id)
    if (
        not stored
        or not stored.exposes_private_values
        or receipt.exposes_private_values
        or receipt.id in machine.installs.other_owners
    ):
        return
    try:
        write_receipt(machine.home.state, receipt)
    except OSError as error:
        message = f"everyone can read {receipt.copy_in_target}, which cannot be rewritten: {error.strerror}"
        context.reporter.warn(message, "It may hold a secret. Run this again where it is writable.")
    else:
        machine.installs.record(receipt.id, receipt)
