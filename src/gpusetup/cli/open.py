"""Parse the arguments of `gpusetup open`, call `commands/open.py`, and print the summary or start the GUI."""

import os
from typing import Any

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import outcome_to_json, print_json
from gpusetup.cli.output.outcome import print_outcome
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import echo, escape_controls
from gpusetup.commands.open import OpenedReport, open_report
from gpusetup.common.errors import convert_os_errors
from gpusetup.system.programs import exec_program


@click.command("open", epilog=options.format_examples("open report1.nsys-rep", "open kernel.ncu-rep --text"))
@click.argument("report", type=click.Path(readable=False))
@click.option("--text", is_flag=True, help="Print the profiler's summary, even if there is a display.")
@options.dry_run_option
@options.source_options
@options.skip_checks_option
@options.json_option
def command(report: str, text: bool, as_json: bool, **flags: Any) -> None:
    """Show an .ncu-rep or .nsys-rep, installing a profiler for it if need be.

    With a display, this starts the GUI. Otherwise, or with --text or --json, it prints a summary.
    A profiler that it installs gets no links.
    """
    reporter = TerminalReporter()
    opened = open_report(report, text=text or as_json, reporter=reporter, **options.drop_unset(flags))
    if as_json:
        details = {"recorded_by": opened.recorded_by, "reader": opened.reader, "summary": opened.summary}
        print_json({**outcome_to_json(opened.outcome), **details, "findings": reporter.findings})
    elif opened.outcome.dry_run:
        _print_preview(opened)
    elif opened.gui_command:
        reporter.status(f"Starting {opened.reader}")
        with convert_os_errors(opened.gui_command[0]):
            exec_program(opened.gui_command, os.environ)
    else:
        echo(escape_controls(opened.summary or f"{opened.reader} finds nothing to sum up in this report."))


def _print_preview(opened: OpenedReport) -> None:
    if opened.outcome.operations:
        print_outcome(opened.outcome)
    echo(f"This report of {opened.recorded_by} would be opened with {opened.reader}.")
