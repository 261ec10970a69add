"""The commands that give an install's environment."""

import os
import sys

import click

from gpusetup.cli import common
from gpusetup.cli.installed import visible_state
from gpusetup.cli.shells import SHELLS
from gpusetup.cli.terminal import TerminalReporter, show_findings
from gpusetup.engine.select import select_in_use
from gpusetup.environment import applied, environment_of
from gpusetup.errors import Finding
from gpusetup.kinds.kind import Environment
from gpusetup.system.programs import become


def _environment(what: str, vars: dict[str, str]) -> Environment:
    state = visible_state()
    return environment_of(select_in_use(what, state, vars), state.receipts, TerminalReporter())


@click.command(epilog=common.example("env cuda > cuda.sh && . ./cuda.sh", "env cuda@12.9 --shell modulefile"))
@common.what_argument
@click.option(
    "--shell", type=click.Choice(list(SHELLS)), default="sh", show_default=True, help="What will load it."
)
@common.set_option
@common.json_option
def env(what: str, shell: str, vars: dict[str, str], as_json: bool) -> None:
    """Print the environment of an install, or of all that a plan claims."""
    environment = _environment(what, vars)
    if as_json:
        common.print_json({"values": environment.values, "paths": environment.paths})
    else:
        click.echo(os.fsencode("\n".join(SHELLS[shell](environment))))


@click.command(
    "exec",
    epilog=common.example("exec cuda -- nvcc --version"),
    context_settings={"ignore_unknown_options": True},  # people forget the --
)
@common.what_argument
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@common.set_option
def exec_command(what: str, command: tuple[str, ...], vars: dict[str, str]) -> None:
    """Run one command in the environment of an install, or of a plan. The exit status is the command's."""
    variables = applied(_environment(what, vars), os.environ)
    try:
        become(command, variables)
    except OSError as error:
        fix = f"`gpusetup env {what}` shows what is added to PATH."
        show_findings([Finding("error", f"cannot run {command[0]}: {error.strerror}", fix)], err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
