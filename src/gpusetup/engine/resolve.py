"""Settle each component's version, target and downloads: by the lock, else the receipt, else the source."""

import os
from typing import Literal

from msgspec.structs import replace

from gpusetup import sources, versions
from gpusetup.engine import targets
from gpusetup.engine.goals import make_goal
from gpusetup.engine.options import Options
from gpusetup.errors import Finding, GpusetupError, PlanError, UsageError, about, did_you_mean
from gpusetup.kinds import KINDS
from gpusetup.model.operation import Goal
from gpusetup.model.package import PRESENT, Lock, Package
from gpusetup.model.plan import Component, Plan, bind
from gpusetup.model.receipt import Receipt, slot
from gpusetup.plan.order import requirements, toolkit_followed
from gpusetup.sources import explicit
from gpusetup.sources.base import Access, Query
from gpusetup.state.lockfile import FETCHED_LOCK, lock_path, read_lock
from gpusetup.state.machine import written_at
from gpusetup.state.receipts import State
from gpusetup.system.home import find_home
from gpusetup.system.identity import platform


def resolve(
    plan: Plan,
    state: State,
    options: Options,
    access: Access,
    *,
    purpose: Literal["install", "fetch", "lock"] = "install",
) -> tuple[list[Goal], list[Finding]]:
    """The goals that could be settled, and what stood in the way of the others.

    A lock that no longer fits the plan is an error, unless it is about to be written again.
    """
    relock = purpose == "lock"
    path = f"{access.cache.fetched}/{FETCHED_LOCK}" if access.cache.fetched else lock_path(plan)
    lock = None if options.upgrade else read_lock(path)
    chosen = selected(plan, options.only)
    followed = {toolkit_followed(component, plan.components) for component in chosen} - {""}
    goals: dict[str, Goal] = {}
    findings = list(explicit.check_distinct(chosen))
    misfits = list(lock.keys() - {one.name for one in plan.components}) if lock else []
    for component in selected(plan, (*followed, *(one.name for one in chosen))):
        if not goals.keys() >= {*requirements(component), toolkit_followed(component, plan.components)} - {
            ""
        }:
            continue
        try:
            resolver = _Resolver(
                plan, component, state, options, access, goals, installing=purpose == "install"
            )
            locked = lock and resolver.locked(lock, os.stat(path).st_mtime_ns)
            if lock is not None and not locked and not relock:
                misfits.append(component.name)
            else:
                goals[component.name] = resolver.goal(locked or resolver.unlocked())
        except GpusetupError as error:
            findings += about(component.name, error.findings)
    if misfits and not relock:
        again = "gpusetup fetch --to" if access.cache.fetched else "gpusetup lock"
        fix = f"Bring it up to date with `{again}`, or give the same --source and --set as when it was made."
        raise PlanError(f"{path} no longer fits the plan, for: {', '.join(misfits)}", fix)
    return [goals[component.name] for component in chosen if component.name in goals], findings


def selected(plan: Plan, only: tuple[str, ...]) -> list[Component]:
    names = [component.name for component in plan.components]
    for name in set(only) - set(names):
        raise UsageError(
            f"--only names `{name}`, which is not a component of {plan.path}", did_you_mean(name, names)
        )
    chosen = set(only or names)
    for component in reversed(plan.components):
        if component.name in chosen:
            chosen.update(requirements(component))
    return [component for component in plan.components if component.name in chosen]


class _Resolver:
    def __init__(
        self,
        plan: Plan,
        component: Component,
        state: State,
        options: Options,
        access: Access,
        done: dict[str, Goal],
        installing: bool,
    ) -> None:
        self.plan = plan
        self.component = component
        self.state = state
        self.options = options
        self.access = access
        self.installing = installing  # and not pinning files for another day or machine
        self.findings: list[Finding] = []
        targets.take_up_targets(plan, component, state)

        followed = toolkit_followed(component, plan.components)
        self.needs = tuple(
            done[name].receipt.id for name in dict.fromkeys([*requirements(component), followed]) if name
        )
        self.host, cuda = "", component.cuda
        if "/" in component.into:
            self.host, cuda = targets.named_toolkit(plan, component, state)
        elif followed:
            toolkit = done[followed].receipt
            self.host, cuda = toolkit.target if component.into else "", toolkit.version

        self.source = sources.source_for(component, plan.source, options.source)
        self.query = Query(
            component.kind,
            component.version,
            self.source.name,
            platform(),
            parts=KINDS[component.kind].choose_parts(component.parts),
            named=component.parts,
            cuda=versions.first(2, cuda),
            installer=self.source.installer_for(component.kind),
            downloads=bind(component, "", component.version).downloads,
            skip_checks=options.skip_checks,
        )

    def target(self, package: Package) -> str:
        return self.host or targets.own_target(self.plan, self.component, package, find_home())

    def goal(self, package: Package) -> Goal:
        bound = bind(self.component, self.target(package), package.version)
        old = self.state.receipts.get((bound.target, slot(bound.kind, bound.name)))
        if package.lacking and (not old or old.package != package):
            self.findings.append(_lacking(bound.name, package))
        goal = make_goal(self.plan, bound, package, old, self.needs)
        return replace(goal, cuda=self.query.cuda, mirror=self.access.mirror, findings=tuple(self.findings))

    def locked(self, lock: Lock, locked_at: int) -> Package | None:
        pin = lock.get(self.component.name)
        package = (
            self.source.as_locked(pin.package, self.query) if pin and pin.kind == self.query.kind else None
        )
        if package:
            self.findings += self.source.remarks(
                package, self.query, locked_at, "`gpusetup lock --upgrade` takes it."
            )
        return package

    def unlocked(self) -> Package:
        earlier = None if self.options.upgrade else self.installed()
        if self.query.installer and self.installing and not self.options.upgrade:
            from gpusetup.backends.runfile_driver.status import whole_version

            present = whole_version(self.component.driver)
            settled = earlier and (earlier.driver.unfinished or versions.agree(earlier.version, present))
            if present and versions.matches(self.query.version, present) and not settled:
                return self.query.answer(present, source=PRESENT)
        sources.require(self.source, self.query.kind)
        if not earlier:
            return self.source.resolve(self.query, self.access)
        package = self.source.as_installed(earlier.package, self.query, self.access)
        self.findings += self.source.remarks(package, self.query, written_at(earlier), "--upgrade takes it.")
        return package

    def installed(self) -> Receipt | None:
        """The install that pins this component: its own plan's before another's, then the newest."""
        own_slot = slot(self.query.kind, self.component.name)
        fitting = (
            receipt
            for receipt in self.state.receipts.values()
            if self.source.suits(receipt.package, self.query)
            and receipt.id == (self.target(receipt.package), own_slot)
        )
        return max(
            fitting, key=lambda one: (self.plan.name in one.plans, versions.fields(one.version)), default=None
        )


def _lacking(name: str, package: Package) -> Finding:
    what = f"lacks these parts of CUDA {package.version}: {', '.join(package.lacking)}"
    if "compiler" in package.lacking:
        what = f"has only the runtime libraries of CUDA {package.version}: no nvcc and no headers"
    return Finding("warning", f"{name}: {package.source} {what}", "The source nvidia has the whole toolkit.")
