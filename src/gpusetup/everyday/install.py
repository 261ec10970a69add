"""`install`: a plan from one line."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from gpusetup import versions
from gpusetup.context import Context
from gpusetup.engine.apply import carry_out
from gpusetup.engine.begin import begin
from gpusetup.engine.pruning import replacing
from gpusetup.engine.resolve import resolve
from gpusetup.engine.targets import is_of, own_target
from gpusetup.errors import Finding, UsageError
from gpusetup.everyday.needs import Need, need_of
from gpusetup.everyday.save import Draft
from gpusetup.everyday.specs import Components, Placing, as_written, components_for, with_links
from gpusetup.host import compilers
from gpusetup.kinds.gcc import GCC
from gpusetup.model.goal import Agenda, ToInstall
from gpusetup.model.operation import Outcome, UnfinishedError
from gpusetup.model.options import Options
from gpusetup.model.plan import ONE_LINE, Plan
from gpusetup.model.receipt import TOOLKIT, Earlier, Receipt
from gpusetup.plan.defaults import default_source
from gpusetup.plan.load import parse_plan
from gpusetup.plan.request import asked_for_latest, component_in
from gpusetup.reconcile.links import top_claimant
from gpusetup.reporter import Reporter
from gpusetup.state.machine import Machine

USUAL_SOURCE = "auto"


def install(
    specs: Sequence[str], placing: Placing, for_env: str, save: str, options: Options, reporter: Reporter
) -> Outcome:
    if not specs and not for_env:
        raise UsageError(
            "nothing is named to install", "Name a product, such as ncu or cuda@12.9, or give --for."
        )
    with begin(options, reporter) as context:
        need = need_of(for_env, context.machine.hardware, reporter) if for_env else None
        components = components_for(_with_toolkit_for(need, specs), placing)
        return install_components(components, placing, context, need, save)


def install_components(
    components: Components, placing: Placing, context: Context, need: Need | None = None, save: str = ""
) -> Outcome:
    machine, oldest_gcc = context.machine, need.oldest_gcc if need else 0
    if components.get(TOOLKIT, {}).get("parts") == ["compiler"] and not placing.parts:
        toolkit = components[TOOLKIT] | {"parts": need.parts if need else ["compiler"]}
        components = components | {TOOLKIT: _adding_to_what_is_there(toolkit, placing, context)}
    asked = with_links(components, placing)
    draft, agenda = _resolved(asked, placing, save, context)
    # Only now is it known which CUDA it is, and whether its source has an nvcc.
    settled = with_links(
        components, placing, [part for one in agenda.installs for part in one.package.lacking]
    )
    if gcc := _lacking_compiler(agenda, oldest_gcc, context):
        settled = settled | {GCC.name: {"version": gcc}}
    if settled != asked:
        draft, agenda = _resolved(settled, placing, save, context)
    try:
        outcome = carry_out(remembering(agenda, [], machine), context)
    except UnfinishedError as error:
        if draft and error.outcome.changed:  # what was installed is already the plan's
            draft.save(context)
        raise
    if draft:
        draft.save(context)
    _tell_how_to_compile(outcome, context)
    return outcome


def one_line_plan(components: Components, prefix: str) -> Plan:
    document = {"name": ONE_LINE, "source": default_source(USUAL_SOURCE), "components": components}
    return parse_plan(document | ({"prefix": prefix} if prefix else {}))


def remembering(agenda: Agenda, replaced: list[Receipt], machine: Machine) -> Agenda:
    """With the removal of what it replaces, and on each goal what `rollback` would go back to."""

    def with_previous(goal: ToInstall) -> ToInstall:
        namesakes = (receipt for receipt in replaced if receipt.kind == goal.component.kind)
        old = next(namesakes, machine.receipts.get(goal.id))
        if not old or goal.plan.name != ONE_LINE or ONE_LINE not in old.requests:
            return goal
        if old.id != goal.id:  # it takes the old one's place, and no higher, among those that share a link
            others = (path for path in old.links if top_claimant(path, machine.receipts.values()) is not old)
            goal = replace(goal, replaces=old.version, below=tuple(others))
        if old.version == goal.package.version:
            return replace(goal, previous=old.previous)
        return replace(goal, previous=Earlier(old.package, old.requests[ONE_LINE]))

    return replacing(replace(agenda, goals=tuple(map(with_previous, agenda.installs))), replaced)


def _with_toolkit_for(need: Need | None, specs: Sequence[str]) -> list[str]:
    if not need:
        return list(specs)
    toolkits = [spec for spec in specs if TOOLKIT in components_for([spec], Placing())]
    if any(spec not in (TOOLKIT, "nvcc") for spec in toolkits):
        raise UsageError(f"--for decides the version of CUDA, which is {need.cuda}", "Leave the version out.")
    others = [spec for spec in specs if spec not in toolkits]
    return [*(f"{name}@{need.cuda}" for name in toolkits or ["nvcc"]), *others]


def _adding_to_what_is_there(component: dict[str, Any], placing: Placing, context: Context) -> dict[str, Any]:
    """Asking for nvcc must not take away the rest of a toolkit at the same target, nor its links."""
    machine = context.machine
    plan = one_line_plan({TOOLKIT: component}, placing.prefix and as_written(placing.prefix))
    (wanted,) = plan.components
    there = [
        one
        for one in machine.receipts.values()
        if is_of(one, wanted)
        and one.target == own_target(plan, wanted, one.package, machine.home)
        and (not wanted.wants_latest or asked_for_latest(one, plan))
    ]
    there.sort(key=lambda one: (ONE_LINE in one.plans, versions.fields(one.version)), reverse=True)
    if not there:
        return component
    requests = [component_in(request) for request in there[0].requests.values()] or [{}]
    parts = [part for request in requests for part in request.get("parts", ["default"])]
    parts += [part for part in component["parts"] if part not in there[0].package.parts]
    earlier = component_in(there[0].requests.get(ONE_LINE, {}))
    kept = {key: earlier[key] for key in ("version", "links") if key in earlier}
    return component | kept | {"parts": list(dict.fromkeys(parts))}


def _resolved(
    components: Components, placing: Placing, save: str, context: Context
) -> tuple[Draft | None, Agenda]:
    if not save:
        plan = one_line_plan(components, placing.prefix and as_written(placing.prefix))
        return None, resolve(plan, context.machine, context.options, context.reporter)
    draft = Draft(save, components, placing, context.options.source)
    options = replace(context.options, only=draft.names)
    agenda = resolve(draft.plan, context.machine, options, context.reporter, pins=draft.pins)
    draft.refuse_losses(agenda, context.machine)
    return draft, agenda


def _lacking_compiler(agenda: Agenda, oldest: int, context: Context) -> str:
    """The version of gcc to add, if it installs an nvcc that nothing on the machine suits."""
    if any(goal.component.kind == GCC.name or goal.host_compiler for goal in agenda.installs):
        return ""
    for goal in (goal for goal in agenda.installs if "compiler" in goal.package.parts):
        if version := compilers.lacking_gcc(
            goal.package.version, context.machine.runnable().values(), oldest
        ):
            message = (
                f"no g++ on this machine suits CUDA {goal.package.version}, so gcc {version} comes with it"
            )
            context.reporter.finding(Finding("note", message))
            return version
    return ""


def _tell_how_to_compile(outcome: Outcome, context: Context) -> None:
    """A linked nvcc takes the g++ on PATH. Only an environment can give it another."""
    for toolkit in (one.new for one in outcome.operations if one.new and one.new.links):
        if "compiler" not in toolkit.package.parts or not compilers.USES_GCC:
            continue
        default = compilers.default_compiler()
        if not default or not compilers.suits(default, toolkit.version):
            fix = f"Compile with `gpusetup exec cuda@{toolkit.version} -- nvcc ...`, which gives it one."
            context.reporter.finding(
                Finding("note", "there is no g++ first on PATH that suits this nvcc", fix)
            )
