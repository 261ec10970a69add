"""The commands that change a machine."""

import sys
from collections.abc import Callable
from typing import Any

import click

from gpusetup import api
from gpusetup.cli import common
from gpusetup.cli.outcome import as_json as outcome_json
from gpusetup.cli.outcome import show_outcome
from gpusetup.cli.terminal import TerminalReporter, plain, say
from gpusetup.engine.apply import apply as apply_plan
from gpusetup.engine.changes import Outcome, UnfinishedError
from gpusetup.engine.options import Options
from gpusetup.plan.format import SOURCES
from gpusetup.plan.load import load_plan

source_option = click.option(
    "--source", type=click.Choice(SOURCES), help="Use this source for all that it has."
)
mirror_option = click.option(
    "--mirror", metavar="URL", help="Put this before the path of a source's addresses."
)
offline_option = click.option("--offline", is_flag=True, help="Use no network.")


@click.command(epilog=common.example("apply plan.yaml --dry-run", "apply plan.yaml --set root=/data"))
@click.argument("plan", type=click.Path())
@common.dry_run_option
@click.option("--only", multiple=True, metavar="NAME", help="Only this component, and what it needs.")
@common.set_option
@source_option
@mirror_option
@offline_option
@click.option("--upgrade", is_flag=True, help="Resolve versions afresh instead of keeping what is pinned.")
@common.force_option
@click.option("--skip-checks", is_flag=True, help="Skip the checks of disk space and compatibility.")
@common.exit_code_option
@common.verbose_option
@common.json_option
def apply(
    plan: str, vars: dict[str, str], exit_code: bool, verbose: bool, as_json: bool, **flags: Any
) -> None:
    """Make this machine match a plan."""
    options = Options(list_files=verbose, **{name: value for name, value in flags.items() if value})
    _conclude(
        lambda reporter: apply_plan(load_plan(plan, vars), options, reporter), exit_code, verbose, as_json
    )


@click.command(epilog=common.example("uninstall nsight-compute", "uninstall plan.yaml --dry-run"))
@click.argument("what")
@common.dry_run_option
@common.force_option
@common.set_option
@common.exit_code_option
@common.verbose_option
@common.json_option
def uninstall(what: str, exit_code: bool, verbose: bool, as_json: bool, **flags: Any) -> None:
    """Remove an install, and put back what it displaced.

    WHAT is NAME, NAME@VERSION, a target's path, or a plan for all that it claims.
    """
    nothing = f"Nothing to remove: no install matches `{what}`. `gpusetup list` shows what there is."
    _conclude(
        lambda reporter: api.uninstall(what, reporter=reporter, **flags), exit_code, verbose, as_json, nothing
    )


def _conclude(
    work: Callable[[TerminalReporter], Outcome],
    exit_code: bool,
    verbose: bool,
    as_json: bool,
    nothing: str = "",
) -> None:
    reporter = TerminalReporter(verbose)
    try:
        outcome = work(reporter)
    except UnfinishedError as error:
        if error.outcome.changed and not as_json:
            show_outcome(error.outcome, verbose)
        raise
    if as_json:
        common.print_json({**outcome_json(outcome, verbose), "findings": reporter.findings})
    elif nothing and not outcome.revisions:
        say(plain(nothing))
    else:
        show_outcome(outcome, verbose)
    if exit_code and outcome.changed:
        sys.exit(3)
