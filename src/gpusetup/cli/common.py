"""Options and endings that several commands share."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import click
import msgspec

from gpusetup.api import installs
from gpusetup.cli.terminal import say, show_findings
from gpusetup.engine.options import Options
from gpusetup.errors import Finding, GpusetupError, errors_in
from gpusetup.sources import SOURCES

F = TypeVar("F", bound=Callable[..., Any])

upgrade_option = click.option(
    "--upgrade", is_flag=True, help="Resolve versions afresh instead of keeping pins."
)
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


def source_options(command: F) -> F:
    click.option("--offline", is_flag=True, help="Use no network.")(command)
    click.option("--mirror", metavar="URL", help="Put this before the path of a source's addresses.")(command)
    return click.option(
        "--source", type=click.Choice(list(SOURCES)), help="Use this source for all that it has."
    )(command)


def options_from(flags: dict[str, Any]) -> Options:
    return Options(**{name: value for name, value in flags.items() if value})


def installed_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    """Completions for WHAT; paths, if no install fits."""
    from click.shell_completion import CompletionItem

    names = set()
    with suppress(GpusetupError):
        for install in installs():
            names |= {install.name, f"{install.name}@{install.version}".rstrip("@")}
    return sorted(name for name in names if name.startswith(typed)) or [CompletionItem(typed, type="file")]


plan_argument = click.argument("plan", type=click.Path())
what_argument = click.argument("what", shell_complete=installed_names)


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
