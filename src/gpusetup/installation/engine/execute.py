"""Act on planned operations: refuse them, preview them, or commit them one by one."""

import os

from msgspec.structs import replace

from gpusetup.common.errors import Finding, GpusetupError, attribute_to, convert_os_errors, errors_in
from gpusetup.installation.backends import perform_with_backends
from gpusetup.installation.backends.recorder import Recorder, migrate_receipt
from gpusetup.installation.context import Context
from gpusetup.installation.engine.locking import lock_planned_targets
from gpusetup.installation.engine.planning import PlannedOperations, plan_operation
from gpusetup.model.goal import Goal, Resolution, ToInstall
from gpusetup.model.operation import Operation, Outcome, UnfinishedError

_Result = tuple[Operation | None, list[Finding]]  # what was done, if anything, and what went wrong


def raise_if_errors(planned: PlannedOperations, context: Context) -> None:
    """Report the warnings, and raise if there are errors. Nothing has been changed yet."""
    errors = context.report(planned.all_findings)
    if not errors:
        return
    if context.options.dry_run:
        raise UnfinishedError(errors, Outcome(planned.operations, dry_run=True))
    raise UnfinishedError(errors, Outcome())


def preview(planned: PlannedOperations, context: Context) -> Outcome:
    raise_if_errors(planned, context)
    return Outcome(planned.operations, dry_run=True)


def preview_or_execute(planned: PlannedOperations, context: Context) -> Outcome:
    """Preview or commit operations that need no downloads, such as those of `uninstall` and `use`."""
    if context.options.dry_run:
        return preview(planned, context)
    with lock_planned_targets(planned, context) as (planned, context):
        raise_if_errors(planned, context)
        return execute(planned, context)


def execute(planned: PlannedOperations, context: Context) -> Outcome:
    """Commit the operations in order. A failure keeps what is done, and skips the goals that wait for it."""
    # These errors come from checking the operations together. One that names no component stops them all.
    shared_errors = context.report(planned.findings)
    if any(not error.component for error in shared_errors):
        raise UnfinishedError(shared_errors, Outcome())

    goals = planned.resolution.goals
    operations = {goal.id: operation for goal, operation in zip(goals, planned.operations, strict=True)}
    # Goals that are sure to fail count as failed from the start, so that nothing is pruned for their sake.
    unfinished = {
        goal.id
        for goal in planned.resolution.installs
        if _blocking_errors(goal, operations[goal.id], shared_errors)
    }
    done: list[Operation] = []
    failures: list[Finding] = []
    for goal in goals:
        blockers = [operations[install_id] for install_id in goal.waits_for if install_id in unfinished]
        if blockers:
            performed = None
            findings = _explain_skip(goal, operations[goal.id], blockers, shared_errors)
            if not failures and any(operation.reboot.is_awaited for operation in done):
                # Having to wait for a reboot is no error.
                findings = [replace(finding, level="note") for finding in findings]
        else:
            performed, findings = _attempt(
                goal, operations[goal.id], shared_errors, planned.resolution, context
            )
        if performed:
            done.append(performed)
            migrate_receipt(performed, context)
        failures += context.report(findings)
        if performed and not performed.unfinished:
            unfinished.discard(goal.id)
        else:
            unfinished.add(goal.id)
    if failures:
        raise UnfinishedError(failures, Outcome(tuple(done)))
    return Outcome(tuple(done))


def _blocking_errors(goal: Goal, operation: Operation, shared_errors: list[Finding]) -> list[Finding]:
    """Return the errors that stop an operation: its own, and the shared ones that name its component."""
    findings = list(operation.findings)
    if isinstance(goal, ToInstall):
        findings += [error for error in shared_errors if error.component == goal.name]
    return errors_in(findings)


def _explain_skip(
    goal: Goal, operation: Operation, blockers: list[Operation], shared_errors: list[Finding]
) -> list[Finding]:
    """Return the findings for a goal that is skipped because these other operations did not finish."""
    if not isinstance(goal, ToInstall):
        names = ", ".join(blocker.receipt.name for blocker in blockers)
        return [Finding("note", f"{operation.receipt.label} is not removed until this is done: {names}")]
    dependencies = [blocker.receipt.name for blocker in blockers if isinstance(blocker.goal, ToInstall)]
    if dependencies:
        return attribute_to(
            goal.name, [Finding("error", f"skipped, since it needs {', '.join(dependencies)}")]
        )
    if errors := _blocking_errors(goal, operation, shared_errors):
        return errors
    message = f"skipped, since {blockers[0].receipt.label} conflicts with it and is still installed"
    return attribute_to(goal.name, [Finding("error", message)])


def _attempt(
    goal: Goal, expected: Operation, shared_errors: list[Finding], resolution: Resolution, context: Context
) -> _Result:
    """Plan a goal once more against the real disk, and perform it unless that shows an error."""
    if not expected.has_work and not errors_in(expected.findings):
        return expected, []
    try:
        with convert_os_errors(expected.receipt.target):
            operation = _replan(goal, resolution, context)
    except GpusetupError as error:
        return None, attribute_to(expected.receipt.name, error.findings)
    context.report(operation.findings)
    if errors := _blocking_errors(goal, operation, shared_errors):
        return None, errors
    if not operation.has_work:
        return operation, []
    return _perform(operation, context)


def _replan(goal: Goal, resolution: Resolution, context: Context) -> Operation:
    """Plan a goal after the earlier operations have really run, and unpack its tree if that was put off."""
    operation = plan_operation(goal, context.machine.with_fresh_disk_view(), context.options)
    if not isinstance(goal, ToInstall) or errors_in(operation.findings):
        return operation
    if operation.unpacks and not os.path.isdir(goal.prepared.staged_dir):
        from gpusetup.installation.engine.prepare import stage_now  # noqa: PLC0415

        staged_goal = stage_now(goal, operation, resolution, context)
        return plan_operation(staged_goal, context.machine.with_fresh_disk_view(), context.options)
    return operation


def _perform(operation: Operation, context: Context) -> _Result:
    """Perform an operation, and add as much of it as was done to `context.done`, even after a Ctrl-C."""
    recorder = Recorder(operation, context)
    performed: Operation | None
    errors = []
    try:
        with convert_os_errors(operation.receipt.target):
            perform_with_backends(operation, recorder)
        performed = recorder.performed_operation()
    except GpusetupError as error:
        performed = recorder.partial_operation()
        errors = attribute_to(operation.receipt.name, error.findings)
    except KeyboardInterrupt:
        if performed := recorder.partial_operation():
            context.done.append(performed)
        raise
    if performed:
        context.done.append(performed)
    return performed, errors
