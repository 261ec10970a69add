"""`upgrade` and `rollback`: the requests of `install`, applied again."""

from collections.abc import Callable, Sequence
from typing import Any

from gpusetup.context import Context
from gpusetup.engine.apply import carry_out
from gpusetup.engine.begin import begin
from gpusetup.engine.resolve import resolve
from gpusetup.engine.select import ambiguous, not_installed, refuse_if_roots, select
from gpusetup.errors import Finding, GpusetupError, RefusedError
from gpusetup.everyday.install import one_line_plan, remembering
from gpusetup.kinds import KINDS
from gpusetup.kinds.library import suits
from gpusetup.model.operation import Operation, Outcome, UnfinishedError
from gpusetup.model.options import Options
from gpusetup.model.package import Pin
from gpusetup.model.plan import ONE_LINE
from gpusetup.model.receipt import Earlier, Receipt
from gpusetup.paths import is_absolute
from gpusetup.plan.request import component_in
from gpusetup.reporter import Reporter
from gpusetup.state.machine import Machine
from gpusetup.system.programs import quoted
from gpusetup.versions import first


def upgrade(what: str | None, options: Options, reporter: Reporter) -> Outcome:
    """One that fails stops no other."""
    with begin(options, reporter) as context:
        machine = context.machine
        every = [one for one in machine.receipts.values() if ONE_LINE in one.requests]
        chosen = every if what is None else _chosen(what, machine, _upgrade_by_plan)
        done: list[Operation] = []
        problems: list[Finding] = []
        for receipt in (one for one in chosen if one.host not in [other.id for other in chosen]):
            group = {one.name: _as_it_is(one) for one in _with_guests(receipt, machine)}
            try:
                done += _replace(receipt, group, context, pinned=False).operations
            except GpusetupError as error:
                done += error.outcome.operations if isinstance(error, UnfinishedError) else ()
                problems += error.findings
        outcome = Outcome(tuple(done), options.dry_run)
        if problems:
            raise UnfinishedError(problems, outcome)
        return outcome


def rollback(what: str, options: Options, reporter: Reporter) -> Outcome:
    with begin(options, reporter) as context:
        chosen = _chosen(what, context.machine, _roll_back_by_plan)
        candidates = [receipt for receipt in chosen if receipt.previous] or chosen[:1]
        if len(candidates) > 1:
            raise ambiguous(what, candidates)
        receipt, *guests = _with_guests(candidates[0], context.machine)
        if not receipt.previous:
            fix = f"Run `gpusetup install {receipt.kind}@VERSION`, or `use` for one that is installed."
            raise RefusedError(f"{receipt.label} has not been upgraded or downgraded", fix)
        group = {receipt.name: receipt.previous}
        for guest in guests:  # each stays as it is, if it can
            still_suits = suits(guest.package.cuda, receipt.previous.package.version)
            group[guest.name] = _as_it_is(guest) if still_suits else guest.previous or _as_it_is(guest)
        return _replace(receipt, group, context, pinned=True)


def _replace(receipt: Receipt, group: dict[str, Earlier], context: Context, *, pinned: bool) -> Outcome:
    """`group` has the request and the package of an install, and of each library in it."""
    machine = context.machine
    components = {
        name: _component(one, receipt, is_guest=name != receipt.name) for name, one in group.items()
    }
    plan = one_line_plan(components, group[receipt.name].request["prefix"])
    pins = {name: Pin(components[name]["kind"], one.package) for name, one in group.items() if pinned}
    agenda = resolve(plan, machine, context.options, context.reporter, pins=pins)
    for goal in agenda.installs[:1]:
        other = machine.receipts.get(goal.id)
        if other and other.id != receipt.id and ONE_LINE in other.plans:
            message = f"{receipt.label} stays, since {other.label} was installed beside it on its own"
            fix = f"`gpusetup use {other.name}@{other.version}` switches the links."
            if pinned:
                raise RefusedError(message, fix)
            context.reporter.finding(Finding("note", message, fix))
            return Outcome((Operation(receipt, receipt),), context.options.dry_run)
    return carry_out(remembering(agenda, _with_guests(receipt, machine), machine), context)


def _component(earlier: Earlier, first_of_group: Receipt, *, is_guest: bool) -> dict[str, Any]:
    component = component_in(earlier.request)
    if is_guest:  # it follows its toolkit to a new target
        return component | {"into": first_of_group.name}
    if KINDS[component["kind"]].library and earlier.package.cuda and "into" not in component:
        return {"cuda": first(2, earlier.package.cuda)} | component  # what was built against it still runs
    return component


def _as_it_is(receipt: Receipt) -> Earlier:
    return Earlier(receipt.package, receipt.requests[ONE_LINE])


def _with_guests(receipt: Receipt, machine: Machine) -> list[Receipt]:
    guests = (
        one for one in machine.others(receipt.id) if one.host == receipt.id and ONE_LINE in one.requests
    )
    return [receipt, *guests]


def _chosen(what: str, machine: Machine, way_for: Callable[[str], str]) -> Sequence[Receipt]:
    """Those that `install` installed. For a plan's, `way_for` gives the advice."""
    matching = select(what, machine).receipts
    if not matching:
        refuse_if_roots(what, machine)
        raise not_installed(what)
    own = [receipt for receipt in matching if ONE_LINE in receipt.requests]
    if own:
        return own
    receipt = matching[0]
    if not receipt.plans:
        raise RefusedError(f"{receipt.label} was adopted", f"Run `gpusetup install {receipt.kind}@VERSION`.")
    plan = next(iter(receipt.plans))
    raise RefusedError(f"{receipt.label} belongs to the plan {plan}", way_for(plan))


def _upgrade_by_plan(plan: str) -> str:
    return f"Run `gpusetup apply {quoted(plan) if is_absolute(plan) else 'PLAN'} --upgrade --prune`."


def _roll_back_by_plan(plan: str) -> str:
    return "Write the earlier version in it, or restore its lock file, and apply it."
