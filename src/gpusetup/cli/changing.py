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
from gpusetup.model.operation import Outcome, UnfinishedError
from gpusetup.plan.load import load_plan


@click.command(epilog=common.example("apply plan.yaml --dry-run", "apply plan.yaml --set root=/data"))
@common.plan_argument
@common.dry_run_option
@click.option("--only", multiple=True, metavar="NAME", help="Only this component, and what it needs.")
@common.set_option
@common.source_options
@click.option(
    "--from", "from_folder", metavar="DIR", help="Take pins and files from a folder that `fetch --to` wrote."
)
@common.upgrade_option
@click.option("--prune", is_flag=True, help="Then remove what the plan claimed and no longer names.")
@common.force_option
@click.option("--skip-checks", is_flag=True, help="Skip the checks of disk space and compatibility.")
@common.exit_code_option
@common.verbose_option
@common.json_option
def apply(
    plan: str, vars: dict[str, str], exit_code: bool, verbose: bool, as_json: bool, **flags: Any
) -> None:
    """Make this machine match a plan."""
    options = common.options_from(flags | {"list_files": verbose})
    _conclude(
        lambda reporter: apply_plan(load_plan(plan, vars), options, reporter), exit_code, verbose, as_json
    )


@click.command(epilog=common.example("uninstall nsight-compute", "uninstall plan.yaml --dry-run"))
@common.what_argument
@common.dry_run_option
@common.force_option
@click.option("--skip-undo", is_flag=True, help="Run no undo command and no driver's uninstaller.")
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


@click.command(epilog=common.example("use cuda@12.9"))
@common.what_argument
@common.dry_run_option
@common.force_option
@common.exit_code_option
@common.json_option
def use(what: str, exit_code: bool, as_json: bool, **flags: Any) -> None:
    """Point the links that several installs share at this one."""
    from gpusetup.engine.use import use as switch

    _conclude(lambda reporter: switch(what, reporter, **flags), exit_code, False, as_json)


@click.command(epilog=common.example("adopt /usr/local/NVIDIA-Nsight-Compute-2023.3 --dry-run"))
@click.argument("folder", metavar="DIR", type=click.Path())
@common.dry_run_option
@common.exit_code_option
@common.json_option
def adopt(folder: str, dry_run: bool, exit_code: bool, as_json: bool) -> None:
    """Take over an install made by hand, with the links into it, so that uninstall can remove it."""
    from gpusetup.engine.adopt import adopt as take_over

    _conclude(lambda reporter: take_over(folder, reporter, dry_run=dry_run), exit_code, False, as_json)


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
