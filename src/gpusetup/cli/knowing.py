"""The commands that tell about a machine and about versions."""

import re
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from gpusetup.cli import common
from gpusetup.cli.installed import visible_state
from gpusetup.cli.terminal import say, short, show_table
from gpusetup.engine.options import access_for
from gpusetup.engine.resolve import resolve
from gpusetup.plan.load import load_plan
from gpusetup.system.home import find_home
from gpusetup.system.identity import platform

if TYPE_CHECKING:
    from gpusetup.compat.stack import Stack
    from gpusetup.doctor import Report


def _driver_version(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value and not re.fullmatch(r"[0-9]{3,4}(\.[0-9]{1,9}){0,2}", value):
        raise click.BadParameter("write a driver's version, such as 535 or 535.104.05")
    return value


gpu_option = click.option(
    "--gpu", metavar="NAME", help="For a machine with this GPU, or this compute capability."
)
driver_option = click.option(
    "--driver", metavar="VERSION", callback=_driver_version, help="For a machine with this driver."
)


def described_machine(gpu: str | None, driver: str | None) -> "Stack":
    """This one, unless a GPU is named: then it is another, and this one's driver says nothing of it."""
    from gpusetup.compat.gpus import by_name
    from gpusetup.compat.stack import Stack
    from gpusetup.host.hardware import detect

    if gpu:
        return Stack(gpus=tuple(by_name(gpu)), driver=driver or "", platform=platform())
    return replace(detect(), driver=driver) if driver else detect()


@click.command(epilog=common.example("check plan.yaml", "check plan.yaml --gpu V100 --driver 535"))
@common.plan_argument
@gpu_option
@driver_option
@common.set_option
@common.source_options
@common.json_option
def check(
    plan: str, gpu: str | None, driver: str | None, vars: dict[str, str], as_json: bool, **flags: Any
) -> None:
    """Tell whether a plan's versions suit one another, the GPU and the driver."""
    from gpusetup.doctor.check import check_plan

    loaded, options = load_plan(plan, vars), common.options_from(flags)
    host = described_machine(gpu, driver)
    goals, findings = resolve(loaded, visible_state(), options, access_for(find_home().cache, options))
    findings += [finding for goal in goals for finding in goal.findings]
    findings += check_plan(loaded, goals, host, [component.name for component in loaded.components])
    chosen = ", ".join(goal.receipt.label for goal in goals) or "the plan"
    common.end_with_findings(findings, f"Nothing stands against {chosen}.", as_json)


@click.command(
    epilog=common.example("compat tensorflow 2.1", 'compat gpu "GTX 1080 Ti"', "compat cuda 12.9 --sources")
)
@click.argument("subject")
@click.argument("value", nargs=-1)
@click.option(
    "--os", "system", type=click.Choice(["linux", "windows"], case_sensitive=False), default="linux"
)
@click.option("-v", "--sources", is_flag=True, help="Also say where each fact comes from.")
@common.json_option
def compat(subject: str, value: tuple[str, ...], system: str, sources: bool, as_json: bool) -> None:
    """Look up what works with what.

    SUBJECT is tensorflow, pytorch, jax, onnxruntime, cuda, cudnn, driver, gpu or nsight-compute.
    """
    from gpusetup.compat.facts import sources_of
    from gpusetup.compat.lookup import look_up

    subject, *rest = " ".join((subject, *value)).split() or [""]
    rows = look_up(subject.lower(), " ".join(rest), system)
    cited = [list(dict.fromkeys(sources_of(row))) for row in rows]
    if as_json:
        common.print_json(
            {"matches": [row | {"source": "; ".join(one)} for row, one in zip(rows, cited, strict=True)]}
        )
        return
    columns = [column for column in rows[0] if column != "source" and any(row[column] for row in rows)]
    marks = ["unverified" if "unverified" in one else "" for one in cited]
    body = [
        [*(row[column] or "-" for column in columns), mark] for row, mark in zip(rows, marks, strict=True)
    ]
    show_table([[*(column.replace("_", " ").upper() for column in columns), ""], *body])
    if sources:
        say("\nSources:")
        say("\n".join(dict.fromkeys(f"  {source}" for one in cited for source in one)))


@click.command(epilog=common.example("doctor", "doctor ~/miniconda3/envs/tf"))
@click.argument("folder", required=False, metavar="[DIR]", type=click.Path())
@common.json_option
def doctor(folder: str | None, as_json: bool) -> None:
    """Show what this machine has, or one tree or environment, and what is wrong with it."""
    from gpusetup.doctor import examine

    report = examine(folder, [(one.target, one.kind) for one in visible_state().receipts.values()])
    if not as_json:
        _show(report)
    facts: dict[str, Any] = {
        "driver": report.driver,
        "installs": report.installs,
        "winners": report.winners,
    }
    facts["gpus"] = [
        {"name": gpu.name, "compute_capability": gpu.compute_capability or None} for gpu in report.gpus
    ]
    common.end_with_findings(report.findings, "No errors found.", as_json, **facts)


def _show(report: "Report") -> None:
    def section(title: str, rows: list[tuple[str, ...]]) -> None:
        say(click.style(title, bold=True) + ("" if rows else ": none found"))
        show_table(rows, "  ")

    def capability(told: str) -> str:
        return f"compute capability {told or 'unknown'}"

    section(
        "GPUs",
        [
            (f"{report.gpus.count(gpu)} x {gpu.name}", capability(gpu.compute_capability))
            for gpu in dict.fromkeys(report.gpus)
        ],
    )
    rows: list[tuple[str, ...]] = []
    if driver := report.driver:
        for label, module in (("loaded", driver.loaded), ("on disk", driver.on_disk)):
            rows.append(
                (label, f"{module.version or 'unknown'} {module.flavour}", module.path)
                if module
                else (label, "none", "")
            )
        rows += [
            ("libraries", version, path)
            for version, path in {v: p for p, v in driver.libraries.items()}.items()
        ]
        rows.append(
            ("runs", f"CUDA up to {driver.highest_cuda or 'unknown'}", "a limit, not an installed toolkit")
        )
    section(
        f"Driver {driver.version}{f' (package {driver.package})' if driver.package else ''}"
        if driver
        else "Driver",
        rows,
    )
    rows = [
        (
            one.kind,
            one.version or "unknown",
            short(one.path),
            one.installer,
            short(one.read_from.removeprefix(f"{one.path}/")),
        )
        for one in report.installs
    ]
    section(
        "Installs", [("KIND", "VERSION", "PATH", "INSTALLED BY", "VERSION READ FROM"), *rows] if rows else []
    )
    if report.winners:
        section(
            "First on PATH and the loader's path", [(one.name, short(one.path)) for one in report.winners]
        )
    say()
