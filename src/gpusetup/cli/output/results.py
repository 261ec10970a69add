"""Print a command's result as text or as JSON, and set the exit code.

A result is an outcome (what a command changed or would change), or a list of findings (errors, warnings and
notes).
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpusetup.cli.output.as_json import findings_to_json, outcome_to_json, print_json
from gpusetup.cli.output.outcome import print_outcome
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import echo, escape_controls, print_findings
from gpusetup.common.errors import Finding, errors_in
from gpusetup.model.operation import Interrupted, Outcome, UnfinishedError


def run_and_print_outcome(
    command: Callable[..., Outcome],
    *,
    exit_code: bool,
    as_json: bool,
    verbose: bool = False,
    empty_message: str = "",
) -> None:
    """Call a command that changes the machine, passing it a `reporter`, and print its outcome.

    With `exit_code`, exit with 3 if there are changes. `empty_message` is printed instead of an outcome
    that has no operations.
    """
    reporter = TerminalReporter(verbose)
    try:
        outcome = command(reporter=reporter)
    except (UnfinishedError, Interrupted) as error:
        # Show the changes up to the failure. `cli.main` prints the error itself, and the JSON.
        if error.outcome.changed and not as_json:
            print_outcome(error.outcome, verbose)
        raise
    if as_json:
        print_json({**outcome_to_json(outcome, verbose), "findings": reporter.findings})
    elif empty_message and not outcome.operations and not outcome.reboot_required:
        echo(escape_controls(empty_message))
    else:
        print_outcome(outcome, verbose)
    if exit_code and outcome.changed:
        sys.exit(3)


def finish_with_findings(
    findings: Sequence[Finding], success_message: str, *, as_json: bool, more_json: Mapping[str, Any] = {}
) -> None:
    """Print findings as a command's result. Exit with 1 if any is an error, or else print the message."""
    errors = errors_in(findings)
    if as_json:
        print_json({**findings_to_json(findings), **more_json})
    else:
        print_findings(findings, err=False)
        if not errors:
            echo(success_message)
    if errors:
        sys.exit(1)
