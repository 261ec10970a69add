"""Choose the toolkit for debugging tools that are named without a version, as in `install cuda-gdb`."""

from msgspec.structs import replace

from gpusetup.commands.ad_hoc.record import is_ad_hoc_install
from gpusetup.commands.ad_hoc.resolution import InstallLine, resolve_line
from gpusetup.commands.ad_hoc.specs import has_implied_parts, names_only_tools
from gpusetup.commands.ad_hoc.taken_targets import keeps_build
from gpusetup.common import versions
from gpusetup.common.errors import Finding, errors_in
from gpusetup.common.reporter import SILENT
from gpusetup.installation.context import Context
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.state.machine import Machine
from gpusetup.model.plan import LATEST
from gpusetup.model.receipt import TOOLKIT, Receipt


def add_tools_to_linked_toolkit(line: InstallLine, context: Context) -> InstallLine:
    """Return the line with the version of the linked toolkit, if the tools can be had at that version.

    Otherwise they get the newest version that suits the machine, in a directory of their own.
    """
    component, flags = line.components.get(TOOLKIT, {}), line.flags
    if not names_only_tools(component) or not has_implied_parts(component, flags):
        return line
    if component["version"] != LATEST or flags.target or flags.prefix or flags.exact or line.save_path:
        return line
    toolkit = _find_linked_toolkit(component["parts"], context.machine)
    if not toolkit:
        return line

    with_version = component | {"version": versions.truncate(2, toolkit.version)}
    adding_line = replace(line, components=line.components | {TOOLKIT: with_version})
    resolution = resolve_line(adding_line, replace(context, reporter=SILENT)).resolution
    errors = [error for error in errors_in(resolution.all_findings) if error.component == TOOLKIT]
    if not errors and any(keeps_build(goal, toolkit) for goal in resolution.installs):
        return adding_line
    reason = errors[0].message if errors else "the tools are of another build"
    context.reporter.finding(Finding("note", f"{toolkit.label} is left as it is; {reason}"))
    return replace(line, add_only_kinds=(TOOLKIT,))


def _find_linked_toolkit(parts: list[str], machine: Machine) -> Receipt | None:
    """Return the toolkit of `install` that a link points to: one with these parts, or else with nvcc."""
    toolkits = [receipt for receipt in machine.installs.receipts.values() if receipt.kind == TOOLKIT]
    linked = [
        toolkit
        for toolkit in filter(is_ad_hoc_install, toolkits)
        if any(find_top_claimant(path, toolkits) is toolkit for path in toolkit.links)
    ]

    def rank(toolkit: Receipt) -> tuple[bool, bool]:
        return set(parts) <= set(toolkit.package.parts), "compiler" in toolkit.package.parts

    return max(linked, key=rank, default=None)
