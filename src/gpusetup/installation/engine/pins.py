"""Find the lock file that pins a plan: the plan's own, or the one in a directory that `fetch --to` made."""

import os
from collections.abc import Iterator

from msgspec import Struct

from gpusetup.common.errors import Finding, PlanError
from gpusetup.installation.engine.pin_sets import are_ambiguous, digest_plan_inputs, plan_basename
from gpusetup.installation.state.format.lockfiles import PinSet
from gpusetup.installation.state.lockfile import (
    FETCHED_LOCK,
    DamagedLockError,
    lock_path,
    read_lock,
    read_pin_sets,
)
from gpusetup.model.options import Options
from gpusetup.model.package import Lock, Package, is_unpinned
from gpusetup.model.plan import Plan
from gpusetup.products.sources.base import SourceContext


class FoundLock(Struct, frozen=True):
    """One plan's pins for one platform, and the file that they came from."""

    path: str
    pins: Lock
    findings: tuple[Finding, ...] = ()  # reported only if these pins are used


def find_locks(plan: Plan, platform: str, options: Options, source_context: SourceContext) -> list[FoundLock]:
    """Return the sets of pins that may be this plan's, likeliest first. Only a fetched lock has several."""
    if options.with_lock and not os.path.exists(options.with_lock):
        raise PlanError(f"{options.with_lock} does not exist", "Give --with-lock a lock file.")
    path = _lock_paths(plan, options, source_context)[0]
    if options.upgrade or not os.path.exists(path):
        return []
    try:
        pin_sets = read_pin_sets(path)
    except DamagedLockError as error:
        if path == lock_path(plan):
            raise
        raise PlanError(error.message, "Copy it again, or fetch the plan to a new directory.") from None
    locks = rank_pin_sets(pin_sets, path=path, plan=plan, platform=platform, options=options)
    # A lock file that pins nothing for this platform is out of date, which differs from having none.
    return locks or [FoundLock(path, {})]


def _lock_paths(plan: Plan, options: Options, source_context: SourceContext) -> list[str]:
    """Return the lock that decides, and then any that must agree with it. --with-lock replaces the first."""
    if source_context.cache.fetched_dir:
        return [options.with_lock or f"{source_context.cache.fetched_dir}/{FETCHED_LOCK}", lock_path(plan)]
    return [options.with_lock or lock_path(plan)]


def rank_pin_sets(
    pin_sets: list[PinSet], *, path: str, plan: Plan, platform: str, options: Options
) -> list[FoundLock]:
    """Return a lock file's sets of pins for a platform, those that were fetched for this plan first."""
    pin_sets = [pin_set for pin_set in pin_sets if pin_set.platform == platform]
    if len(pin_sets) < 2:
        return [FoundLock(path, pin_set.pins) for pin_set in pin_sets]
    inputs_digest = digest_plan_inputs(plan, options)
    basename = plan_basename(plan)
    # Sets for the same inputs come first, then those for a plan of the same name, and then those that
    # gpusetup 0.1.0 wrote, which name no plan.
    pin_sets.sort(
        key=lambda pin_set: (
            pin_set.inputs_digest != inputs_digest,
            pin_set.plan != basename,
            bool(pin_set.plan),
        )
    )
    exact_matches = [
        pin_set for pin_set in pin_sets if pin_set.inputs_digest == inputs_digest and pin_set.plan == basename
    ]
    if are_ambiguous(exact_matches) and not os.path.exists(lock_path(plan)):
        message = f"{path} pins different files for several plans that match {basename}"
        fix = "Put the plan's lock file beside it, or give each plan a `name` and fetch them again."
        raise PlanError(message, fix)
    locks = []
    for pin_set in pin_sets:
        if pin_set.inputs_digest in (inputs_digest, ""):
            locks.append(FoundLock(path, pin_set.pins))
        else:
            message = f"{path} was not fetched for the current plan, so the pins of {pin_set.plan} are used"
            warning = Finding("warning", message, "Run `gpusetup fetch --to` again for this plan.")
            locks.append(FoundLock(path, pin_set.pins, (warning,)))
    return locks


def check_for_ignored_locks(plan: Plan, options: Options, source_context: SourceContext) -> Iterator[Finding]:
    """Yield a warning for each lock file that --upgrade ignores."""
    for path in filter(os.path.exists, _lock_paths(plan, options, source_context)):
        is_plans_lock = path == lock_path(plan)
        command = "gpusetup lock --upgrade" if is_plans_lock else "gpusetup fetch --upgrade --to DIR"
        fix = f"Run `{command}` too, or the next apply will use the old pins."
        yield Finding("warning", f"--upgrade ignores {path}", fix)


def check_agrees_with_plans_lock(
    lock: FoundLock, used: Lock, plan: Plan, platform: str, source_context: SourceContext
) -> None:
    """Raise if the pins that were used from a fetched directory differ from the plan's own lock file."""
    if not source_context.cache.fetched_dir:
        return
    plans_pins = read_lock(lock_path(plan), platform) or {}
    if changes := describe_differences(used, plans_pins):
        message = f"{lock.path} pins different files from {lock_path(plan)}: {'; '.join(changes)}"
        fix = "Run `gpusetup fetch --to` again. If the directory is newer, update or remove the plan's lock."
        raise PlanError(message, fix)


def describe_differences(pins: Lock, other_pins: Lock) -> list[str]:
    """Describe each component that both locks pin, but to different files."""
    descriptions = []
    for name, pin in pins.items():
        if name not in other_pins or is_unpinned(other_pins[name].package):
            continue
        package, other_package = pin.package, other_pins[name].package
        if package.version != other_package.version:
            descriptions.append(f"{name} {package.version}, not {other_package.version}")
        elif checksums_of(package) != checksums_of(other_package):
            descriptions.append(f"{name} has different checksums")
    return descriptions


def checksums_of(package: Package) -> set[str]:
    return {artifact.sha256 for artifact in package.artifacts}


def outdated_lock_error(
    lock: FoundLock, names: list[str], platform: str, source_context: SourceContext
) -> PlanError:
    """Return the error for a lock file that disagrees with the plan on these components."""
    command = "gpusetup fetch --to DIR" if source_context.cache.fetched_dir else "gpusetup lock"
    if not lock.pins:
        return PlanError(
            f"{lock.path} pins nothing for {platform}", f"Run `{command} --platform {platform}`."
        )
    fix = f"Bring it up to date with `{command}`, or give the same --source and --set as when it was made."
    return PlanError(f"{lock.path} no longer fits the plan, for: {', '.join(names)}", fix)
