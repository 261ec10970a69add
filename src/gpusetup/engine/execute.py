"""Act on a forecast: refuse it, or commit its operations one by one."""

from msgspec.structs import replace

from gpusetup.backends import backends_for
from gpusetup.backends.recorder import Recorder
from gpusetup.context import Context
from gpusetup.engine.planning import Forecast, plan_operation
from gpusetup.errors import Finding, GpusetupError, Level, about, disk_errors, errors_in
from gpusetup.model.goal import Goal, ToInstall
from gpusetup.model.operation import Operation, Outcome, UnfinishedError


def refuse_problems(forecast: Forecast, context: Context) -> None:
    """Report its warnings, and stop before anything is done if it has errors."""
    problems = context.report(forecast.all_findings)
    if problems:
        foreseen = Outcome(forecast.operations, dry_run=True)
        raise UnfinishedError(problems, foreseen if context.options.dry_run else Outcome())


def conclude(forecast: Forecast, context: Context) -> Outcome:
    """The rest of a command that has nothing to download."""
    refuse_problems(forecast, context)
    if context.options.dry_run:
        return Outcome(forecast.operations, dry_run=True)
    return execute(forecast, context)


def execute(forecast: Forecast, context: Context) -> Outcome:
    """A failure keeps what is done, and skips only the operations that wait for the failed one."""
    shared_problems = context.report(forecast.findings)
    if any(not problem.component for problem in shared_problems):
        raise UnfinishedError(shared_problems, Outcome())

    done: list[Operation] = []
    failures: list[Finding] = []
    # Those that are known to fail count from the start, so that nothing is pruned to make way for them.
    not_done = {problem.component for problem in errors_in(forecast.all_findings)}
    for goal, foreseen in zip(forecast.agenda.goals, forecast.operations, strict=True):
        awaited = [name for name in goal.waits_for if name in not_done]
        if awaited:
            operation, problems = None, context.report(_skipped(foreseen, awaited, bool(failures)))
        else:
            operation, problems = _attempt(goal, foreseen, shared_problems, context)
        done += [operation] if operation else []
        failures += problems
        if isinstance(goal, ToInstall) and operation and not operation.unfinished:
            not_done.discard(goal.name)
        elif isinstance(goal, ToInstall):
            not_done.add(goal.name)
    if failures:
        raise UnfinishedError(failures, Outcome(tuple(done)))
    return Outcome(tuple(done))


def _skipped(operation: Operation, awaited: list[str], after_a_failure: bool) -> list[Finding]:
    name, names = operation.install.name, ", ".join(awaited)
    if not isinstance(operation.goal, ToInstall):
        return [Finding("note", f"{operation.install.label} is not pruned until this is done: {names}")]
    level: Level = "error" if after_a_failure else "note"  # else a driver waits for its reboot
    return about(name, [Finding(level, f"skipped, since it needs {names}")])


def _attempt(
    goal: Goal, foreseen: Operation, shared_problems: list[Finding], context: Context
) -> tuple[Operation | None, list[Finding]]:
    """What was done, if anything, and what went wrong."""
    if not foreseen.has_work and not errors_in(foreseen.findings):
        return foreseen, []
    # The forecast only assumed what the operations before this one would do.
    operation = plan_operation(goal, context.machine.afresh(), context.options)
    problems = context.report(operation.findings)
    if isinstance(goal, ToInstall):
        problems += [problem for problem in shared_problems if problem.component == goal.name]
    if problems:
        return None, problems
    return _perform(operation, context) if operation.has_work else (operation, [])


def _perform(operation: Operation, context: Context) -> tuple[Operation | None, list[Finding]]:
    recorder = Recorder(operation, context)
    try:
        with disk_errors(operation.install.target):
            for backend in backends_for(operation, context.options):
                backend.perform(operation, recorder)
    except GpusetupError as error:
        in_part = (
            replace(recorder.so_far(), unfinished=True) if operation.new and recorder.committed else None
        )
        return in_part, about(operation.install.name, error.findings)
    return recorder.so_far(), []
