"""Find the toolkit that a command line's libraries are for: the one that --into names, or the active one."""

import os
from collections.abc import Sequence

from msgspec import Struct

from gpusetup.commands.ad_hoc.specs import Components, escape_variables, names_toolkit
from gpusetup.commands.shared.installs_to_use import select_installs_to_use
from gpusetup.common import versions
from gpusetup.common.errors import RefusedError
from gpusetup.common.paths import with_slashes
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.installation.context import Context
from gpusetup.installation.engine.find_installs import ambiguous_error
from gpusetup.installation.engine.targets import find_matching_installs
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.state.visible import read_visible_machine
from gpusetup.model.plan import Plan
from gpusetup.model.receipt import TOOLKIT, ComponentKeys, Receipt
from gpusetup.products.kinds import KINDS, expand_short_name, toolkit_version_or_empty
from gpusetup.products.kinds.cuda import DEFAULT_LINK
from gpusetup.products.kinds.cuda_parts import are_only_tools
from gpusetup.system import sysroot
from gpusetup.system.files import expand_home, real_path


class ActiveToolkit(Struct, frozen=True):
    """The toolkit that the user works with. It need not have been installed by gpusetup."""

    directory: str
    version: str


def resolve_into_option(into: str, specs: Sequence[str], saved_plan: Plan | None, context: Context) -> str:
    """Convert --into to a plan's `into` key, which is the name of a component if possible, or else a path."""
    if not into:
        return ""
    if expand_short_name(into) == TOOLKIT and names_toolkit(specs):
        return TOOLKIT
    if saved_plan and any(component.name == into for component in saved_plan.components):
        return into
    directory = _find_toolkit_dir(into, context.machine, context.reporter)
    receipt = context.machine.installs.receipts.get((directory, TOOLKIT))
    if (
        saved_plan
        and receipt
        and find_matching_installs(saved_plan, context.machine).get(receipt.name) is receipt
    ):
        return receipt.name
    return escape_variables(directory)


def _find_toolkit_dir(into: str, machine: Machine, reporter: Reporter) -> str:
    """Return the real path of the toolkit that --into names, either as a directory or as a WHAT."""
    path = real_path(expand_home(into))
    if toolkit_version_or_empty(path):
        return path
    fix = "Give a toolkit as cuda@VERSION, or the directory that holds its bin and include."
    not_a_toolkit = RefusedError(f"--into names {into}, which is not a CUDA toolkit", fix)
    if "/" in with_slashes(into) and not os.path.isfile(path):  # A file may be a plan that has a toolkit.
        raise not_a_toolkit
    receipts = select_installs_to_use(into, machine, {}, reporter)
    toolkits = [receipt for receipt in receipts if receipt.kind == TOOLKIT]
    if not toolkits:
        raise not_a_toolkit
    if len(toolkits) > 1:
        raise ambiguous_error(into, toolkits)
    return toolkits[0].target


def needs_toolkit(kind: str, component: ComponentKeys) -> bool:
    """Return whether a component is a library with nothing to decide which CUDA its build is for."""
    return KINDS[kind].is_library and "into" not in component and "cuda" not in component


def find_toolkit_to_follow(components: Components, saved_plan: Plan | None) -> ActiveToolkit | None:
    """Return the active toolkit if any library needs it to choose a build.

    With --save, the plan's own toolkit decides instead, and a library that the plan has keeps its keys.
    """
    saved_kinds = {component.kind for component in saved_plan.components} if saved_plan else set()
    if TOOLKIT in saved_kinds:
        return None
    for kind, component in components.items():
        if needs_toolkit(kind, component) and kind not in saved_kinds:
            return _find_active_toolkit(read_visible_machine(SILENT))
    return None


def _find_active_toolkit(machine: Machine) -> ActiveToolkit | None:
    """Return the first toolkit in the shell's variables, PATH, gpusetup's installs or the default link.

    `sysroot` looks up this machine's paths, or those under GPUSETUP_SYSROOT if that is set.
    """
    directories = []
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if value := os.environ.get(variable):
            directories.append(sysroot.resolve(with_slashes(value)))
    if nvcc_paths := sysroot.find_programs("nvcc"):
        bin_dir = os.path.dirname(sysroot.resolve(nvcc_paths[0]))
        directories.append(os.path.dirname(bin_dir))
    directories += _list_installed_toolkits(machine)
    directories.append(sysroot.resolve(DEFAULT_LINK))
    for directory in directories:
        if version := toolkit_version_or_empty(directory):
            return ActiveToolkit(directory, version)
    return None


def _list_installed_toolkits(machine: Machine) -> list[str]:
    """Return the targets of gpusetup's toolkits: first those that a link points to, then by version."""
    toolkits = [
        receipt
        for receipt in machine.installs.receipts.values()
        if receipt.kind == TOOLKIT and not are_only_tools(receipt.package.parts)
    ]

    def rank_toolkit(toolkit: Receipt) -> tuple[object, ...]:
        is_linked = any(find_top_claimant(path, toolkits) is toolkit for path in toolkit.links)
        return is_linked, versions.to_numbers(toolkit.version), toolkit.target

    return [toolkit.target for toolkit in sorted(toolkits, key=rank_toolkit, reverse=True)]
