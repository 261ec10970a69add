"""The backend that changes an install's files and links, in one transaction.

Every install has it, if only to write the receipt. A receipt lists each file under a *key*: its path relative
to the target, or its absolute path if it is outside.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpusetup.common import wording
from gpusetup.common.errors import Finding, attribute_to
from gpusetup.common.paths import is_absolute, key_of_path, path_of_key
from gpusetup.installation.backends.base import Backend
from gpusetup.installation.backends.recorder import Recorder
from gpusetup.installation.backends.tree.desktop import rebuild_desktop_caches
from gpusetup.installation.backends.tree.files import (
    are_archives_recorded,
    is_redacted,
    layer_files,
    recorded_archive_files,
)
from gpusetup.installation.backends.tree.names import check_names, match_recorded_case
from gpusetup.installation.backends.tree.verify import verify_tree
from gpusetup.installation.reconcile.operations import (
    reconcile_install,
    reconcile_plan_removal,
    reconcile_removal,
    reconcile_use,
)
from gpusetup.installation.reconcile.wanted import wanted_file_contents
from gpusetup.installation.staging.layout import resolve_links
from gpusetup.installation.state.machine import Machine
from gpusetup.model.change import Change
from gpusetup.model.goal import ToInstall, ToRemove
from gpusetup.model.operation import Operation
from gpusetup.model.options import Options
from gpusetup.model.receipt import Receipt
from gpusetup.system.path_rules import IGNORES_CASE


class FileTree(Backend):
    def plan_install(
        self, operation: Operation, goal: ToInstall, machine: Machine, options: Options
    ) -> Operation:
        return _merge(operation, _plan_files(goal, operation.receipt, machine, force=options.force))

    def plan_removal(self, operation: Operation, machine: Machine, options: Options) -> Operation:
        goal, receipt = operation.goal, operation.receipt
        if isinstance(goal, ToRemove) and operation.new:  # Other plans still use the install.
            return _merge(operation, reconcile_plan_removal(receipt, goal.plan, machine, force=options.force))
        return _merge(operation, reconcile_removal(receipt, machine, force=options.force))

    def plan_use(self, operation: Operation, machine: Machine, options: Options) -> Operation:
        """Plan `gpusetup use`, which points the links that several installs claim into this one."""
        return _merge(operation, reconcile_use(operation.receipt, machine, force=options.force))

    def install(self, operation: Operation, goal: ToInstall, recorder: Recorder) -> None:
        staged_dir = goal.prepared.staged_dir if operation.unpacks else ""
        recorder.commit(_without_programs(operation), staged_dir, wanted_file_contents(goal, operation.old))
        rebuild_desktop_caches(recorder)

    def remove(self, operation: Operation, recorder: Recorder) -> None:
        if recorder.changes:  # Programs have run, and may have removed or changed the install's files.
            force = recorder.context.options.force
            recorder.commit(reconcile_removal(recorder.receipt, recorder.current_machine(), force=force))
        else:
            recorder.commit(_without_programs(operation))
        rebuild_desktop_caches(recorder)

    def use(self, operation: Operation, recorder: Recorder) -> None:
        recorder.commit(operation)

    def verify(self, receipt: Receipt, machine: Machine) -> Iterable[Finding]:
        return verify_tree(receipt, machine)


def _merge(operation: Operation, file_operation: Operation) -> Operation:
    """Return the whole operation with the results of planning its files."""
    return replace(
        operation.with_added(file_operation.changes, file_operation.findings),
        new=file_operation.new,
        receipt_lost=file_operation.receipt_lost,
        files_known=file_operation.files_known,
        unpacks=file_operation.unpacks,
    )


def _without_programs(operation: Operation) -> Operation:
    """Return the operation without the changes that other backends make by running programs."""
    changes = [change for change in operation.changes if not change.program and not change.is_made_by_program]
    return replace(operation, changes=tuple(changes))


def _plan_files(goal: ToInstall, wanted: Receipt, machine: Machine, *, force: bool) -> Operation:
    old = machine.installs.receipts.get(wanted.id)
    archive_files = goal.prepared.tree
    files_known = True
    if archive_files is None:  # The archives have not been read, so the receipt is all there is to go by.
        archive_files = recorded_archive_files(old, wanted)
        files_known = are_archives_recorded(old, wanted)
    elif old and IGNORES_CASE:
        archive_files = match_recorded_case(archive_files, old.files)

    # The content of another plan's files is not known here, so they are left as they are.
    this_plans_files = wanted_file_contents(goal, old)
    skipped_keys = {key for key in wanted.files if path_of_key(wanted.target, key) not in this_plans_files}
    if old and old.redacted and old.id in machine.installs.other_owners:
        # A redacted receipt lacks the checksums of another user's private files, so they cannot be compared.
        skipped_keys |= {key for key, entry in old.files.items() if is_redacted(entry)}

    with_files = replace(wanted, files=layer_files(archive_files, wanted, old))
    operation = reconcile_install(
        with_files, machine, force=force, files_known=files_known, skipped_keys=skipped_keys
    )
    operation = replace(
        operation, unpacks=not files_known or any(map(_writes_archive_file, operation.changes))
    )
    operation = operation.with_added(findings=attribute_to(goal.name, check_names(goal, operation)))
    # A step, or the toolkit around a library, may still supply what a link points to.
    if files_known and operation.changed and not goal.component.steps and not wanted.is_in_toolkit:
        operation = operation.with_added(
            findings=attribute_to(goal.name, _check_links(goal, operation, machine))
        )
    return operation


def _writes_archive_file(change: Change) -> bool:
    entry = change.edit.wanted if change.edit else None
    return entry is not None and entry.type == "file" and entry.origin == "archive"


def _check_links(goal: ToInstall, operation: Operation, machine: Machine) -> Iterator[Finding]:
    """Refuse a link to something that will not exist."""
    receipt = operation.receipt
    if not receipt.links:
        return
    after = machine.after(operation)
    for path in receipt.plans[goal.plan.name].paths:
        if path not in receipt.links:
            continue
        key = key_of_path(receipt.target, receipt.links[path].to)
        resolved_key = resolve_links(key, receipt.files) or key
        resolved_path = path_of_key(receipt.target, resolved_key)
        if resolved_key in receipt.files or after.disk.exists(resolved_path):
            continue
        message = f"the link {path} would point to {key}, which {receipt.name} does not have"
        if machine.disk.may_be_created(resolved_path):
            yield Finding("warning", message, "It is refused unless an earlier component makes that path.")
        else:
            names = wording.format_list(_list_top_level_names(receipt), 12) or "nothing"
            yield Finding("error", message, f"Correct `links`. The target will hold: {names}.")


def _list_top_level_names(receipt: Receipt) -> list[str]:
    visible_keys = [key for key in receipt.files if not key.startswith(".") and not is_absolute(key)]
    return sorted({key.partition("/")[0] for key in visible_keys})


TREE = FileTree()
