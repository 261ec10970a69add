"""Check that the programs and libraries in a staged tree load on this machine, and pass its quick trials."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpusetup.common.errors import Finding, attribute_to, errors_in
from gpusetup.common.reporter import SILENT
from gpusetup.host.load_check import find_load_problems
from gpusetup.host.trials import run_trials
from gpusetup.installation.context import Context, make_access
from gpusetup.installation.environment.variables import library_dirs, library_dirs_of
from gpusetup.installation.staging.builds import make_build_in_toolkit
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.suitability.builds import make_build_checker
from gpusetup.model.goal import ToInstall
from gpusetup.products.kinds import KINDS
from gpusetup.products.sources.base import Query
from gpusetup.products.sources.other_builds import suggest_other_builds

_OVERRIDE = "To install it anyway, use --skip-checks."


def check_loading(goal: ToInstall, other_goals: Sequence[ToInstall], context: Context) -> list[Finding]:
    """Return what keeps a staged tree from loading. The plan's other goals may supply its libraries."""
    if _needs_no_check(goal, context):
        return []
    return attribute_to(goal.name, _find_problems(goal, other_goals, context))


def run_quick_trials(goal: ToInstall, other_goals: Sequence[ToInstall], context: Context) -> list[Finding]:
    """Return a warning for each quick trial that a staged tree fails. The rest of it may still be of use."""
    if _needs_no_check(goal, context):
        return []
    staged_dir = goal.prepared.staged_dir
    trials = KINDS[goal.component.kind].list_trials(staged_dir, make_build_in_toolkit(goal, other_goals))
    quick_trials = [trial for trial in trials if trial.is_quick]
    if not quick_trials:
        return []
    warnings = []
    for result in run_trials(quick_trials, _library_search_path(goal, other_goals, context.machine)):
        if result.status == "failed":
            for finding in result.findings:
                message = finding.message.replace(staged_dir, goal.component.target)
                warnings.append(Finding("warning", message, finding.fix))
    return attribute_to(goal.name, warnings)


def _needs_no_check(goal: ToInstall, context: Context) -> bool:
    old = context.machine.installs.receipts.get(goal.id)
    is_repair = old is not None and old.package == goal.package
    return context.options.skip_checks or is_repair or not goal.prepared.staged_dir


def _find_problems(goal: ToInstall, other_goals: Sequence[ToInstall], context: Context) -> Iterator[Finding]:
    machine, kind = context.machine, KINDS[goal.component.kind]
    # A step, a package, or a component that is not unpacked yet may be about to supply a missing library.
    not_unpacked = [
        other
        for other in other_goals
        if not other.prepared.staged_dir and other.id not in machine.installs.receipts
    ]
    may_be_supplied = (
        goal.component.steps
        or goal.component.packages
        or any(not errors_in(other.findings) for other in not_unpacked)
    )
    failed_dependencies = [
        other.name for other in other_goals if other.id in goal.needs and errors_in(other.findings)
    ]
    search_path = _library_search_path(goal, other_goals, machine)
    for problem in find_load_problems(
        kind, goal.prepared.staged_dir, make_build_in_toolkit(goal, other_goals), search_path
    ):
        finding = problem.finding
        if finding.level == "warning":
            yield finding
        elif finding.level != "error":
            continue
        elif problem.is_due_to_ulimit:
            yield replace(finding, level="warning")
        elif problem.needs_another_build:
            fix = _suggest_other_build(goal, context) or finding.fix
            yield replace(finding, fix=f"{fix}\n{_OVERRIDE}")
        elif may_be_supplied:
            fix = "Run `gpusetup verify` afterwards to check that the plan supplied it."
            yield replace(finding, level="warning", fix=fix)
        elif failed_dependencies:
            yield replace(
                finding, fix=f"Apply the plan again once {failed_dependencies[0]} can be installed."
            )
        else:
            yield replace(finding, fix=f"{finding.fix}\n{_OVERRIDE}")


def _library_search_path(goal: ToInstall, other_goals: Sequence[ToInstall], machine: Machine) -> list[str]:
    """Return the library directories of the staged trees, then of the installs that those do not replace."""
    dependencies_first = sorted(other_goals, key=lambda other: other.id not in goal.needs)
    staged_goals = [staged for staged in (goal, *dependencies_first) if staged.prepared.staged_dir]
    trees = [(staged, staged.prepared.staged_dir) for staged in staged_goals]
    if goal.component.into_path:
        trees.append((goal, goal.component.target))
    directories = []
    for owner, tree_dir in trees:
        kind = KINDS[owner.component.kind]
        directories += library_dirs(
            kind, tree_dir, make_build_in_toolkit(owner, other_goals), owner.component.env
        )

    receipts = [
        machine.installs.receipts[install_id]
        for install_id in goal.needs
        if install_id in machine.installs.receipts
    ]
    receipts += machine.installs.of_plans([goal.plan.name])
    replaced = {staged.id for staged in staged_goals}
    return directories + library_dirs_of(receipt for receipt in receipts if receipt.id not in replaced)


def _suggest_other_build(goal: ToInstall, context: Context) -> str:
    """Return a fix that names a version or source that would load here, if there is one."""
    package, component = goal.package, goal.component
    if component.downloads:  # A plan that names its own files does not expect an index to be queried.
        return ""
    query = Query(
        component.kind,
        "",  # any version
        package.source,
        package.platform,
        KINDS[component.kind].choose_parts(component.parts),
        cuda=goal.cuda or package.cuda,
        check_build=make_build_checker(component, goal.plan, (), context.machine.hardware),
    )
    return suggest_other_builds(package, query, make_access(context.machine.home, context.options, SILENT))
