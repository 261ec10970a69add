"""Parse the arguments of `gpusetup doctor`, call `commands/doctor/`, and print the report."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

from gpusetup.cli import options
from gpusetup.cli.output.as_json import findings_to_json, print_json
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import abbreviate_home, echo, escape_controls, print_findings, print_table
from gpusetup.commands.doctor import DoctorReport, doctor
from gpusetup.commands.doctor.driver.evidence import DriverSummary, MachineSetup
from gpusetup.commands.doctor.logs import LogMessage
from gpusetup.common.errors import Finding, errors_in
from gpusetup.system.identity import IS_WINDOWS
from gpusetup.system.programs import is_on_path

# The end of the "Machine" line, for each value of `MachineSetup.driver_owner`.
_DRIVER_ORIGINS = {
    "package": ", with the driver from a package",
    "runfile": ", with the driver from a runfile",
    "host": ", which uses its host's driver",
    "windows": ", which uses the driver of Windows",
    "nobody": "",
}
_COMMAND = "gpusetup.command"  # A key of `context.meta`.


class _DoctorCommand(click.Command):
    """A command that takes what follows `--` for a command to run, and not for its DIR."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        if "--" in arguments:
            dashes = arguments.index("--")
            context.meta[_COMMAND] = arguments[dashes + 1 :]
            arguments = arguments[:dashes]
        return super().parse_args(context, arguments)

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(context), "[-- COMMAND...]"]


@click.command(
    "doctor",
    epilog=options.format_examples(
        "doctor", "doctor ~/miniconda3/envs/tf", "doctor -- python train.py", "doctor --error slurm-1234.out"
    ),
    cls=_DoctorCommand,
)
@click.argument("directory", required=False, metavar="[DIR]", type=click.Path())
@click.option(
    "--error",
    "error_file",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Explain the error in this log, or in the standard input if FILE is -.",
)
@options.json_option
@click.pass_context
def command(context: click.Context, directory: str | None, error_file: str | None, as_json: bool) -> None:
    """Find problems with this machine, or with the install or Python environment in DIR.

    With a COMMAND, run it and explain the error that it prints.
    """
    user_command = context.meta.get(_COMMAND)
    if user_command == []:
        raise click.UsageError("give a command after --")
    if user_command and error_file is not None:
        raise click.UsageError("give either --error or a command")
    is_one_directory = user_command and len(user_command) == 1 and os.path.isdir(user_command[0])
    if user_command and is_one_directory and not directory and not is_on_path(user_command[0]):
        directory, user_command = user_command[0], None  # A directory cannot be run, so it is the DIR.
    report = doctor(
        directory,
        TerminalReporter(),
        error_file=error_file,
        command=user_command or (),
        on_output=_show_output,
    )
    if as_json:
        print_json(_to_json(report))
    elif report.messages is not None:
        _print_explanation(report, report.messages)
    else:
        _print_report(report, directory)
    if errors_in(report.findings):
        sys.exit(1)


def _show_output(chunk: bytes) -> None:
    with suppress(OSError):
        click.echo(chunk, err=True, nl=False)


def _to_json(report: DoctorReport) -> dict[str, Any]:
    gpus = [{"name": gpu.name, "compute_capability": gpu.compute_capability or None} for gpu in report.gpus]
    return {
        "driver": report.driver,
        "installs": report.installs,
        "winners": report.winners,
        "gpus": gpus,
        "msvc": report.msvc,
        "setting": report.setting,
        "cuinit": report.cuinit,
        "messages": report.messages,
        **findings_to_json(report.findings),
    }


def _print_explanation(report: DoctorReport, messages: list[LogMessage]) -> None:
    """Print the messages that the machine confirms, their causes, and then whatever else is wrong."""
    for message in messages:
        if message.confirmed:
            echo(
                f"{click.style('Confirmed', bold=True)}: `{escape_controls(message.text)}`: {message.meaning}"
            )
    explaining, others = (
        report.findings[: report.explaining_count],
        report.findings[report.explaining_count :],
    )
    print_findings(explaining, err=False)
    if not explaining:
        echo(click.style("The command succeeded, and printed no known error.", bold=True))
    if problems := [finding for finding in others if finding.level != "note"]:
        echo(click.style("\nAlso wrong on this machine:", bold=True))
        print_findings(problems, err=False)


def _print_report(report: DoctorReport, directory: str | None) -> None:
    """Print the most severe problem first, then what the machine has, then the other findings."""
    problems = [finding for finding in report.findings if finding.level != "note"]
    main_problem = problems[0] if problems else None
    _print_summary(report, main_problem, directory)
    echo(f"{click.style('Machine', bold=True)}: {_describe_machine(report.setting)}")
    _print_gpus(report)
    _print_driver(report.driver)
    _print_installs(report)
    if IS_WINDOWS:
        toolsets = [(f"MSVC {toolset.version}", toolset.compiler) for toolset in report.msvc]
        _print_section("Visual Studio", toolsets)

    other_findings = [finding for finding in report.findings if finding is not main_problem]
    if other_findings:
        echo()
        print_findings(other_findings, err=False)


def _print_summary(report: DoctorReport, main_problem: Finding | None, directory: str | None) -> None:
    if not errors_in(report.findings):
        summary = f"No errors found in {directory}." if directory else "No errors found."
        if report.cuinit == 0:  # cuInit() was called, and returned success.
            summary += " CUDA starts."
        echo(click.style(summary, bold=True))
    if main_problem:
        fix = f"Next: {main_problem.fix}" if main_problem.fix else ""
        print_findings([replace(main_problem, fix=fix)], err=False)
    echo()


def _describe_machine(setup: MachineSetup) -> str:
    """Return a phrase such as "a container, which uses its host's driver"."""
    if IS_WINDOWS:
        return "Windows"
    if not setup.wsl:
        machine = f"a {setup.place}"
    elif setup.place == "host":
        machine = "WSL2"
    else:
        machine = f"a {setup.place} on WSL2"
    return machine + _DRIVER_ORIGINS[setup.driver_owner]


def _print_gpus(report: DoctorReport) -> None:
    rows = [
        (f"{count} x {gpu.name}", f"compute capability {gpu.compute_capability or 'unknown'}")
        for gpu, count in Counter(report.gpus).items()
    ]
    _print_section("GPUs", rows)


def _print_driver(driver: DriverSummary | None) -> None:
    if not driver:
        _print_section("Driver", [])
        return
    rows = []
    for label, kernel_module in (("loaded", driver.loaded), ("on disk", driver.on_disk)):
        if kernel_module:
            version = kernel_module.version or "unknown"
            rows.append((label, f"{version} {kernel_module.flavour}", kernel_module.path))
        elif not IS_WINDOWS:
            rows.append((label, "none", ""))
    # A driver has many libraries, so only one is shown for each version.
    library_by_version = {version: path for path, version in driver.libraries.items()}
    rows += [("libraries", version, path) for version, path in library_by_version.items()]
    highest_cuda = driver.highest_cuda or "unknown"
    rows.append(("runs", f"CUDA up to {highest_cuda}", "a limit, not an installed toolkit"))

    title = f"Driver {driver.version}"
    if driver.package:
        title += f" (package {driver.package})"
    _print_section(title, rows)


def _print_installs(report: DoctorReport) -> None:
    rows = []
    for install in report.installs:
        path = abbreviate_home(install.path)
        read_from = abbreviate_home(install.read_from.removeprefix(f"{install.path}/"))
        rows.append((install.kind, install.version or "unknown", path, install.installer, read_from))
    if rows:
        rows.insert(0, ("KIND", "VERSION", "PATH", "INSTALLED BY", "VERSION READ FROM"))
    _print_section("Installs", rows)

    if report.winners:
        first_copies = [(copy.name, abbreviate_home(copy.path)) for copy in report.winners]
        _print_section("First on PATH and the loader's path", first_copies)


def _print_section(title: str, rows: Sequence[Sequence[str]]) -> None:
    heading = click.style(title, bold=True)
    echo(heading if rows else f"{heading}: none found")
    print_table(rows, indent="  ")
