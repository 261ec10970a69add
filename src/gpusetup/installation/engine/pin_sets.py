"""Tell apart the pin sets of a fetched directory, and add one.

Its lock file has a *pin set* for each plan and platform: the exact files that were chosen for each component.
"""

import os

from gpusetup.common.digests import hash_text
from gpusetup.installation.state.format.lockfiles import PinSet
from gpusetup.model.options import Options
from gpusetup.model.plan import Download, Plan
from gpusetup.products.sources.origins import portable_path, url_origin


def plan_basename(plan: Plan) -> str:
    """Return a name for a plan that stays the same when the plan is copied to another machine."""
    return os.path.basename(plan.name)


def plan_identity(plan: Plan) -> str:
    """Return a digest that distinguishes plans with the same file name, on the machine that fetches."""
    return hash_text(plan.name)[:12]


def digest_plan_inputs(plan: Plan, options: Options) -> str:
    """Return a digest of all that decides a plan's files. By it, a plan finds its own pins among several."""

    def identify(download: Download) -> str:
        if download.sha256:
            return download.sha256
        if download.path:
            return portable_path(download.path, plan.directory)
        return url_origin(download.urls[0], plan.url_secrets)

    inputs: list[object] = [options.source, plan.source]
    for component in plan.components:
        inputs += [component.name, component.kind, component.version, component.source, component.cuda]
        inputs += [component.parts, [identify(download) for download in component.downloads]]
    return hash_text(ascii(inputs))[:12]


def add_pin_set(pin_sets: list[PinSet], new: PinSet, *, replacing: bool) -> list[PinSet]:
    """Return a directory's sets with a new one in front. `replacing` drops the same plan's last set."""
    same_inputs = [pin_set for pin_set in pin_sets if is_same_inputs(pin_set, new)]
    if same_inputs and same_inputs[0] == new:
        return pin_sets
    dropped = [new]
    same_plan = [pin_set for pin_set in same_inputs if pin_set.identity == new.identity]
    if replacing and same_plan:
        dropped.append(same_plan[0])
    # Sets that 0.1.0 wrote name no plan, and their URLs may hold a token.
    dropped += [pin_set for pin_set in pin_sets if not pin_set.plan and _files_of(pin_set) == _files_of(new)]
    return [new, *(pin_set for pin_set in pin_sets if pin_set not in dropped)]


def are_ambiguous(pin_sets: list[PinSet]) -> bool:
    """Return whether sets with the same inputs come from several plans with different files."""
    # The sets come newest first, so in reverse each plan's newest overwrites its older ones.
    newest_by_plan = {pin_set.identity: _files_of(pin_set) for pin_set in reversed(pin_sets)}
    return len({frozenset(files) for files in newest_by_plan.values()}) > 1


def _files_of(pin_set: PinSet) -> set[tuple[str, ...]]:
    return {
        (pin_set.platform, name, pin.package.version, *(file.sha256 for file in pin.package.artifacts))
        for name, pin in pin_set.pins.items()
    }


def is_same_inputs(first: PinSet, second: PinSet) -> bool:
    return (first.platform, first.plan, first.inputs_digest) == (
        second.platform,
        second.plan,
        second.inputs_digest,
    )
