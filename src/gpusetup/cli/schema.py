"""Parse the arguments of `gpusetup schema`, call `commands/schema.py`, and print the schema."""

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.commands.schema import schema


@click.command("schema", epilog=options.format_examples("schema > gpusetup.schema.json"))
@click.option("--json", is_flag=True, expose_value=False, help="Has no effect: the output is always JSON.")
def command() -> None:
    """Print the JSON Schema of plans, for completion and checking in an editor."""
    print_json(schema())
