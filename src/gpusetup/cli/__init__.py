"""The command line: a file for each command, which calls `api`. Nothing outside this package prints."""

import io
import sys
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

import click

from gpusetup.cli import (
    adopt,
    apply,
    cache,
    check,
    compat,
    doctor,
    env,
    exec,
    fetch,
    init,
    list,
    lock,
    options,
    schema,
    uninstall,
    use,
    verify,
    versions,
)
from gpusetup.cli.endings import print_json
from gpusetup.cli.outcome import outcome_as_json
from gpusetup.cli.terminal import say, show_findings
from gpusetup.errors import GpusetupError, disk_errors
from gpusetup.model.operation import Outcome, UnfinishedError
from gpusetup.secrets import without_secrets
from gpusetup.system.programs import interrupt_on_termination, open_standard_streams, restart_in_utf8


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        apply.command,
        uninstall.command,
        use.command,
        adopt.command,
        check.command,
        compat.command,
        doctor.command,
        init.command,
        schema.command,
        env.command,
        exec.command,
        versions.command,
        lock.command,
        fetch.command,
        list.command,
        verify.command,
        cache.command,
    ],
    epilog=options.example("apply plan.yaml --dry-run"),
)
@click.version_option(package_name="gpusetup", message="%(prog)s %(version)s")
def gpusetup() -> None:
    """Install NVIDIA's software from a plan that can be previewed, repeated and undone."""


for _command in gpusetup.commands.values():  # or the list of commands would cut them short
    _command.short_help = (_command.help or "").partition("\n")[0]


def main() -> None:
    restart_in_utf8()
    open_standard_streams()
    interrupt_on_termination()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with disk_errors("gpusetup"):
            sys.exit(gpusetup.main(prog_name="gpusetup", standalone_mode=False))
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        say(without_secrets(usage.getvalue().rstrip()), err=True)
        _exit(GpusetupError(error.format_message(), "See --help."), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        interrupted = GpusetupError("interrupted", "Run the same command to go on; downloads resume.")
        show_findings(interrupted.findings, err=True)
        _exit(interrupted, 130)
    except GpusetupError as error:
        show_findings(error.findings, err=True)
        _exit(error, error.exit_code)


def _exit(error: GpusetupError, code: int) -> NoReturn:
    # Read from the arguments themselves, since the failure may be that they could not be parsed.
    arguments = tuple(takewhile(lambda argument: argument != "--", sys.argv[1:]))
    if "--json" in arguments and arguments[0] != "exec":
        result: dict[str, Any] = {}
        if arguments[0] in ("apply", "uninstall", "use", "adopt"):
            result = outcome_as_json(error.outcome if isinstance(error, UnfinishedError) else Outcome())
        problem = {"message": without_secrets(error.message), "hint": error.hint}
        with suppress(GpusetupError):  # the error may be that nothing can be printed
            print_json({**result, "findings": error.findings, "error": problem})
    sys.exit(code)
