"""Make the machine match a plan: resolve, preview and check everything, then commit one by one."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.context import Context
from gpusetup.download.cache import Cache
from gpusetup.engine import preflight
from gpusetup.engine.context import begin
from gpusetup.engine.options import Options, access_for
from gpusetup.engine.preview import Preview, preview
from gpusetup.engine.resolve import resolve, selected
from gpusetup.engine.uninstall import preview_removals, remove_all
from gpusetup.errors import Finding, GpusetupError, about, disk_errors
from gpusetup.kinds import KINDS, build_of
from gpusetup.model.operation import Goal, Operation, Outcome, UnfinishedError
from gpusetup.model.plan import Plan
from gpusetup.model.receipt import Receipt
from gpusetup.plan.order import requirements
from gpusetup.reconcile.guests import check_guests
from gpusetup.reporter import Reporter, report
from gpusetup.state.lockfile import lock_path
from gpusetup.state.machine import Machine


def apply(plan: Plan, options: Options, reporter: Reporter) -> Outcome:
    with begin(reporter, dry_run=options.dry_run) as context:
        access = access_for(context.home.cache, options)
        goals, findings = resolve(plan, context.machine.state, options, access)
        # A component that could not be resolved must not be taken for one that has left the plan.
        stale = _stale(plan, goals, context.machine, options.only) if options.prune and not findings else []

        after = context.machine.copy()
        # Pruning comes last, so that a failure leaves the old install, unless that is in the new one's way.
        in_the_way = [receipt for receipt in stale if any(_overlap(receipt, goal.receipt) for goal in goals)]
        first, early_problems = preview_removals(in_the_way, plan.name, after, options)
        findings += [*early_problems, *preflight.check_places(goals, after)]
        previews = list(_preview_each(goals, after, options, access.cache, reporter, findings))
        last, problems = preview_removals(
            [one for one in stale if one not in in_the_way], plan.name, after, options
        )
        foreseen = Outcome((*first, *(one.operation for one in previews), *last), dry_run=True)
        findings += [*problems, *check_guests(foreseen.revisions, after), *_neighbours(previews, after)]
        if foreseen.changed:
            findings += preflight.check_home(context.home, bool(foreseen.downloads))
        if not options.skip_checks:
            findings += preflight.check_room(list(_room_needed(previews, access.cache)))
            findings += _check_versions(plan, goals, foreseen, options)
        if options.upgrade and os.path.exists(lock_path(plan)):
            fix = "Run `gpusetup lock --upgrade` too, or the next apply goes back to it."
            findings.append(Finding("warning", f"--upgrade passes over {lock_path(plan)}", fix))

        if problems := report(findings, reporter):
            raise UnfinishedError(problems, foreseen if options.dry_run else Outcome())
        if options.dry_run:
            return foreseen
        done, failures = remove_all(first, plan.name, context, options)
        if not failures:
            installed, failures = _carry_out(previews, context, options, access.cache)
            done += installed
        if not failures:
            removed, failures = remove_all(last, plan.name, context, options)
            done += removed
        if failures:
            raise UnfinishedError(failures, Outcome(tuple(done)))
        return Outcome(tuple(done))


def _check_versions(plan: Plan, goals: list[Goal], foreseen: Outcome, options: Options) -> list[Finding]:
    """Only when a version is about to change: what is installed already is for `doctor` to judge."""
    settled = all(operation.verb not in ("install", "upgrade") for operation in foreseen.revisions)
    names = [component.name for component in selected(plan, options.only)]
    if settled and len(goals) == len(names):
        return []
    if not plan.framework and all(component.kind == "custom" for component in plan.components):
        return []
    from gpusetup.doctor.check import check_plan
    from gpusetup.host.hardware import detect

    findings = check_plan(plan, goals, detect(), names)
    return [
        replace(one, fix=f"{one.fix} --skip-checks goes on regardless.".strip())
        if one.level == "error"
        else one
        for one in findings
    ]


def _stale(plan: Plan, goals: list[Goal], machine: Machine, only: tuple[str, ...]) -> list[Receipt]:
    wanted = {goal.receipt.id for goal in goals}
    claimed = (receipt for receipt in machine.state.receipts.values() if plan.name in receipt.plans)
    return [receipt for receipt in claimed if receipt.id not in wanted and (not only or receipt.name in only)]


def _overlap(old: Receipt, new: Receipt) -> bool:
    outside = (key for key in new.files if key.startswith("/"))
    return (old.target == new.target and not old.guest) or any(key in old.files for key in outside)


def _preview_each(
    goals: list[Goal],
    machine: Machine,
    options: Options,
    cache: Cache,
    reporter: Reporter,
    findings: list[Finding],
) -> Iterator[Preview]:
    """Each against the machine as those before it would leave it. Adds to `findings`."""
    for goal in goals:
        try:
            with disk_errors(goal.receipt.target):
                foreseen = preview(goal, machine, options, cache, reporter)
        except GpusetupError as error:
            findings += about(goal.receipt.name, error.findings)
        else:
            findings += [*foreseen.operation.findings, *preflight.check_rights(foreseen.operation)]
            yield foreseen


def _room_needed(previews: list[Preview], cache: Cache) -> Iterator[tuple[str, int]]:
    for artifact in Outcome(tuple(one.operation for one in previews)).downloads:
        yield cache.folder, artifact.size or 0
    for receipt in (one.goal.receipt for one in previews if one.unpacks):
        packed = sum(artifact.size or 0 for artifact in receipt.package.artifacts if not artifact.var)
        yield receipt.target, int(packed * KINDS[receipt.kind].least_growth(build_of(receipt)))


def _neighbours(previews: list[Preview], machine: Machine) -> Iterator[Finding]:
    """Installs that this plan no longer names, and other plans that a change affects."""
    wanted = {one.goal.receipt.id for one in previews}
    for one in previews:
        receipt, old = one.goal.receipt, one.operation.old
        for other in machine.others(receipt.id):
            if (
                other.id[1] == receipt.id[1]
                and other.id not in wanted
                and (not old or one.goal.plan.name in other.plans)
            ):
                pruning = ", as does --prune" if one.goal.plan.name in other.plans else ""
                message = f"{other.label} is also installed, at {other.target}"
                yield Finding("note", message, f"`gpusetup uninstall {other.target}` removes it{pruning}.")
        if (
            old
            and old.version != receipt.version
            and (plans := [p for p in old.plans if p != one.goal.plan.name])
        ):
            yield Finding("warning", f"{old.label} at {old.target} is also claimed by {', '.join(plans)}")


def _carry_out(
    previews: list[Preview], context: Context, options: Options, cache: Cache
) -> tuple[list[Operation], list[Finding]]:
    """A failure keeps what is done, and skips only the components that need the failed one."""
    done: list[Operation] = []
    failures: list[Finding] = []
    ready: set[str] = set()
    for one in previews:
        name = one.goal.component.name
        if lacking := [need for need in requirements(one.goal.component) if need not in ready]:
            skipped = Finding("error", f"{name}: skipped, since it needs {', '.join(lacking)}")
            if failures:
                failures.append(skipped)
            else:  # a driver waits for its reboot
                context.reporter.finding(replace(skipped, level="note"))
            continue
        try:
            with disk_errors(one.goal.receipt.target):
                done.append(_install(one, context, options, cache))
            ready |= set() if done[-1].unfinished else {name}
        except GpusetupError as error:
            failures += about(name, error.findings)
            done += error.outcome.revisions if isinstance(error, UnfinishedError) else ()
    return done, failures


def _install(foreseen: Preview, context: Context, options: Options, cache: Cache) -> Operation:
    if not foreseen.has_work:
        return foreseen.operation
    from gpusetup.engine.install import install

    return install(foreseen.goal, context, options, cache)
