"""Resolve one component to a package and a target.

The version and files come from the first of these that has them: a lock file, the receipt of a matching
install, a fetched directory that the mirror serves, and the source.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import (
    Finding,
    RefusedError,
    attribute_to,
    errors_in,
)
from gpusetup.installation.backends import installer_for
from gpusetup.installation.engine import targets
from gpusetup.installation.engine.mirror_pins import check_mirror_checksums, find_mirror_locks
from gpusetup.installation.engine.pins import (
    FoundLock,
)
from gpusetup.installation.engine.recorded_details import keep_recorded_details, redact_like
from gpusetup.installation.environment import desktop, modulefile
from gpusetup.installation.state.installs import written_at
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.suitability.builds import describe_missing_hardware, make_build_checker
from gpusetup.model.goal import ToInstall
from gpusetup.model.options import Options
from gpusetup.model.package import ALREADY_PRESENT, OWN_DOWNLOADS, Lock, Package, is_unpinned
from gpusetup.model.plan import Component, File, Plan, bind_component
from gpusetup.model.receipt import Receipt, slot_for
from gpusetup.plan.order import find_toolkit_for_library
from gpusetup.plan.request import make_request, was_requested_as_latest
from gpusetup.products import sources
from gpusetup.products.kinds import KINDS
from gpusetup.products.sources.base import AvailableBuild, BuildChecker, Query, SourceContext
from gpusetup.system.identity import current_platform

Purpose = Literal["install", "fetch", "lock"]


class ResolveContext(Struct, frozen=True, kw_only=True):
    """What all components of one plan are resolved with."""

    plan: Plan
    machine: Machine
    options: Options
    source_context: SourceContext
    purpose: Purpose
    platform: str
    other_platforms: Sequence[Lock]  # the pins that the plan has for other platforms
    receipts_by_slot: dict[str, list[Receipt]]

    @property
    def is_other_platform(self) -> bool:
        return self.platform != current_platform()

    @property
    def is_for_this_machine(self) -> bool:
        """Whether this machine's driver and packages count. They do not for a lock file or a fetch."""
        return self.purpose == "install" and not self.is_other_platform


def dependency_names(plan: Plan, component: Component) -> list[str]:
    """Return the names of the components that must be resolved before this one.

    Besides its dependencies, that is the toolkit that decides a library's build.
    """
    names = (*component.dependencies, find_toolkit_for_library(component, plan.components))
    return [name for name in dict.fromkeys(names) if name]


class ComponentResolver:
    """Finds a package for one component and makes a goal of it, collecting warnings along the way."""

    def __init__(self, component: Component, earlier: dict[str, ToInstall], context: ResolveContext) -> None:
        """`earlier` has the goals of the components before this one, by name."""
        plan = context.plan
        self.component = component
        self.earlier = earlier
        self.context = context
        self.findings: list[Finding] = []
        self.is_locked = False
        self.dependencies = [earlier[name] for name in dependency_names(plan, component)]
        self.toolkit_dir, toolkit_version = self._find_toolkit()
        self.source = sources.choose_source(component, plan.source, context.options.source, context.platform)
        self.query = self._make_query(toolkit_version)
        self.installer = installer_for(self.query) if context.is_for_this_machine else None
        if self.installer:  # The driver's runfile or a package manager installs it.
            dependencies = [goal.component for goal in self.dependencies]
            self.query = self.installer.narrow_query(self.query, component, dependencies, context.machine)

    def find_in_pins(self, pins: Lock) -> Package | None:
        """Return the component's pinned package, unless it has none or that no longer fits the plan."""
        pin = pins.get(self.component.name)
        if not pin or pin.kind != self.component.kind:
            return None
        return self.source.resolve_from_lock(pin.package, self.query)

    def find_in_lock(self, lock: FoundLock) -> Package | None:
        """Do as `find_in_pins`, and also mark the component as locked and check its pinned files."""
        package = self.find_in_pins(lock.pins)
        if package and self.context.purpose == "lock":
            package = self.source.drop_inexact_pins(package, self.query, self.context.source_context)
        if package:
            self.is_locked = True
            locked_at = os.stat(lock.path).st_mtime_ns
            fix = "`gpusetup lock --upgrade` pins the current file."
            self.findings += self.source.check_pinned_files(package, self.query, locked_at, fix)
        return package

    def resolve_unpinned(self) -> Package:
        """Return the package for a component that no lock file pins."""
        context, query = self.context, self.query
        installed = None if context.options.upgrade else self._find_matching_install()
        if self.installer and not context.options.upgrade:
            present_version = self.installer.find_existing_version(
                query, installed, context.machine, context.options
            )
            if present_version:
                return query.make_package(present_version, source=ALREADY_PRESENT)
        sources.check_source_supports(self.source, query.kind, query.platform)
        # A source without files is the distribution's package manager.
        if not self.source.has_files and not context.is_for_this_machine:
            return self._pin_version_if_known(installed)
        if package := self._match_other_platforms(installed):
            return package
        if not installed:
            return self._find_on_mirror() or sources.resolve_package(
                self.source, query, context.source_context
            )
        package = self.source.resolve_from_install(installed.package, query, context.source_context)
        self.findings += self.source.check_pinned_files(
            package, query, written_at(installed), "--upgrade uses the current file."
        )
        return package

    def make_goal(self, package: Package) -> ToInstall:
        context = self.context
        version = self.component.version if is_unpinned(package) else package.version
        component = bind_component(self.component, self._choose_target(package), version)
        old = context.machine.installs.receipts.get(
            (component.target, slot_for(component.kind, component.name))
        )
        if old:  # The same files must compare equal to the receipt's, however that writes them.
            package = keep_recorded_details(package, old.package, is_install=context.purpose == "install")
            if (
                old.redacted
                and old.id in context.machine.installs.other_owners
                and context.purpose == "install"
            ):
                package = redact_like(package, old.package)
        if not old or old.package != package:
            self.findings += attribute_to(
                component.name, sources.describe_limitations(package, component.kind)
            )
        goal = ToInstall(
            plan=context.plan,
            component=component,
            package=package,
            request=make_request(
                context.plan, self.component, self.source.name, self.toolkit_dir, self.query.cuda
            ),
            needs=tuple(dependency.id for dependency in self.dependencies),
            cuda=self.query.cuda,
            mirror=context.source_context.mirror,
            findings=tuple(self.findings),
            waits_for=tuple(self.earlier[name].id for name in component.dependencies),
            is_locked=self.is_locked,
            host_compiler=self._find_host_compiler(),
        )
        return self._add_generated_files(goal)

    def _add_generated_files(self, goal: ToInstall) -> ToInstall:
        """Add the modulefile, the menu entry and the installer's files. They count as the plan's own."""
        texts = modulefile.make_component_modulefile(goal, self.dependencies)
        texts |= desktop.make_desktop_files(goal)
        if self.installer:
            texts |= self.installer.make_config_files(goal, self.context.machine, self.context.options)
        files = {path: File(text) for path, text in texts.items()} | goal.component.files
        findings = (*goal.findings, *attribute_to(goal.name, desktop.check_desktop(goal)))
        return replace(goal, component=replace(goal.component, files=files), findings=findings)

    def _make_query(self, toolkit_version: str) -> Query:
        component, context = self.component, self.context

        @cache  # Making a checker reads the whole plan, and most components need none.
        def get_checker() -> BuildChecker:
            resolved = [goal.component for goal in self.earlier.values()]
            return make_build_checker(component, context.plan, resolved, context.machine.hardware)

        query = self.source.make_query(component, context.plan, context.platform, toolkit_version)
        return replace(
            query,
            has_toolkit=self._has_toolkit(),
            required_sources=self._list_sources_to_upgrade_from(),
            skip_checks=context.options.skip_checks,
            check_build=lambda build: get_checker()(build),
            describe_missing_hardware=lambda: describe_missing_hardware(
                component, context.plan, context.machine.hardware()
            ),
        )

    def _has_toolkit(self) -> bool:
        """Return whether a library goes into a toolkit, or its plan has one with the parts that it loads."""
        component = self.component
        toolkit_name = find_toolkit_for_library(component, self.context.plan.components)
        if component.into or not toolkit_name:
            return bool(component.into)
        loaded_parts = KINDS[component.kind].loaded_toolkit_parts(component.version)
        return set(loaded_parts) <= set(self.earlier[toolkit_name].package.parts)

    def _list_sources_to_upgrade_from(self) -> tuple[str, ...]:
        """Return the sources of an install with files from several, if an upgrade would replace it."""
        component, context = self.component, self.context
        if not context.options.upgrade:
            return ()
        for receipt in context.receipts_by_slot.get(slot_for(component.kind, component.name), []):
            has_version = versions.matches(component.version, receipt.version)
            if has_version and context.plan.name in receipt.plans and len(receipt.package.sources) > 1:
                return receipt.package.sources
        return ()

    def _find_toolkit(self) -> tuple[str, str]:
        """Return the directory of the toolkit that a library goes into, and the version it must suit.

        Either is empty if it does not apply.
        """
        component, plan = self.component, self.context.plan
        if component.into_path:
            return targets.find_toolkit_by_path(plan, component, self.context.machine)
        toolkit_name = find_toolkit_for_library(component, plan.components)
        if not toolkit_name:
            return "", component.cuda
        toolkit = self.earlier[toolkit_name].component
        directory = toolkit.target if component.into else ""
        return directory, toolkit.version

    def _find_host_compiler(self) -> str:
        """Return the path of the plan's `host_compiler`, which is a path or the name of a component."""
        goal = self.earlier.get(self.component.host_compiler)
        if not goal:
            return self.component.host_compiler
        return f"{goal.component.target}/{KINDS[goal.component.kind].compiler_path}"

    def _choose_target(self, package: Package) -> str:
        if self.toolkit_dir:
            return self.toolkit_dir
        return targets.choose_target(self.context.plan, self.component, package, self.context.machine.home)

    def _find_matching_install(self) -> Receipt | None:
        """Return the install whose version the component keeps: its own plan's first, then the newest."""
        plan_name = self.context.plan.name
        candidates = self.context.receipts_by_slot.get(slot_for(self.component.kind, self.component.name), [])
        return max(
            filter(self._is_matching_install, candidates),
            key=lambda receipt: (plan_name in receipt.plans, versions.to_numbers(receipt.version)),
            default=None,
        )

    def _is_matching_install(self, receipt: Receipt) -> bool:
        if not self.source.can_keep_version(receipt.package, self.query):
            return False
        if self.component.wants_latest and not was_requested_as_latest(receipt, self.context.plan):
            return False
        if self.component.wants_latest and self._is_wrong_for_described_hardware(receipt.package):
            return False
        if receipt.target != self._choose_target(receipt.package):
            return False
        # Another user's install is never changed, but its checksums must not get into a lock file.
        return (
            self.context.purpose == "install" or receipt.id not in self.context.machine.installs.other_owners
        )

    def _is_wrong_for_described_hardware(self, package: Package) -> bool:
        if not self.context.options.describes_hardware:
            return False
        return bool(errors_in(self.query.check_build(AvailableBuild(package.version, package.cuda))))

    def _find_on_mirror(self) -> Package | None:
        """Return the component's package in the fetched directory that the mirror serves, if any."""
        context = self.context
        for lock in find_mirror_locks(
            context.plan, context.platform, context.options, context.source_context
        ):
            package = self.find_in_pins(lock.pins)
            if package and self.source.has_files:
                self.findings += lock.findings
                self.findings += check_mirror_checksums(
                    package, self.source, self.query, context.source_context
                )
                fix = "`gpusetup fetch --to` updates the directory that the mirror serves."
                self.findings += self.source.check_pinned_files(package, self.query, time.time_ns(), fix)
                return package
        return None

    def _match_other_platforms(self, installed: Receipt | None) -> Package | None:
        """Return the version that another platform pins, unless it is installed or not available here."""
        if self.source.name == OWN_DOWNLOADS:
            return None
        pinned_versions = []
        for lock in self.context.other_platforms:
            pin = lock.get(self.component.name)
            if pin and pin.kind == self.component.kind and pin.package.version:
                pinned_versions.append(pin.package.version)
        # Each source numbers the fourth field in its own way, so three fields are tried next.
        pinned_versions += [versions.truncate(3, version) for version in pinned_versions]
        for version in filter(self.query.accepts_version, dict.fromkeys(pinned_versions)):
            if installed and versions.matches(version, installed.version):
                return None
            on_mirror = self._find_on_mirror()
            if on_mirror and versions.matches(version, on_mirror.version):
                return on_mirror
            with suppress(RefusedError):
                return sources.resolve_package(
                    self.source, replace(self.query, version=version), self.context.source_context
                )
        return None

    def _pin_version_if_known(self, installed: Receipt | None) -> Package:
        """Resolve a component from the distribution's repositories for a lock file or a fetch.

        The machine that applies the plan may have other repositories, so the version may stay unpinned.
        """
        unpinned = self.query.make_package("")
        if self.context.is_other_platform or KINDS[self.component.kind].matches_leader_version:
            return unpinned
        if installed:
            return installed.package
        try:
            return sources.resolve_package(self.source, self.query, self.context.source_context)
        except RefusedError as error:
            fix = "Each machine installs it from its own repositories."
            warning = Finding(
                "warning", f"its version is not pinned, since on this machine {error.message}", fix
            )
            self.findings += attribute_to(self.component.name, [warning])
            return unpinned
