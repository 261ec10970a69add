"""`gpusetup doctor`: report what a machine has, and what is wrong with it.

It changes no file, and needs neither root nor a network. Here an "install" is any product that was found,
whatever installed it. Each file checks one subject:

driver/           the GPUs, the kernel modules, the driver's libraries, and whether CUDA starts
search_paths.py   PATH and the loader's path, and which copy of a program or library comes first
toolkits.py       which toolkit a build would use: CUDA_HOME, CUDA_PATH, nvcc and /usr/local/cuda
compatibility.py  each install against the driver and the GPUs, and nvcc against the host compiler
layout.py         broken symlinks and mixed versions inside an install
trials.py         whether each toolkit compiles, and each profiler records
python/           a Python environment's packages, and the libraries that they would load
profilers/        whether this user can start a profiler's session
containers/       whether a container can get the GPU

checks.py runs them, and labels each finding with one of the topics in topics.py. logs/ picks by those
topics the findings that explain an error message.
shell.py formats the shell commands that the findings suggest.

The package is slow to import, so no other command may import it.
"""

import os
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.commands.doctor import checks, logs, search_paths
from gpusetup.commands.doctor.driver.evidence import DriverSummary, MachineSetup, gather_evidence
from gpusetup.commands.doctor.logs import LogMessage
from gpusetup.commands.doctor.logs.reading import Log, read_log, run_command
from gpusetup.commands.doctor.search_paths import FirstCopy
from gpusetup.common.errors import Finding, UsageError
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.host import products
from gpusetup.host.msvc import Toolset, find_toolsets
from gpusetup.host.products import DetectedInstall
from gpusetup.host.provenance import ProductSummary, summarise_product
from gpusetup.host.python_env import PythonEnv, find_active_environment, read_environment
from gpusetup.installation.state.visible import read_visible_machine
from gpusetup.products.compat.stack import Gpu
from gpusetup.system import sysroot
from gpusetup.system.files import full_path, glob_in, real_path
from gpusetup.system.identity import IS_WINDOWS

_LEVEL_ORDER = ("error", "warning", "note")


class DoctorReport(Struct, frozen=True, kw_only=True):
    """Everything that `gpusetup doctor` shows."""

    gpus: tuple[Gpu, ...]
    driver: DriverSummary | None
    installs: list[ProductSummary]
    winners: list[FirstCopy]  # the copy of each program and library that comes first on its search path
    findings: list[Finding]  # those on an error text, then the most severe, and among those the driver's
    setting: MachineSetup  # where doctor runs, and where the driver comes from
    cuinit: int | None  # the code that cuInit returned, if it was called and did return; 0 is success
    msvc: list[Toolset]
    messages: list[LogMessage] | None  # those that an error text has; None if there was no such text
    explaining_count: int  # how many of the findings are on that text


def doctor(
    directory: str | None = None,
    reporter: Reporter = SILENT,
    *,
    error_file: str | None = None,
    command: Sequence[str] = (),
    on_output: Callable[[bytes], None] = lambda chunk: None,
) -> DoctorReport:
    """Check the whole machine, or only the install or Python environment in `directory`.

    With `error_file`, or with a `command` to run, the causes of the errors in its text come first. The whole
    machine is then checked, and `directory` is the Python environment. `on_output` gets the command's output.
    """
    if directory and not os.path.isdir(directory):
        fix = "Give a toolkit, a profiler or a Python environment. To run a command, put -- before it."
        raise UsageError(f"{directory} is not a directory", fix)
    if directory and (command or error_file is not None) and not read_environment(directory):
        raise UsageError(
            f"{directory} is not a Python environment", "Leave it out, or name the one that failed."
        )
    log = None
    if command:
        log = run_command(command, on_output)
    elif error_file is not None:
        log = read_log(error_file)

    receipts = list(read_visible_machine(reporter).installs.receipts.values())
    evidence = gather_evidence()
    explanation = None
    if directory and not log:
        installs = products.find_in(real_path(directory))
        first_copies = []
        diagnoses = checks.check_directory(real_path(directory), installs, evidence, receipts)
    else:
        installs = products.find_everywhere(receipt.target for receipt in receipts)
        environment = _choose_environment(directory, log)
        if environment:
            installs += [
                wheel for wheel in products.find_wheels(environment.site_dirs) if wheel not in installs
            ]
        first_copies = search_paths.find_first_copies()
        diagnoses, machine = checks.check_machine(installs, first_copies, environment, evidence, receipts)
        if log:
            toolkit = _find_toolkit_of_command(log.command) or machine.toolkit
            explanation = logs.explain(log, diagnoses, replace(machine, toolkit=toolkit))

    findings = list(dict.fromkeys(diagnosis.finding for diagnosis in diagnoses if not diagnosis.is_latent))
    findings.sort(key=lambda finding: _LEVEL_ORDER.index(finding.level))
    if explanation:
        findings = [
            *explanation.findings,
            *(finding for finding in findings if finding not in explanation.causes),
        ]

    targets = [(receipt.target, receipt.kind) for receipt in receipts]
    return DoctorReport(
        gpus=evidence.host.gpus,
        driver=evidence.summary,
        installs=[summarise_product(install, targets) for install in installs],
        winners=first_copies,
        findings=findings,
        setting=evidence.setup,
        cuinit=evidence.cuinit.code,
        msvc=find_toolsets() if IS_WINDOWS else [],
        messages=explanation.messages if explanation else None,
        explaining_count=len(explanation.findings) if explanation else 0,
    )


def _choose_environment(directory: str | None, log: Log | None) -> PythonEnv | None:
    """Return the Python environment that is named, or that an error comes from, or else the active one."""
    candidates = [directory] if directory else []
    if log:
        candidates += map(sysroot.locate, log.list_environments())
    if log and log.command and os.path.dirname(log.command[0]):
        prefix = os.path.dirname(os.path.dirname(full_path(log.command[0])))
        if glob_in(prefix, "pyvenv.cfg", "conda-meta") or os.path.basename(log.command[0]).startswith(
            "python"
        ):
            candidates.append(prefix)
    active = find_active_environment()
    for environment in filter(None, map(read_environment, candidates)):
        is_part_of_active = active and set(environment.site_dirs).issubset(active.site_dirs)
        return active if is_part_of_active else environment
    return active


def _find_toolkit_of_command(command: Sequence[str]) -> DetectedInstall | None:
    """Return the toolkit whose nvcc is the command, which need not be the one that builds use."""
    if not command or os.path.basename(command[0]) != "nvcc":
        return None
    programs = [full_path(command[0])] if os.path.dirname(command[0]) else sysroot.find_programs("nvcc")
    installs = products.find_in(real_path(os.path.dirname(os.path.dirname(programs[0])))) if programs else []
    return next((install for install in installs if install.kind == "cuda"), None)
