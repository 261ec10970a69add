"""`gpusetup exec`"""

import sys
from itertools import takewhile

import click

from gpusetup import api
from gpusetup.cli import options
from gpusetup.cli.terminal import TerminalReporter, show_findings
from gpusetup.errors import Finding
from gpusetup.system.programs import become


class _Exec(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """People forget the --, and all from the command's first word on is the command's in any case."""
        words = [
            position
            for position, word in enumerate(takewhile(lambda word: word != "--", arguments))
            if not word.startswith("-") and arguments[position - 1 : position] != ["--set"]
        ]
        if len(words) > 1:
            arguments = [*arguments[: words[1]], "--", *arguments[words[1] :]]
        return super().parse_args(context, arguments)


@click.command(
    "exec",
    epilog=options.example("exec cuda -- nvcc --version"),
    cls=_Exec,
)
@options.what_argument
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@options.set_option
def command(what: str, command: tuple[str, ...], vars: dict[str, str]) -> None:
    """Run one command in the environment of an install, or of a plan. The exit status is the command's."""
    variables = api.variables_for(what, command[0], vars, TerminalReporter())
    try:
        become(command, variables)
    except OSError as error:
        fix = f"`gpusetup env {what}` shows what is added to PATH."
        show_findings([Finding("error", f"cannot run {command[0]}: {error.strerror}", fix)], err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
