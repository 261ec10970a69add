"""Bring one install to its goal: its files in one transaction, then its programs."""

from functools import cache as once

from msgspec.structs import replace

from gpusetup.context import Context
from gpusetup.download.cache import Cache
from gpusetup.download.obtain import fetch_all
from gpusetup.engine.options import Options
from gpusetup.engine.preview import Preview, preview, revise_goal
from gpusetup.errors import GpusetupError, RefusedError, about, errors_in
from gpusetup.model.operation import Goal, Operation, Outcome, UnfinishedError
from gpusetup.model.package import Artifact
from gpusetup.reporter import Reporter
from gpusetup.sources import remotes
from gpusetup.staging.stage import check_links, stage
from gpusetup.state.commit import make_root, schedule
from gpusetup.state.transaction import transaction


def install(goal: Goal, context: Context, options: Options, cache: Cache) -> Operation:
    # Again, since the first preview only assumed what earlier components would do.
    foreseen = preview(goal, context.machine.copy(), options, cache, context.reporter)
    _refuse_conflicts(foreseen.operation)
    goal = foreseen.goal
    paths: dict[str, str] = {}
    if foreseen.fetches and not foreseen.unpacks:
        goal, paths = _fetch_programs(goal, cache, context.reporter)
        _warn_of_first_use(foreseen, goal.receipt.package.artifacts, context.reporter)
    operation = _commit_files(goal, foreseen, context, options, cache)
    pinned = {artifact.origin: artifact for artifact in operation.install.package.artifacts}
    operation = replace(
        operation, downloads=tuple(pinned[one.origin] for one in foreseen.operation.downloads)
    )
    context.machine.assume(goal.receipt.id, operation.new, {})
    if not goal.component.steps and not foreseen.driver:
        return operation
    return _run_programs(
        _pinned(goal, operation.install.package.artifacts), foreseen, operation, paths, context, cache
    )


def _commit_files(
    goal: Goal, foreseen: Preview, context: Context, options: Options, cache: Cache
) -> Operation:
    if not foreseen.unpacks:
        operation = revise_goal(goal, foreseen.tree, context.machine.copy(), force=options.force)
        if not operation.changed:
            return operation
    with transaction(context.home.state, context.reporter) as work:
        root = make_root(work, goal.receipt.target)
        if foreseen.unpacks:
            staged = stage(goal, cache, context.reporter, root)
            _warn_of_first_use(foreseen, staged.artifacts, context.reporter)
            goal = _pinned(goal, staged.artifacts)
            operation = revise_goal(goal, staged.tree, context.machine.copy(), force=options.force)
        _refuse_conflicts(operation)
        check_links(goal, operation.install.files)
        schedule(operation, work, context.home.state, root, goal.texts)
    return operation


def _run_programs(
    goal: Goal, foreseen: Preview, operation: Operation, paths: dict[str, str], context: Context, cache: Cache
) -> Operation:
    from gpusetup.backends.recorder import Recorder
    from gpusetup.backends.runfile_driver import installer, status
    from gpusetup.backends.steps import runner

    recorder, work = Recorder(operation.install, context, goal.plan.secrets), foreseen.driver
    downloads = once(lambda: paths or _fetch_programs(goal, cache, context.reporter)[1])

    def so_far() -> Operation:
        changes = (*operation.changes, *recorder.changes)
        reboot = bool(work and (work.waits_for_reboot or status.needs_reboot(recorder.receipt)))
        rewritten = recorder.receipt != operation.old or operation.rewrites_receipt
        return replace(
            operation,
            new=recorder.receipt,
            changes=changes,
            reboot_required=reboot,
            rewrites_receipt=rewritten,
        )

    try:
        if work:
            installer.run_driver(work, recorder, downloads)
        if not (work and work.waits_for_reboot):
            runner.run_steps(goal, recorder, downloads)
    except GpusetupError as error:
        raise UnfinishedError(list(error.findings), Outcome((replace(so_far(), unfinished=True),))) from None
    return replace(so_far(), unfinished=bool(work and work.waits_for_reboot))


def _fetch_programs(goal: Goal, cache: Cache, reporter: Reporter) -> tuple[Goal, dict[str, str]]:
    """The downloads that are handed to programs, verified; and the goal with their checksums."""
    obtained = fetch_all([request for request in remotes(goal) if request.artifact.var], cache, reporter)
    fetched = {one.artifact.var: one for one in obtained}
    artifacts = (fetched[one.var].artifact if one.var else one for one in goal.receipt.package.artifacts)
    if goal.receipt.kind == "driver" and obtained:
        from gpusetup.backends.runfile_driver.installer import runfile_version

        runfile_version(obtained[0].path, goal.receipt)
    return _pinned(goal, tuple(artifacts)), {name: one.path for name, one in fetched.items()}


def _pinned(goal: Goal, artifacts: tuple[Artifact, ...]) -> Goal:
    package = replace(goal.receipt.package, artifacts=artifacts)
    return replace(goal, receipt=replace(goal.receipt, package=package))


def _refuse_conflicts(operation: Operation) -> None:
    if conflicts := errors_in(operation.findings):
        raise RefusedError(about(operation.install.name, conflicts))


def _warn_of_first_use(foreseen: Preview, artifacts: tuple[Artifact, ...], reporter: Reporter) -> None:
    goal, old = foreseen.goal, foreseen.operation.old
    known = {artifact.sha256 for artifact in old.package.artifacts} if old else set()
    known |= {download.sha256 for download in goal.component.downloads}
    for before, artifact in zip(goal.receipt.package.artifacts, artifacts, strict=True):
        if (not before.sha256 or before.is_local) and artifact.sha256 not in known:
            fix = f"To pin it, run `gpusetup lock`, or add to its download: sha256: {artifact.sha256}"
            reporter.warn(f"{artifact.name} has no checksum in the plan, and is trusted on first use", fix)
