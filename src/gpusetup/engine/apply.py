"""Make the machine match a plan: resolve, preview and check everything, then commit one by one."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.download.cache import Cache
from gpusetup.engine import preflight
from gpusetup.engine.changes import Outcome, Revision, UnfinishedError
from gpusetup.engine.goals import Goal
from gpusetup.engine.options import Options
from gpusetup.engine.preview import Preview, preview
from gpusetup.engine.resolve import resolve
from gpusetup.engine.revise import assume
from gpusetup.engine.run import Run, begin
from gpusetup.engine.survey import Survey
from gpusetup.errors import Finding, GpusetupError, UsageError, about, disk_errors, errors_in
from gpusetup.kinds import KINDS
from gpusetup.plan.model import Plan
from gpusetup.plan.order import requirements
from gpusetup.reporter import Reporter
from gpusetup.sources.release import Access


def apply(plan: Plan, options: Options, reporter: Reporter) -> Outcome:
    with begin(reporter, dry_run=options.dry_run) as run:
        access = access_for(run.home.cache, options)
        goals, findings = resolve(plan, run.survey.state, options, access)
        previews = _preview_all(goals, run, options, access.cache, findings)
        for finding in dict.fromkeys(findings):
            if finding.level != "error":
                reporter.finding(finding)
        foreseen = Outcome(tuple(one.revision for one in previews), dry_run=True)
        if problems := errors_in(findings):
            raise UnfinishedError(problems, foreseen if options.dry_run else Outcome())
        return foreseen if options.dry_run else _carry_out(previews, run, options, access.cache)


def access_for(cache_folder: str, options: Options) -> Access:
    mirror = (options.mirror or os.environ.get("GPUSETUP_MIRROR", "")).rstrip("/")
    if mirror and (not mirror.startswith(("http://", "https://")) or "?" in mirror):
        raise UsageError(
            "the mirror is not a web address without a query", "Write --mirror https://host/path."
        )
    return Access(Cache(cache_folder, options.offline), mirror)


def _preview_all(
    goals: list[Goal], run: Run, options: Options, cache: Cache, findings: list[Finding]
) -> list[Preview]:
    """Each against the machine as those before it would leave it. Adds to `findings`."""
    survey = run.survey.copy()
    findings += preflight.check_places(goals, survey)
    previews = []
    for goal in goals:
        try:
            with disk_errors(goal.receipt.target):
                previews.append(preview(goal, survey, options, cache, run.reporter))
        except GpusetupError as error:
            findings += about(goal.receipt.name, error)
            continue
        revision = previews[-1].revision
        findings += [*revision.findings, *preflight.check_rights(revision)]
        assume(revision, survey)
    findings += _neighbours(previews, survey)
    if any(one.revision.changed for one in previews):
        findings += preflight.check_home(run.home, any(one.revision.downloads for one in previews))
    if not options.skip_checks:
        findings += preflight.check_room(list(_room_needed(previews, cache)))
    return previews


def _room_needed(previews: list[Preview], cache: Cache) -> Iterator[tuple[str, int]]:
    for artifact in Outcome(tuple(one.revision for one in previews)).downloads:
        yield cache.folder, artifact.size or 0
    for receipt in (one.goal.receipt for one in previews if one.unpacks):
        packed = sum(artifact.size or 0 for artifact in receipt.release.artifacts if not artifact.var)
        yield receipt.target, int(packed * KINDS[receipt.kind].least_growth(receipt.build))


def _neighbours(previews: list[Preview], survey: Survey) -> Iterator[Finding]:
    """Installs that this plan no longer names, and other plans that a change affects."""
    wanted = {one.goal.receipt.id for one in previews}
    for one in previews:
        receipt, old = one.goal.receipt, one.revision.old
        for other in survey.others(receipt.id):
            if (
                other.id[1] == receipt.id[1]
                and other.id not in wanted
                and (not old or one.goal.plan in other.plans)
            ):
                message = f"{other.label} is also installed, at {other.target}"
                yield Finding("note", message, f"`gpusetup uninstall {other.target}` removes it.")
        if old and old.version != receipt.version and (plans := [p for p in old.plans if p != one.goal.plan]):
            yield Finding("warning", f"{old.label} at {old.target} is also claimed by {', '.join(plans)}")


def _carry_out(previews: list[Preview], run: Run, options: Options, cache: Cache) -> Outcome:
    """A failure keeps what is done, and skips only the components that need the failed one."""
    done: dict[str, Revision] = {}
    failures: list[Finding] = []
    for one in previews:
        name = one.goal.component.name
        if lacking := [need for need in requirements(one.goal.component) if need not in done]:
            failures.append(Finding("error", f"{name}: skipped, since it needs {', '.join(lacking)}"))
        elif not one.revision.changed:
            done[name] = one.revision
        else:
            from gpusetup.engine.install import install

            try:
                with disk_errors(one.goal.receipt.target):
                    done[name] = install(one.goal, replace(run, survey=run.survey.copy()), options, cache)
                run.survey.assume(one.goal.receipt.id, done[name].new, {})
            except GpusetupError as error:
                failures += about(name, error)
    outcome = Outcome(tuple(done.values()))
    if failures:
        raise UnfinishedError(failures, outcome)
    return outcome
