"""Settle each component's version, target and downloads. An installed one needs no network for that."""

import os
from glob import escape, glob

from msgspec.structs import replace

from gpusetup import sources, versions
from gpusetup.engine import pins, receipts
from gpusetup.engine.goals import Goal
from gpusetup.engine.options import Options
from gpusetup.engine.receipts import Claim, Receipt
from gpusetup.engine.state import State
from gpusetup.engine.survey import written_at
from gpusetup.errors import Finding, GpusetupError, UsageError, about, did_you_mean
from gpusetup.host.system import platform
from gpusetup.kinds import KINDS
from gpusetup.plan.model import VERSION, Component, Plan, bind, fill
from gpusetup.plan.order import requirements
from gpusetup.sources.release import OWN_DOWNLOADS, Access, Query, Release
from gpusetup.tree import key_for, real_parent, text_file


def resolve(plan: Plan, state: State, options: Options, access: Access) -> tuple[list[Goal], list[Finding]]:
    """The goals that could be settled, and what stood in the way of the others."""
    goals: dict[str, Goal] = {}
    problems: list[Finding] = []
    for component in selected(plan, options.only):
        if not goals.keys() >= set(requirements(component)):
            continue
        try:
            goals[component.name] = _Resolver(plan, component, state, options, access, goals).goal()
        except GpusetupError as error:
            problems += about(component.name, error)
    return list(goals.values()), problems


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


def target_of(plan: Plan, component: Component, version: str) -> str:
    if component.target:
        return os.path.realpath(fill(component.target, "", version))
    name = component.name if component.kind == "custom" else f"{component.kind}-{versions.first(2, version)}"
    return os.path.realpath(f"{plan.prefix}/{name}")


def take_up_targets(plan: Plan, component: Component, state: State) -> None:
    """Look for receipts that the state has lost, wherever a version of this component could be."""
    default = (
        f"{plan.prefix}/{component.name if component.kind == 'custom' else f'{component.kind}-{VERSION}'}"
    )
    for folder in glob(escape(component.target or default).replace(VERSION, "*")):
        state.take_up(os.path.realpath(folder))


class _Resolver:
    def __init__(
        self,
        plan: Plan,
        component: Component,
        state: State,
        options: Options,
        access: Access,
        done: dict[str, Goal],
    ) -> None:
        self.plan = plan
        self.component = component
        self.state = state
        self.options = options
        self.access = access
        self.done = done
        self.kind = KINDS[component.kind]
        self.findings: list[Finding] = []

    def goal(self) -> Goal:
        take_up_targets(self.plan, self.component, self.state)
        query = self.query()
        earlier = None if self.options.upgrade else self.installed(query)
        release = self.own(query, earlier) if query.source == OWN_DOWNLOADS else self.offered(query, earlier)
        bound = bind(self.component, target_of(self.plan, self.component, release.version), release.version)
        texts = {real_parent(path): file.text.encode() for path, file in bound.files.items()}
        return Goal(
            bound,
            self.receipt(bound, release),
            self.plan.name,
            texts,
            self.access.mirror,
            tuple(self.findings),
        )

    def query(self) -> Query:
        component, source = self.component, self.options.source
        if component.downloads or component.kind == "custom":
            source = OWN_DOWNLOADS
        elif not source or not sources.has(source, component.kind):
            source = component.source or self.plan.source
        parts = self.kind.choose_parts(component.parts)
        return Query(component.kind, component.version, source, platform(), parts, not component.parts)

    def installed(self, query: Query) -> Receipt | None:
        """The install that pins this component: its own plan's before another's, then the newest."""
        slot = receipts.slot(query.kind, self.component.name)
        fitting = (
            receipt
            for receipt in self.state.receipts.values()
            if pins.suits_version(receipt.release, query)
            and receipt.id == (target_of(self.plan, self.component, receipt.version), slot)
        )
        return max(
            fitting, key=lambda one: (self.plan.name in one.plans, versions.fields(one.version)), default=None
        )

    def offered(self, query: Query, earlier: Receipt | None) -> Release:
        if earlier and pins.suits_parts(earlier.release, query):
            return earlier.release
        return sources.resolve(replace(query, version=earlier.version) if earlier else query, self.access)

    def own(self, query: Query, earlier: Receipt | None) -> Release:
        artifacts = []
        problems: list[Finding] = []
        for download in bind(self.component, "", query.version).downloads:
            try:
                artifacts.append(pins.own_artifact(download, earlier.release.artifacts if earlier else ()))
            except GpusetupError as error:
                problems += error.findings
                continue
            if download.path and download.path != artifacts[-1].origin:
                message = f"{download.path} is not there; the installed {artifacts[-1].name} stands for it"
                self.findings.append(Finding("note", message))
            elif earlier and not download.sha256:
                self.findings += filter(None, [pins.changed_since_pinned(artifacts[-1], written_at(earlier))])
        if problems:
            raise GpusetupError(problems)
        return Release(query.version, query.source, query.platform, tuple(artifacts), query.parts)

    def receipt(self, bound: Component, release: Release) -> Receipt:
        target, plan = bound.target, self.plan.name
        old = self.state.receipts.get((target, receipts.slot(bound.kind, bound.name)))
        # Other plans may claim the same install: it keeps its name, and the links that they asked for.
        shared = old if old and set(old.plans) - {plan} else None
        links = {path: claim for path, claim in shared.links.items() if claim.plan != plan} if shared else {}
        for path, to in bound.links.items():
            to = os.path.join(target, self.kind.stand_ins.get(key_for(target, to), to))
            if (path := real_parent(path)) not in links or links[path].to != to:
                links[path] = Claim(to, plan)
        files = {
            key_for(target, real_parent(path)): replace(
                text_file(file.text.encode(), file.mode), origin="plan"
            )
            for path, file in bound.files.items()
        }
        return Receipt(
            format=receipts.FORMAT,
            name=shared.name if shared else bound.name,
            kind=bound.kind,
            target=target,
            release=release,
            plans=tuple(sorted({plan, *(old.plans if old else ())})),
            needs=tuple(self.done[name].receipt.id for name in requirements(bound)),
            env=(shared.env if shared else {}) | bound.env,
            links=links,
            files=files,
        )
