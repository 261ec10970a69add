"""Resolve an `install` command line to *goals*: components with an exact version and target, for the engine.

The difficulty is that the request depends on the result of resolving it. Only once `cuda@12` is resolved
to 12.9 is it known whether that version is installed already, whether a gcc must come with it, and which
commands its source has to link. So `resolve_line` completes the request in three steps, and resolves it
again after each step that changed it.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.commands.ad_hoc.existing_installs import (
    InstallSearch,
    find_after_resolving,
    find_before_resolving,
)
from gpusetup.commands.ad_hoc.library_toolkit import ActiveToolkit, needs_toolkit
from gpusetup.commands.ad_hoc.merging import MergedProduct, add_parts, merge_product
from gpusetup.commands.ad_hoc.record import InstallRecord
from gpusetup.commands.ad_hoc.specs import (
    Components,
    InstallFlags,
    escape_variables,
    make_ad_hoc_plan,
    make_links,
)
from gpusetup.commands.build_env.requirements import BuildRequirements
from gpusetup.commands.save.new_text import SaveArguments
from gpusetup.commands.save.plan_edit import PlanEdit, check_nothing_is_lost, prepare_plan_edit
from gpusetup.common import versions
from gpusetup.common.errors import Finding
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.host import compilers
from gpusetup.installation.context import Context
from gpusetup.installation.engine.resolve import resolve
from gpusetup.installation.state.machine import Machine
from gpusetup.model.goal import Resolution, ToInstall
from gpusetup.model.package import Package
from gpusetup.model.plan import Plan
from gpusetup.model.receipt import TOOLKIT, Receipt
from gpusetup.plan.defaults import default_prefix
from gpusetup.products.compat.stack import Stack
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.gcc import GCC

_Products = dict[str, MergedProduct]  # By kind.
_ExistingInstalls = Mapping[str, Receipt | None]  # By kind, the install that each product refers to.


class InstallLine(Struct, frozen=True, kw_only=True):
    """The parsed command line of one `install`."""

    components: Components
    flags: InstallFlags = InstallFlags()
    requirements: BuildRequirements | None = None  # Set by --for.
    save_path: str = ""  # The value of --save.
    saved_plan: Plan | None = None  # The plan that the file at `save_path` holds already.
    adds_links: bool = True  # If false, an install keeps the links that it has, and a new one gets none.
    # These kinds may add parts to an ad hoc install. Rather than change more, they get another target.
    add_only_kinds: tuple[str, ...] = ()
    hardware: Stack | None = None  # If set, the products are chosen for this, and not for the machine.
    active_toolkit: ActiveToolkit | None = None  # It decides the build of libraries that name no CUDA.


class ResolvedLine(Struct, frozen=True):
    """Everything that is needed to carry out a command line."""

    resolution: Resolution
    records: dict[str, InstallRecord]  # By kind, what to store with each request.
    plan_edit: PlanEdit | None  # The edit that --save will write.


def resolve_line(line: InstallLine, context: Context) -> ResolvedLine:
    """Complete a command line with what is installed, a gcc and the links, and resolve it."""
    machine = context.machine
    searches = _make_searches(line)

    # Step 1: merge each product with the install that the command line alone identifies.
    existing = find_existing_installs(line, machine)
    products = _merge_products(line, existing, context.options.source)
    _report_active_toolkit(line, existing, context.reporter)
    components = _add_links(products, line)
    resolution, plan_edit = _resolve_once(components, products, line, context)

    # Step 2: search again with the exact versions. `cuda@12` may resolve to a 12.9 that is installed.
    for goal in resolution.installs:
        kind = goal.component.kind
        if kind in searches and not existing[kind]:
            existing[kind] = find_after_resolving(searches[kind], goal, machine)
    merged_again = _merge_products(line, existing, context.options.source)
    if merged_again != products:
        products = merged_again
        components = _add_links(products, line)
        resolution, plan_edit = _resolve_once(components, products, line, context)

    # Step 3: add the parts that the libraries need and a gcc that nvcc needs, and drop the links to parts
    # that the source lacks.
    products = _add_parts_for_libraries(products, resolution, line, context)
    if gcc_version := _choose_gcc_to_add(resolution, line, context):
        gcc_flags = InstallFlags(prefix=line.flags.prefix)
        products[GCC.name] = merge_product({"version": gcc_version}, None, gcc_flags, source="")
    missing_parts = {goal.component.kind: goal.package.missing_parts for goal in resolution.installs}
    final_components = _add_links(products, line, missing_parts)
    if final_components != components:
        resolution, plan_edit = _resolve_once(final_components, products, line, context)

    records = {kind: product.record for kind, product in products.items()}
    return ResolvedLine(resolution, records, plan_edit)


def find_existing_installs(line: InstallLine, machine: Machine) -> dict[str, Receipt | None]:
    """Return, by kind, the install that the command line alone identifies."""
    return {kind: find_before_resolving(search, machine) for kind, search in _make_searches(line).items()}


def _make_searches(line: InstallLine) -> dict[str, InstallSearch]:
    """Return a search for each product that may add to an existing install."""
    if line.flags.exact:
        return {}
    flags = replace(line.flags, prefix=_prefix_to_search(line))
    active_cuda = line.active_toolkit.version if line.active_toolkit else ""
    searches = {}
    for kind, component in line.components.items():
        # A component that the saved plan has already keeps the plan's keys.
        if line.saved_plan and any(saved.kind == kind for saved in line.saved_plan.components):
            continue
        searches[kind] = InstallSearch(kind, component, flags, active_cuda)
    return searches


def _prefix_to_search(line: InstallLine) -> str:
    """Return --prefix, or the saved plan's own prefix: a plan takes over only what is installed there."""
    if line.saved_plan and line.saved_plan.prefix != default_prefix():
        return line.saved_plan.prefix
    return line.flags.prefix


def _merge_products(line: InstallLine, existing: _ExistingInstalls, source: str) -> _Products:
    """Merge each product with its existing install, and then make the products agree with each other."""
    products = {}
    for kind, requested in line.components.items():
        receipt = existing.get(kind)
        product = merge_product(requested, receipt, line.flags, source)
        component = dict(product.component)
        if line.active_toolkit and not receipt and needs_toolkit(kind, component):
            component["cuda"] = versions.truncate(2, line.active_toolkit.version)
        if line.save_path and receipt and KINDS[kind].is_file_tree and _needs_explicit_target(product, line):
            component["target"] = escape_variables(receipt.target)
        products[kind] = replace(product, component=component)

    # A product that goes into another, or whose build another decides, is resolved in one plan with it.
    # That plan must have the other product's prefix, or it would look for that product at the wrong target.
    for kind, product in products.items():
        dependency = product.component.get("into") or KINDS[kind].leader_kind
        if dependency in products:
            products[kind] = replace(product, prefix=products[dependency].prefix)
    return products


def _needs_explicit_target(product: MergedProduct, line: InstallLine) -> bool:
    """Return whether the saved plan needs a `target` key, because the install is outside its prefix."""
    if _prefix_to_search(line):  # Only installs in the plan's prefix were searched.
        return False
    if product.prefix in ("", escape_variables(default_prefix())):
        return False
    return "into" not in product.component and "target" not in product.component


def _add_links(
    products: _Products, line: InstallLine, missing_parts: Mapping[str, Sequence[str]] = {}
) -> Components:
    """Return the products' components, each with links to the commands of its parts.

    `missing_parts` has, by kind, the parts that the chosen source lacks. Until a source is chosen, the parts
    that conda-forge lacks are not linked, since a link to one would rule that source out.
    """
    components = {}
    for kind, product in products.items():
        component = dict(product.component)
        if line.adds_links:
            component.pop("links", None)
            unlinked_parts = missing_parts.get(kind, KINDS[kind].published.conda_lacks)
            links = make_links(kind, component.get("parts", ()), product.bin_dir, unlinked_parts)
            if links and not product.record.no_links:
                component["links"] = links
        components[kind] = component
    return components


def _resolve_once(
    components: Components, products: _Products, line: InstallLine, context: Context
) -> tuple[Resolution, PlanEdit | None]:
    """Resolve the components in a plan that exists only in memory or, with --save, in the edited plan."""
    if not line.save_path:
        return _resolve_by_prefix(components, products, context), None
    plan_edit = prepare_plan_edit(
        SaveArguments(line.save_path, components, line.flags, context.options.source)
    )
    options = replace(context.options, only=plan_edit.names_to_apply)
    resolution = resolve(plan_edit.plan, context.machine, options, context.reporter, pins=plan_edit.pins)
    check_nothing_is_lost(plan_edit, resolution, context.machine)
    return resolution, plan_edit


def _resolve_by_prefix(components: Components, products: _Products, context: Context) -> Resolution:
    """Resolve one plan for each prefix and join the goals. Products may have kept different prefixes."""
    kinds_by_prefix: dict[str, list[str]] = {}
    for kind, product in products.items():
        kinds_by_prefix.setdefault(product.prefix, []).append(kind)

    goals: dict[str, ToInstall] = {}
    findings: list[Finding] = []
    for prefix, kinds in kinds_by_prefix.items():
        plan = make_ad_hoc_plan(components, prefix)
        resolution = resolve(
            plan, context.machine, replace(context.options, only=tuple(kinds)), context.reporter
        )
        goals |= {goal.name: goal for goal in resolution.installs if goal.name in kinds}
        findings += resolution.findings

    # The plans differ only in their prefix, so the last one gives the order for all.
    ordered_goals = tuple(goals[component.name] for component in plan.components if component.name in goals)
    return Resolution(ordered_goals, plan, tuple(dict.fromkeys(findings)))


def _add_parts_for_libraries(
    products: _Products, resolution: Resolution, line: InstallLine, context: Context
) -> _Products:
    """Give the line's toolkit the parts that the line's libraries need, if its version has them."""
    toolkit = _find_toolkit_package(resolution)
    if not toolkit or TOOLKIT not in products or line.flags.exact:
        return products
    parts = []
    notes = []
    for goal in resolution.installs:
        needed_parts = KINDS[goal.component.kind].required_toolkit_parts(goal.package.version)
        if missing := [part for part in needed_parts if part not in (*toolkit.parts, *toolkit.missing_parts)]:
            parts += missing
            notes.append(f"{goal.name} needs {' and '.join(missing)}, so the toolkit gets that too")
    if not parts:
        return products

    extended = products | {TOOLKIT: add_parts(products[TOOLKIT], parts)}
    attempt, _ = _resolve_once(_add_links(extended, line), extended, line, replace(context, reporter=SILENT))
    extended_toolkit = _find_toolkit_package(attempt)
    release = versions.truncate(2, toolkit.version)
    if not extended_toolkit or not versions.matches(release, extended_toolkit.version):
        return products
    for note in notes:
        context.reporter.finding(Finding("note", note))
    return extended


def _find_toolkit_package(resolution: Resolution) -> Package | None:
    return next((goal.package for goal in resolution.installs if goal.component.kind == TOOLKIT), None)


def _choose_gcc_to_add(resolution: Resolution, line: InstallLine, context: Context) -> str:
    """Return and report a version of gcc if a new nvcc supports no g++ on this machine, or else return ""."""
    if any(goal.component.kind == GCC.name or goal.host_compiler for goal in resolution.installs):
        return ""
    oldest_gcc = line.requirements.oldest_gcc if line.requirements else 0
    for goal in resolution.installs:
        if "compiler" not in goal.package.parts:
            continue
        cuda = goal.package.version
        if gcc_version := compilers.choose_gcc_if_missing(
            cuda, context.machine.installs.runnable().values(), oldest_gcc
        ):
            users = f"CUDA {cuda}"
            if line.requirements and oldest_gcc:
                users += f" and {line.requirements.purpose}"
            message = f"no g++ on this machine suits {users}, so gcc {gcc_version} is added"
            context.reporter.finding(Finding("note", message))
            return gcc_version
    return ""


def _report_active_toolkit(line: InstallLine, existing: _ExistingInstalls, reporter: Reporter) -> None:
    """Report which new libraries take their build from the active toolkit."""
    if not line.active_toolkit:
        return
    libraries = []
    for kind, component in line.components.items():
        if needs_toolkit(kind, component) and not existing.get(kind):
            libraries.append(kind)
    if libraries:
        toolkit = f"CUDA {line.active_toolkit.version} in {line.active_toolkit.directory}"
        message = f"the toolkit in use, {toolkit}, decides the build of {', '.join(libraries)}"
        reporter.finding(Finding("note", message, "To choose another toolkit, use --cuda or --into."))
