"""Settle each component's version, target and downloads: by the lock, else the receipt, else the source."""

import os
from typing import Literal

from msgspec.structs import replace

from gpusetup import sources, versions
from gpusetup.engine import targets
from gpusetup.engine.goals import make_goal
from gpusetup.engine.options import Options
from gpusetup.errors import Finding, GpusetupError, PlanError, RefusedError, UsageError, about, did_you_mean
from gpusetup.kinds import KINDS
from gpusetup.kinds.libraries import cuda_in_name, suits
from gpusetup.model.operation import Goal
from gpusetup.model.package import OWN_DOWNLOADS, PRESENT, Artifact, Package
from gpusetup.model.plan import Component, Plan, bind
from gpusetup.model.receipt import Receipt, slot
from gpusetup.plan.order import requirements, toolkit_followed
from gpusetup.sources import explicit
from gpusetup.sources.base import Access, Query
from gpusetup.state.lockfile import FETCHED_LOCK, Lock, lock_path, read_lock
from gpusetup.state.machine import written_at
from gpusetup.state.receipts import State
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
    misfits = list(lock.components.keys() - {one.name for one in plan.components}) if lock else []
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
            if lock and not locked and not relock:
                misfits.append(component.name)
            else:
                goals[component.name] = resolver.goal(locked or resolver.unlocked())
        except GpusetupError as error:
            findings += about(component.name, error)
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
        self.downloads = bind(component, "", component.version).downloads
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

        source = (
            options.source if sources.has(options.source, component.kind) else component.source or plan.source
        )
        self.query = Query(
            component.kind,
            component.version,
            OWN_DOWNLOADS if component.downloads or component.kind == "custom" else source,
            platform(),
            parts=KINDS[component.kind].choose_parts(component.parts),
            named=component.parts,
            cuda=versions.first(2, cuda),
        )

    def target(self, release: Package) -> str:
        return self.host or targets.own_target(self.plan, self.component, release)

    def goal(self, release: Package) -> Goal:
        bound = bind(self.component, self.target(release), release.version)
        old = self.state.receipts.get((bound.target, slot(bound.kind, bound.name)))
        if release.lacking and (not old or old.release != release):
            self.findings.append(_lacking(bound.name, release))
        goal = make_goal(self.plan, bound, release, old, self.needs)
        return replace(goal, cuda=self.query.cuda, mirror=self.access.mirror, findings=tuple(self.findings))

    def locked(self, lock: Lock, locked_at: int) -> Package | None:
        pinned = lock.components.get(self.component.name)
        if not pinned or pinned.kind != self.query.kind:
            return None
        release = pinned.release
        if not explicit.suits_version(release, self.query) or not explicit.suits_parts(release, self.query):
            return None
        if release.source != OWN_DOWNLOADS:
            return release
        artifacts = explicit.as_locked(self.downloads, release.artifacts)
        for download, artifact in zip(self.downloads, artifacts or (), strict=False):
            self.findings += explicit.remarks(
                download, artifact, locked_at, "`gpusetup lock --upgrade` takes it."
            )
        return None if artifacts is None else replace(release, artifacts=artifacts)

    def unlocked(self) -> Package:
        earlier = None if self.options.upgrade else self.installed()
        if self.query.kind == "driver":
            return self.driver(earlier)
        return self.own(earlier) if self.query.source == OWN_DOWNLOADS else self.offered(earlier)

    def driver(self, earlier: Receipt | None) -> Package:
        """A driver that is there and matches is left alone, whoever installed it."""
        from gpusetup.backends.runfile_driver.status import whole_version

        query, present = self.query, whole_version(self.component.driver)
        settled = earlier and (earlier.driver.unfinished or versions.agree(earlier.version, present))
        if (
            present
            and versions.matches(query.version, present)
            and not settled
            and not self.options.upgrade
            and self.installing
        ):
            return Package(present, PRESENT, query.platform)
        return self.own(earlier) if query.source == OWN_DOWNLOADS else self.offered(earlier)

    def offered(self, earlier: Receipt | None) -> Package:
        if earlier and explicit.suits_parts(earlier.release, self.query):
            return earlier.release
        return sources.resolve(
            replace(self.query, version=earlier.version) if earlier else self.query, self.access
        )

    def installed(self) -> Receipt | None:
        """The install that pins this component: its own plan's before another's, then the newest."""
        own_slot = slot(self.query.kind, self.component.name)
        fitting = (
            receipt
            for receipt in self.state.receipts.values()
            if explicit.suits_version(receipt.release, self.query)
            and receipt.id == (self.target(receipt.release), own_slot)
        )
        return max(
            fitting, key=lambda one: (self.plan.name in one.plans, versions.fields(one.version)), default=None
        )

    def own(self, earlier: Receipt | None) -> Package:
        artifacts: list[Artifact] = []
        problems: list[Finding] = []
        for download in self.downloads:
            try:
                artifacts.append(
                    explicit.own_artifact(download, earlier.release.artifacts if earlier else ())
                )
            except GpusetupError as error:
                problems += error.findings
            else:
                if earlier:
                    self.findings += explicit.remarks(
                        download, artifacts[-1], written_at(earlier), "--upgrade takes it."
                    )
        if problems:
            raise GpusetupError(problems)
        query = self.query
        return Package(
            query.version,
            query.source,
            query.platform,
            tuple(artifacts),
            query.parts,
            cuda=self.built_for(artifacts),
        )

    def built_for(self, artifacts: list[Artifact]) -> str:
        if not KINDS[self.query.kind].library:
            return ""
        for artifact in artifacts:
            if built := cuda_in_name(artifact.name):
                if not suits(built, self.query.cuda) and not self.options.skip_checks:
                    message = f"{artifact.name} is built for CUDA {built}, not {self.query.cuda}"
                    raise RefusedError(message, f"Download the build for CUDA {self.query.cuda}.")
                return built
        return self.query.cuda


def _lacking(name: str, release: Package) -> Finding:
    what = f"lacks these parts of CUDA {release.version}: {', '.join(release.lacking)}"
    if "compiler" in release.lacking:
        what = f"has only the runtime libraries of CUDA {release.version}: no nvcc and no headers"
    return Finding("warning", f"{name}: {release.source} {what}", "The source nvidia has the whole toolkit.")
