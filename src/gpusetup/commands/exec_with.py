"""Add the products that `exec --with` names to an environment, installing those that are missing."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from gpusetup.commands.ad_hoc.library_toolkit import find_toolkit_to_follow, needs_toolkit
from gpusetup.commands.ad_hoc.resolution import InstallLine
from gpusetup.commands.ad_hoc.specs import Components, InstallFlags, make_components, names_only_tools
from gpusetup.commands.shared.environment import make_installs_environment
from gpusetup.commands.shared.on_demand import install_on_demand
from gpusetup.common import versions
from gpusetup.common.errors import Finding, UsageError, errors_in
from gpusetup.common.paths import with_slashes
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.installation.environment.variables import merge_environments
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.state.visible import read_visible_machine
from gpusetup.model.options import Options
from gpusetup.model.plan import LATEST
from gpusetup.model.receipt import TOOLKIT, ComponentKeys, Receipt
from gpusetup.products.compat.profilers import PROFILERS, check_profilers, replace_profiler
from gpusetup.products.kinds import KINDS, toolkit_version_or_empty
from gpusetup.products.kinds.kind import GUI_PART, Environment
from gpusetup.products.sources import is_allowed_by_source, is_built_for_cuda


def parse_products(specs: Sequence[str], program: str) -> Components:
    """Return a component for each value of --with. A profiler gets its GUI only if that is the program."""
    components = make_components(specs, InstallFlags())
    for name, component in components.items():
        kind = KINDS[name]
        if not kind.is_file_tree:
            message = f"--with cannot add {name}, which belongs to the whole machine"
            raise UsageError(message, f"Run `gpusetup install {name}`.")
        component.pop("into", None)  # A library gets a directory of its own, so that no toolkit is changed.
        if kind.gui:
            is_gui = program == os.path.basename(kind.gui.command)
            component["parts"] = [GUI_PART if is_gui else "cli"]
    return components


def add_products(
    base: Environment, components: Components, program: str, options: Options, reporter: Reporter
) -> Environment:
    """Return the environment with each product added."""
    environment = base
    # The toolkit comes first, because it decides the builds of the libraries.
    for kind in sorted(components, key=lambda kind: kind != TOOLKIT):
        component = _add_cuda_version(kind, components[kind], environment)
        receipt = _find_install(kind, component, read_visible_machine(SILENT), options.source)
        receipt = receipt or _install(kind, component, options, reporter)
        for error in _check_hardware(receipt, read_visible_machine(SILENT)):
            reporter.warn(error.message, error.fix)
        added = make_installs_environment([receipt], read_visible_machine(SILENT), reporter, program=program)
        if names_only_tools(component):
            # The rest of the tools' toolkit must not take the place of the one that the command uses.
            environment = merge_environments(_make_tools_environment(added), environment)
        else:
            environment = merge_environments(environment, added)
    return environment


def _make_tools_environment(toolkit_environment: Environment) -> Environment:
    return Environment(paths={"PATH": toolkit_environment.paths["PATH"]})


def _add_cuda_version(kind: str, component: ComponentKeys, environment: Environment) -> ComponentKeys:
    """Return a library with the version of the environment's toolkit, or else of the one in use."""
    if not needs_toolkit(kind, component):
        return component
    if cuda_home := environment.values.get("CUDA_HOME"):
        version = toolkit_version_or_empty(with_slashes(cuda_home))
    else:
        active_toolkit = find_toolkit_to_follow({kind: component}, None)
        version = active_toolkit.version if active_toolkit else ""
    return component | {"cuda": versions.truncate(2, version)} if version else component


def _find_install(kind: str, component: ComponentKeys, machine: Machine, source: str) -> Receipt | None:
    """Return an install that satisfies a component: the one that a link points to, or else the newest."""
    installs = [receipt for receipt in machine.installs.runnable().values() if receipt.kind == kind]
    source = _source_for(kind, source)
    usable = [
        receipt
        for receipt in installs
        if versions.matches(component["version"], receipt.version)
        and _has_parts(receipt, component)
        and is_built_for_cuda(receipt.package, component.get("cuda", ""))
        and is_allowed_by_source(receipt.package, source)
        and not receipt.is_in_toolkit  # That would bring its toolkit along.
        and not machine.is_missing(receipt)
        and (component["version"] != LATEST or not _check_hardware(receipt, machine))
    ]

    def rank(receipt: Receipt) -> tuple[bool, tuple[int, ...]]:
        is_linked = any(find_top_claimant(path, installs) is receipt for path in receipt.links)
        return is_linked, versions.to_numbers(receipt.version)

    return max(usable, key=rank, default=None)


def _check_hardware(receipt: Receipt, machine: Machine) -> list[Finding]:
    """Return why a profiler cannot profile here. It may have been installed by `open`, or with --gpu."""
    if receipt.kind not in PROFILERS:
        return []
    return errors_in(check_profilers(replace_profiler(machine.hardware(), receipt.kind, receipt.version)))


def _has_parts(receipt: Receipt, component: ComponentKeys) -> bool:
    selection = KINDS[receipt.kind].choose_parts(tuple(component.get("parts", ())))
    return selection.is_covered_by(receipt.package)


def _source_for(kind: str, source: str) -> str:
    """Return --source if it has this product. As in a plan, it does not apply to the others."""
    return source if source in KINDS[kind].sources else ""


def _install(kind: str, component: ComponentKeys, options: Options, reporter: Reporter) -> Receipt:
    options = replace(options, source=_source_for(kind, options.source))
    outcome = install_on_demand(
        InstallLine(components={kind: component}, add_only_kinds=(kind,)), options, reporter, purpose="--with"
    )
    (receipt,) = (
        operation.new for operation in outcome.operations if operation.new and operation.new.kind == kind
    )
    return receipt
