"""The functions behind `import gpusetup`."""

import os
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.engine.apply import apply as apply_plan
from gpusetup.engine.options import Options
from gpusetup.model.operation import Outcome, UnfinishedError
from gpusetup.model.plan import Plan
from gpusetup.plan.load import load_plan
from gpusetup.reporter import SILENT, Reporter
from gpusetup.state.receipts import read_visible
from gpusetup.system.home import find_home
from gpusetup.wording import note_on


class Install(Struct, frozen=True):
    name: str
    kind: str
    version: str
    target: str


def apply(
    plan: Plan | str | os.PathLike[str],
    *,
    dry_run: bool = False,
    only: Sequence[str] = (),
    source: str = "",
    mirror: str = "",
    offline: bool = False,
    from_folder: str = "",
    upgrade: bool = False,
    prune: bool = False,
    force: bool = False,
    skip_checks: bool = False,
    reporter: Reporter = SILENT,
) -> Outcome:
    """Make the machine match a plan. The arguments are the flags of `gpusetup apply`."""
    options = Options(
        dry_run=dry_run,
        only=tuple(only),
        source=source,
        mirror=mirror,
        offline=offline,
        from_folder=from_folder,
        upgrade=upgrade,
        prune=prune,
        force=force,
        skip_checks=skip_checks,
    )
    return _for_callers(
        lambda: apply_plan(plan if isinstance(plan, Plan) else load_plan(plan), options, reporter)
    )


def uninstall(
    what: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    force: bool = False,
    skip_undo: bool = False,
    vars: Mapping[str, str] | None = None,
    reporter: Reporter = SILENT,
) -> Outcome:
    """Remove an install by NAME, NAME@VERSION or target, or all that a plan file claims."""
    from gpusetup.engine.uninstall import uninstall as remove

    options = Options(dry_run=dry_run, force=force, skip_undo=skip_undo)
    return _for_callers(lambda: remove(os.fspath(what), reporter, options, dict(vars or {})))


def installs() -> list[Install]:
    """What gpusetup has installed for the caller and, for a user, for root."""
    receipts = read_visible(find_home()).receipts.values()
    return [Install(one.name, one.kind, one.version, one.target) for one in receipts]


def _for_callers(command: Callable[[], Outcome]) -> Outcome:
    try:
        return _worded(command())
    except UnfinishedError as error:
        error.outcome = _worded(error.outcome)
        raise


def _worded(outcome: Outcome) -> Outcome:
    operations = (
        replace(operation, changes=tuple(replace(one, note=note_on(one)) for one in operation.changes))
        for operation in outcome.revisions
    )
    return Outcome(tuple(operations), outcome.dry_run)
