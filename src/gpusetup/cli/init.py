"""Parse the arguments of `gpusetup init`, call `commands/init.py`, and print the plan."""

import os
from typing import Any

import click
from click.core import ParameterSource

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import echo, gpusetup_command, print_table, quote_path
from gpusetup.commands.init import describe_examples, init
from gpusetup.common.errors import RefusedError


def _complete_example_names(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    return [name for name in describe_examples() if name.startswith(prefix)]


@click.command(
    "init", epilog=options.format_examples("init nsight-compute", 'init --for "tensorflow 2.1" --gpu V100')
)
@click.argument("example", required=False, shell_complete=_complete_example_names)
@click.option(
    "--for",
    "framework",
    metavar="ENV",
    help='Choose versions for this Python environment, or a framework such as "tensorflow 2.1".',
)
@options.gpu_option
@options.driver_option
@click.option(
    "-o",
    "--output",
    default="gpusetup.yaml",
    show_default=True,
    metavar="FILE",
    help="The file to write, or - for stdout.",
)
@click.option("--list", "list_examples", is_flag=True, help="Describe the examples.")
@options.json_option
def command(output: str, list_examples: bool, as_json: bool, **flags: Any) -> None:
    """Write a commented plan: an example (cuda-cudnn by default), or one for a framework."""
    if list_examples:
        _print_examples(as_json)
        return
    flags = options.drop_unset(flags)
    has_framework = "framework" in flags
    has_hardware = "gpu" in flags or "driver" in flags
    if (has_framework and "example" in flags) or (has_hardware and not has_framework):
        raise click.UsageError("give either an EXAMPLE or --for; --gpu and --driver require --for")

    is_default_name = click.get_current_context().get_parameter_source("output") is ParameterSource.DEFAULT
    if is_default_name and os.path.lexists("plan.yaml"):
        message = f"plan.yaml exists, and commands would take a new {output} in its place"
        raise RefusedError(message, "Name the new file with -o.")
    path = None if output == "-" else output
    text = init(path, reporter=TerminalReporter(), **flags)
    if as_json:
        print_json({"path": output, "text": text})
    elif output == "-":
        echo(text.rstrip())
    else:
        echo(f"{text}\nWrote {output}. Next: {gpusetup_command()} apply {quote_path(output)} --dry-run")


def _print_examples(as_json: bool) -> None:
    if as_json:
        print_json({"examples": describe_examples()})
    else:
        print_table(list(describe_examples().items()))
