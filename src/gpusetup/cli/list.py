"""Parse the arguments of `gpusetup list`, call `commands/list.py`, and print a table."""

from typing import Any

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import abbreviate_home, echo, print_table
from gpusetup.commands.list import InstallDetails, list_installs


@click.command("list", epilog=options.format_examples("list --json"))
@options.json_option
def command(as_json: bool) -> None:
    """Show what gpusetup has installed."""
    installs = list_installs(TerminalReporter())
    if as_json:
        print_json({"installs": [_to_json(install) for install in installs]})
    elif installs:
        print_table([("NAME", "VERSION", "TARGET", "LINKS"), *map(_format_row, installs)])
    else:
        echo("Nothing is installed.")


def _to_json(install: InstallDetails) -> dict[str, Any]:
    receipt = install.receipt
    return {
        "name": receipt.name,
        "kind": receipt.kind,
        "version": receipt.version,
        "target": receipt.target,
        "source": receipt.package.source,
        "missing": install.missing,
        "links": install.links,
        "plans": list(receipt.plans),
        "requests": list(receipt.requests.values()),
    }


def _format_row(install: InstallDetails) -> tuple[str, ...]:
    receipt = install.receipt
    target = abbreviate_home(receipt.target)
    if install.missing:
        target += " (missing)"
    if receipt.packages.unfinished or receipt.driver.unfinished:
        target += " (not finished)"
    return receipt.name, receipt.version or "-", target, abbreviate_home(", ".join(install.links))
