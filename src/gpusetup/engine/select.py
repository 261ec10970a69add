"""Find installs by what a person types: NAME, NAME@VERSION, a target, a link to one, or a plan."""

import os
from collections.abc import Iterable

from msgspec import Struct

from gpusetup import versions
from gpusetup.engine.receipts import Receipt
from gpusetup.engine.state import State
from gpusetup.errors import PlanError, RefusedError


class Selected(Struct, frozen=True):
    receipts: list[Receipt]
    plan: str = ""  # set when they were chosen as all that this plan claims
    by_name: bool = False  # then several are alternatives; otherwise they go together


def select(what: str, state: State, vars: dict[str, str] | None = None) -> Selected:
    name, _, version = what.rpartition("@") if "@" in what else (what, "", "")
    for field in ("name", "kind"):
        if named := [receipt for receipt in state.receipts.values() if getattr(receipt, field) == name]:
            exact = [receipt for receipt in named if receipt.version == version and version]
            fitting = exact or [receipt for receipt in named if _has_version(receipt, version)]
            return Selected(fitting, by_name=True)
    path = os.path.realpath(os.path.expanduser(what))
    if not os.path.isdir(path) and (os.path.isfile(path) or what.endswith((".yaml", ".yml"))):
        return _claimed_by(path, what, state, vars)
    state.take_up(path)
    there = [receipt for receipt in state.receipts.values() if receipt.target == path]
    # A toolkit's path means the toolkit, not what has gone into it.
    if there := [receipt for receipt in there if not receipt.guest] or there:
        return Selected(there, by_name=True)
    return Selected([receipt for receipt in state.receipts.values() if what in receipt.plans], what)


def ambiguous(what: str, receipts: Iterable[Receipt]) -> RefusedError:
    choices = "".join(f"\n  {receipt.name}@{receipt.version}  {receipt.target}" for receipt in receipts)
    return RefusedError(
        f"`{what}` could mean any of:{choices}", "Say which, as NAME@VERSION or by its target."
    )


def _has_version(receipt: Receipt, version: str) -> bool:
    return not version or (version.replace(".", "").isdigit() and versions.matches(version, receipt.version))


def _claimed_by(path: str, written: str, state: State, vars: dict[str, str] | None) -> Selected:
    from gpusetup.engine.resolve import take_up_targets
    from gpusetup.plan.load import load_plan

    name = path
    try:
        plan = load_plan(written, vars)
    except PlanError:
        # A plan that is gone or broken is still known to its receipts by its path.
        if not any(path in receipt.plans for receipt in state.receipts.values()):
            raise
    else:
        name = plan.name
        for component in plan.components:
            take_up_targets(plan, component, state)
    return Selected([receipt for receipt in state.receipts.values() if name in receipt.plans], name)
