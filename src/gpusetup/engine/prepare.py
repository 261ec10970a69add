"""Download, verify and unpack all components before the first commit.

Both functions give the agenda again, with what was learnt on its goals. A component that fails has the
error among its goal's findings, and stops no other.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from gpusetup.context import Context
from gpusetup.download.cache import Cache, locate
from gpusetup.download.obtain import obtain_all
from gpusetup.engine.planning import Forecast
from gpusetup.errors import CannotBeDescribed, Finding, GpusetupError, about, disk_errors
from gpusetup.model.goal import Agenda, ToInstall
from gpusetup.model.operation import Operation
from gpusetup.model.package import Artifact
from gpusetup.model.receipt import TOOLKIT, Receipt
from gpusetup.paths import parents
from gpusetup.reporter import Reporter
from gpusetup.staging.stage import Stager, host_folders, probe
from gpusetup.state.transaction import staging
from gpusetup.system import disk
from gpusetup.system.files import can_write_in, filesystem_of, is_empty, nearest_folder


@contextmanager
def prepare(forecast: Forecast, context: Context) -> Iterator[Agenda]:
    """The staged trees last until the block ends."""
    with staging(context.machine.home.state, context.reporter) as area:

        def make_folder(goal: ToInstall) -> str:
            folder = area.fresh_path(_lasting_folder(goal, forecast))
            disk.make_folder(folder, 0o700)
            return folder

        goals = {goal.name: goal for goal in forecast.agenda.installs}
        operations = _reading(forecast)
        for stager in _obtain(operations, goals, context.cache, context.reporter, make_folder):
            name = stager.goal.name
            with _failure_noted(name, goals, stager.folder):
                goals[name] = _finish(stager, goals, operations[name], forecast)
        yield _with_goals(forecast.agenda, goals)


def read_at_hand(forecast: Forecast, context: Context) -> Agenda:
    """For a dry run: read the files that are at hand, and write none."""
    cache = replace(context.cache, offline=True)

    def is_at_hand(operation: Operation) -> bool:
        return all(locate(cache, artifact) for artifact in operation.reads)

    goals = {goal.name: goal for goal in forecast.agenda.installs}
    operations = {name: one for name, one in _reading(forecast).items() if is_at_hand(one)}
    for stager in _obtain(operations, goals, cache, context.reporter, lambda goal: ""):
        goal = stager.goal
        host = _host_of(goal, goals)
        host_is_unknown = host and host.prepared.tree is None and not os.path.isdir(goal.component.target)
        if is_at_hand(operations[goal.name]) and not host_is_unknown:  # a damaged file has left the cache
            with _failure_noted(goal.name, goals), suppress(CannotBeDescribed):
                goals[goal.name] = stager.finish(host_folders(goal, host.prepared.tree if host else None))
    return _with_goals(forecast.agenda, goals)


def _reading(forecast: Forecast) -> dict[str, Operation]:
    """The operations that need files, by component."""
    return {
        one.goal.name: one for one in forecast.operations if isinstance(one.goal, ToInstall) and one.reads
    }


def _obtain(
    operations: dict[str, Operation],
    goals: dict[str, ToInstall],
    cache: Cache,
    reporter: Reporter,
    make_folder: Callable[[ToInstall], str],
) -> list[Stager]:
    stagers = []
    for name, operation in operations.items():
        with _failure_noted(name, goals):
            folder = make_folder(goals[name]) if operation.unpacks else ""
            stagers.append(Stager(goals[name], operation.reads, folder, cache, reporter))
    obtain_all([stager.batch for stager in stagers])
    return stagers


def _finish(
    stager: Stager, goals: dict[str, ToInstall], operation: Operation, forecast: Forecast
) -> ToInstall:
    host = _host_of(stager.goal, goals)
    folders = host_folders(stager.goal, host.prepared.tree if host else None)
    goal = stager.finish(folders)

    # An earlier program may install what this product needs to start. Then the probe waits for its commit.
    probed = bool(goal.prepared.root) and not _follows_programs(stager.goal, forecast)
    if probed:
        probe(goal, folders)

    pinned = dict(zip(stager.goal.package.artifacts, goal.package.artifacts, strict=True))
    downloaded = tuple(pinned[artifact] for artifact in operation.downloads)
    return replace(
        goal,
        prepared=replace(goal.prepared, probed=probed, downloaded=downloaded),
        findings=(*goal.findings, *_trusted_on_first_use(goal, pinned, operation.old)),
    )


def _trusted_on_first_use(
    goal: ToInstall, pinned: dict[Artifact, Artifact], old: Receipt | None
) -> Iterator[Finding]:
    known = {artifact.sha256 for artifact in old.package.artifacts} if old else set()
    known |= {download.sha256 for download in goal.component.downloads}
    for before, artifact in pinned.items():
        if (not before.sha256 or before.is_local) and artifact.sha256 not in known:
            fix = f"To pin it, run `gpusetup lock`, or add to its download: sha256: {artifact.sha256}"
            yield Finding(
                "warning", f"{artifact.name} has no checksum in the plan, and is trusted on first use", fix
            )


def _host_of(goal: ToInstall, goals: dict[str, ToInstall]) -> ToInstall | None:
    """The goal of the toolkit that a library goes into, if the plan has one."""
    host = (goal.component.target, TOOLKIT) if goal.component.into else None
    return next((other for other in goals.values() if other.id == host), None)


def _follows_programs(goal: ToInstall, forecast: Forecast) -> bool:
    earlier = forecast.operations[: forecast.agenda.goals.index(goal)]
    return any(operation.runs_programs for operation in earlier)


def _lasting_folder(goal: ToInstall, forecast: Forecast) -> str:
    """The nearest folder to a target that will still be there at its commit."""
    target = goal.component.target
    edits = ((change.path, change.edit) for one in forecast.operations for change in one.changes)
    going = {path for path, edit in edits if edit and edit.found}
    folder = nearest_folder(target)
    for path in (target, *parents(target)):
        if path in going:
            folder = nearest_folder(os.path.dirname(path))
    if _follows_programs(goal, forecast):  # which may clear the target, or mount a disk on an empty folder
        while (folder == target or is_empty(folder)) and _can_stage_above(folder):
            folder = os.path.dirname(folder)
    return folder


def _can_stage_above(folder: str) -> bool:
    above = os.path.dirname(folder)
    return above != folder and can_write_in(above) and filesystem_of(above) == filesystem_of(folder)


@contextmanager
def _failure_noted(name: str, goals: dict[str, ToInstall], staged: str = "") -> Iterator[None]:
    goal = goals[name]
    try:
        with disk_errors(goal.component.target):
            yield
    except GpusetupError as error:
        goals[name] = replace(goal, findings=(*goal.findings, *about(name, error.findings)))
        if staged:
            with suppress(OSError):  # the others may need the room; it is tried again in the end
                disk.remove_tree(staged)


def _with_goals(agenda: Agenda, goals: dict[str, ToInstall]) -> Agenda:
    every = (goals[goal.name] if isinstance(goal, ToInstall) else goal for goal in agenda.goals)
    return replace(agenda, goals=tuple(every))
