"""Parse the arguments of `gpusetup versions`, call `commands/versions.py`, and print a table."""

from typing import Any

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import print_table
from gpusetup.commands.versions import versions


@click.command(
    "versions", epilog=options.format_examples("versions cudnn", "versions cuda --source conda-forge")
)
@click.argument("kind", type=click.Choice(options.PRODUCT_NAMES), metavar="KIND")
@options.source_options
@options.json_option
def command(kind: str, as_json: bool, **flags: Any) -> None:
    """List the versions that a source offers for this CPU architecture."""
    available = versions(kind, reporter=TerminalReporter(), **options.drop_unset(flags))
    if as_json:
        print_json({"kind": available.kind, "source": available.source, "versions": available.versions})
        return
    rows = []
    for summary in available.versions:
        cuda_versions = f"CUDA {', '.join(summary.cuda)}" if summary.cuda else ""
        rows.append((summary.version, cuda_versions, summary.note))
    print_table(rows)
