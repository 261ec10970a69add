"""Parse the arguments of `gpusetup env`, call `commands/env.py`, and print the environment."""

import os

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.shells import FORMATTERS
from gpusetup.cli.output.terminal import echo
from gpusetup.commands.env import env, env_for_build
from gpusetup.commands.env_github import export_to_github
from gpusetup.commands.shared.default_plan import find_default_plan
from gpusetup.system.programs import DEFAULT_SHELL

_GITHUB = "github"


@click.command(
    "env",
    epilog=options.format_examples("env cuda > cuda.sh && . ./cuda.sh", "env cuda@12.9 --shell modulefile"),
)
@click.argument("what", required=False, shell_complete=options.complete_install_names)
@options.for_option
@click.option(
    "--shell",
    type=click.Choice([*FORMATTERS, _GITHUB]),
    default=DEFAULT_SHELL,
    help="The shell to print it for. The default is sh, or powershell on Windows. "
    "github appends it to the files that GITHUB_ENV and GITHUB_PATH name.",
)
@options.set_option
@options.json_option
def command(what: str | None, for_env: str | None, shell: str, vars: dict[str, str], as_json: bool) -> None:
    """Print the environment of an install, a plan, or a build."""
    # Others read a modulefile, an image and a job's log, so these must hold no private value.
    public_only = shell in ("modulefile", "dockerfile", _GITHUB)
    if for_env is None:
        if what is None:
            what = find_default_plan()
        environment = env(what, vars, TerminalReporter(), public_only=public_only)
    elif what is None:
        environment = env_for_build(for_env, TerminalReporter(), public_only=public_only)
    else:
        raise click.UsageError("give either WHAT or --for")
    if as_json:
        print_json({"values": environment.values, "paths": environment.paths})
    elif shell == _GITHUB:
        echo(f"Set for the later steps: {', '.join(export_to_github(environment))}", err=True)
    else:
        lines = FORMATTERS[shell](environment)
        echo(os.fsencode("\n".join(lines)))  # As bytes, so that paths come out exactly as they are on disk.
