"""`gpusetup env`"""

import os

import click

from gpusetup import api
from gpusetup.cli import options
from gpusetup.cli.endings import print_json
from gpusetup.cli.shells import SHELLS
from gpusetup.cli.terminal import TerminalReporter, say


@click.command(
    "env", epilog=options.example("env cuda > cuda.sh && . ./cuda.sh", "env cuda@12.9 --shell modulefile")
)
@options.what_argument
@click.option(
    "--shell", type=click.Choice(list(SHELLS)), default="sh", show_default=True, help="What will load it."
)
@options.set_option
@options.json_option
def command(what: str, shell: str, vars: dict[str, str], as_json: bool) -> None:
    """Print the environment of an install, or of all that a plan claims."""
    environment = api.environment(what, vars, TerminalReporter())
    if as_json:
        print_json({"values": environment.values, "paths": environment.paths})
    else:
        say(os.fsencode("\n".join(SHELLS[shell](environment))))
