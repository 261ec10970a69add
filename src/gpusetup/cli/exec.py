"""`gpusetup exec`"""

import sys

import click

from gpusetup import api
from gpusetup.cli import options
from gpusetup.cli.terminal import TerminalReporter, show_findings
from gpusetup.errors import Finding
from gpusetup.system.programs import become


@click.command(
    "exec",
    epilog=options.example("exec cuda -- nvcc --version"),
    context_settings={"ignore_unknown_options": True},  # people forget the --
)
@options.what_argument
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@options.set_option
def command(what: str, command: tuple[str, ...], vars: dict[str, str]) -> None:
    """Run one command in the environment of an install, or of a plan. The exit status is the command's."""
    variables = api.variables_for(what, vars, TerminalReporter())
    try:
        become(command, variables)
    except OSError as error:
        fix = f"`gpusetup env {what}` shows what is added to PATH."
        show_findings([Finding("error", f"cannot run {command[0]}: {error.strerror}", fix)], err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
