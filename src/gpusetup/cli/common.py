"""Options and endings that several commands share."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from gpusetup.cli.terminal import say, show_findings
from gpusetup.errors import Finding, errors_in

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
dry_run_option = click.option(
    "-n", "--dry-run", is_flag=True, help="Show what would be done, and do nothing."
)
force_option = click.option(
    "--force", is_flag=True, help="Move edited and foreign files to a backup, and go on."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="List every file, and show programs' output."
)
exit_code_option = click.option("--exit-code", is_flag=True, help="Exit with 3 if there are or were changes.")


def _assignments(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


set_option = click.option(
    "--set",
    "vars",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_assignments,
    help="Override one of the plan's vars.",
)


def example(*commands: str) -> str:
    """An epilog for --help."""
    return "\b\nExample:\n" + "\n".join(f"  gpusetup {command}" for command in commands)


def print_json(value: dict[str, Any]) -> None:
    say(json.dumps(value, indent=2, default=msgspec.structs.asdict))


def end_with_findings(findings: Sequence[Finding], all_well: str, as_json: bool, **more: Any) -> None:
    """Print findings as a command's result, and exit 1 if any is an error."""
    problems = errors_in(findings)
    if as_json:
        error = (
            {"message": "\n".join(one.message for one in problems), "hint": problems[0].fix}
            if problems
            else None
        )
        print_json({**more, "findings": findings, **({"error": error} if error else {})})
    else:
        show_findings(findings, err=False)
        if not problems:
            say(all_well)
    if problems:
        sys.exit(1)
