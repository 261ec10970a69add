"""The command line. Nothing outside this package prints.

This file lists the commands, and turns errors into messages and exit codes. `options.py` has the options
that commands share, and `output/` the printing that they share. Every other file is one command: it parses
the arguments, calls the file of the same name in `commands/`, and prints the result.
"""

import gc
import io
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain, takewhile
from typing import Any, NoReturn

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import outcome_to_json, print_json
from gpusetup.cli.output.terminal import echo, print_findings
from gpusetup.common.errors import Finding, GpusetupError, convert_os_errors
from gpusetup.common.secrets.references import redact_urls_in
from gpusetup.model.operation import Interrupted, Outcome, UnfinishedError
from gpusetup.system.process import interrupt_on_termination, open_standard_streams

# The commands, under the headings that --help and the manual give them.
SECTIONS = {
    "Everyday commands": (
        "install",
        "upgrade",
        "rollback",
        "uninstall",
        "list",
        "exec",
        "env",
        "use",
        "open",
    ),
    "Plans": ("init", "apply", "check", "lock", "fetch", "schema"),
    "Information and diagnosis": ("doctor", "verify", "versions", "compat"),
    "Maintenance": ("adopt", "cache"),
}
# These commands return an `Outcome`, which lists what they changed or, in a dry run, would change.
# Their JSON has its keys, such as `changed` and `changes`, even if they fail.
_COMMANDS_WITH_OUTCOME = ("install", "upgrade", "rollback", "apply", "uninstall", "use", "adopt", "open")


class _Commands(Mapping[str, click.Command]):
    """The commands by name. Each is imported on first use, so that a run pays only for its own."""

    _names = tuple(chain.from_iterable(SECTIONS.values()))

    def __getitem__(self, name: str) -> click.Command:
        if name not in self._names:
            raise KeyError(name)
        command: click.Command = import_module(f"gpusetup.cli.{name}").command
        if not gc.isenabled():  # See __main__.py.
            gc.freeze()
            gc.enable()
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _SectionedGroup(click.Group):
    """A group whose --help lists its commands under the headings of SECTIONS."""

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(len(name) for name in self.commands)
        for title, names in SECTIONS.items():
            rows = []
            for name in names:
                summary, _, _ = (self.commands[name].help or "").partition("\n")
                rows.append((name.ljust(name_width), summary))
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    cls=_SectionedGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=_Commands(),
    epilog=options.format_examples("install ncu", "apply plan.yaml --dry-run"),
)
@click.version_option(package_name="gpusetup", message="%(prog)s %(version)s")
def gpusetup() -> None:
    """Install NVIDIA's software in a way that can be previewed, repeated and undone."""


def main() -> None:
    """Run the command that `sys.argv` names, and exit. An expected error is printed without a traceback."""
    open_standard_streams()
    interrupt_on_termination()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal cannot encode is printed as an escape, and raises no error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with convert_os_errors("gpusetup"):
            sys.exit(gpusetup.main(prog_name="gpusetup", standalone_mode=False, windows_expand_args=False))
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        echo(redact_urls_in(usage.getvalue().rstrip()), err=True)
        _exit_with_error(GpusetupError(error.format_message(), "See --help."), error.exit_code)
    except (click.Abort, KeyboardInterrupt) as interrupt:
        cause = interrupt.__cause__  # click wraps a KeyboardInterrupt in Abort.
        outcome = cause.outcome if isinstance(cause, Interrupted) else Outcome()
        finding = Finding("error", "interrupted", "Run the same command to continue; downloads resume.")
        print_findings([finding], err=True)
        _exit_with_error(UnfinishedError([finding], outcome), 130)  # A shell uses this code for Ctrl-C.
    except MemoryError:
        fix = "Raise the limit that `ulimit -v` shows, or run this on a machine with more memory."
        out_of_memory = GpusetupError("gpusetup ran out of memory", fix)
        print_findings(out_of_memory.findings, err=True)
        _exit_with_error(out_of_memory, out_of_memory.exit_code)
    except GpusetupError as error:
        print_findings(error.findings, err=True)
        _exit_with_error(error, error.exit_code)


def _exit_with_error(error: GpusetupError, exit_code: int) -> NoReturn:
    """Exit, after printing the error as JSON if the user asked for --json."""
    # Look in sys.argv, because the error may be that click could not parse the arguments.
    arguments = tuple(takewhile(lambda argument: argument != "--", sys.argv[1:]))
    # `exec` has no --json, so there the flag belongs to the user's program.
    if "--json" in arguments and arguments[0] != "exec":
        _print_error_as_json(error, command_name=arguments[0])
    sys.exit(exit_code)


def _print_error_as_json(error: GpusetupError, command_name: str) -> None:
    result: dict[str, Any] = {}
    if command_name in _COMMANDS_WITH_OUTCOME:
        outcome = error.outcome if isinstance(error, UnfinishedError) else Outcome()
        result = outcome_to_json(outcome)
    result["findings"] = error.findings
    result["error"] = {"message": redact_urls_in(error.message), "hint": error.hint}
    with suppress(GpusetupError):  # The original error may be that stdout cannot be written.
        print_json(result)
