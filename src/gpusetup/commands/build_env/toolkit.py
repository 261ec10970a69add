"""Find the installed toolkit that meets a build's requirements, or else what has to be installed."""

from gpusetup.commands.ad_hoc.specs import Components
from gpusetup.commands.build_env.requirements import BuildRequirements
from gpusetup.common import versions
from gpusetup.common.errors import RefusedError
from gpusetup.common.reporter import Reporter
from gpusetup.host import compilers
from gpusetup.installation.state.machine import Machine
from gpusetup.model.plan import AD_HOC_PLAN, LATEST
from gpusetup.model.receipt import TOOLKIT, Receipt
from gpusetup.products.kinds.cuda import CUDA
from gpusetup.products.kinds.gcc import GCC
from gpusetup.products.sources import is_allowed_by_source
from gpusetup.system.files import find_program_file
from gpusetup.system.programs import shell_quote


def find_toolkit(requirements: BuildRequirements, machine: Machine, source: str = "") -> Receipt | None:
    """Return the toolkit to build with: the newest that has all the parts, or else the newest with nvcc."""
    toolkits = []
    for receipt in machine.installs.receipts.values():
        if receipt.kind != TOOLKIT or not versions.matches(requirements.cuda, receipt.version):
            continue
        if not find_program_file(f"{receipt.target}/bin/nvcc") or not machine.installs.may_run(receipt.id):
            continue
        if is_allowed_by_source(receipt.package, source):
            toolkits.append(receipt)

    def rank(toolkit: Receipt) -> tuple[bool, tuple[int, ...]]:
        return not list_missing_parts(requirements, toolkit), versions.to_numbers(toolkit.version)

    return max(toolkits, key=rank, default=None)


def list_missing_parts(requirements: BuildRequirements, toolkit: Receipt) -> list[str]:
    """Return the parts that a toolkit lacks, and that its source may have."""
    package = toolkit.package
    if package.source not in CUDA.sources:  # Its files are the user's own choice.
        return []
    wanted_parts = CUDA.choose_parts(tuple(requirements.parts)).parts
    return [part for part in wanted_parts if part not in (*package.parts, *package.missing_parts)]


def find_owning_plan(toolkit: Receipt) -> str:
    """Return the name of a plan that decides a toolkit's parts, or an empty string if none does."""
    return next((name for name in toolkit.plans if name != AD_HOC_PLAN), "")


def warn_of_missing_parts(
    for_env: str, requirements: BuildRequirements, toolkit: Receipt, reporter: Reporter
) -> None:
    missing_parts = list_missing_parts(requirements, toolkit)
    if not missing_parts:
        return
    fix = f"`gpusetup install --for {shell_quote(for_env)}` adds that."
    if plan := find_owning_plan(toolkit):
        fix = f"Add {', '.join(requirements.parts[1:])} to its `parts` in {plan}, and apply that."
    reporter.warn(f"{toolkit.label} lacks {', '.join(missing_parts)}, which many builds need", fix)


def make_toolkit_component(requirements: BuildRequirements, installed: Receipt | None) -> Components:
    """Return what installs the toolkit, or adds the missing parts to an installed one."""
    version = versions.truncate(2, installed.version) if installed else requirements.cuda
    return {TOOLKIT: {"version": version, "parts": requirements.parts}}


def find_missing_gcc(requirements: BuildRequirements, toolkit: Receipt, machine: Machine) -> Components:
    """Return a gcc to install, if no compiler on the machine suits both nvcc and the framework."""
    if toolkit.host_compiler:
        return {}
    gcc_version = compilers.choose_gcc_if_missing(
        toolkit.version, machine.installs.runnable().values(), requirements.oldest_gcc
    )
    if gcc_version:
        return {GCC.name: {"version": gcc_version}}
    return {}


def missing_tool_error(for_env: str, requirements: BuildRequirements, *, has_toolkit: bool) -> RefusedError:
    """Return the error for a build that has no nvcc or, if it has a toolkit, no host compiler."""
    if has_toolkit and requirements.oldest_gcc:
        tool = f"a g++ that is {requirements.oldest_gcc} or newer and that nvcc supports"
    elif has_toolkit:
        tool = "a g++ that nvcc supports"
    else:
        tool = "nvcc" if requirements.cuda == LATEST else f"the nvcc of CUDA {requirements.cuda}"
    message = f"extensions for {requirements.purpose} need {tool}, which is not installed"
    fix = f"`gpusetup install --for {shell_quote(for_env)}` adds it, as does `gpusetup exec --for`."
    return RefusedError(message, fix)
