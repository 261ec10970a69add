"""The checks of `planning` that are no backend's own. They only read."""

import os
import shlex
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from msgspec.structs import replace

from gpusetup import words
from gpusetup.doctor.check import check_plan, has_rules
from gpusetup.download.cache import Cache, locate
from gpusetup.download.remote import unavailable
from gpusetup.engine.resolve import selected
from gpusetup.errors import Finding, about
from gpusetup.kinds import kind_of
from gpusetup.kinds.content import find
from gpusetup.model.goal import ToInstall
from gpusetup.model.operation import Operation, Outcome
from gpusetup.model.package import Artifact
from gpusetup.model.plan import Plan
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.paths import absolute, is_inside, parents
from gpusetup.reconcile.guests import check_guests
from gpusetup.sources import remotes
from gpusetup.staging.stage import build_for
from gpusetup.state.journal import known_work
from gpusetup.state.machine import Machine, owner_of
from gpusetup.system.files import can_write_in, filesystem_of, free_space, nearest_folder, owns
from gpusetup.system.home import Home

# Of one operation


def own_paths(wanted: Receipt) -> Iterator[Finding]:
    target = wanted.target
    paths = [*wanted.links, *(absolute(target, key) for key in wanted.files)]
    for path in dict.fromkeys(paths):
        clashes = paths.count(path) > 1 or not set(paths).isdisjoint(parents(path))
        if clashes or is_inside(target, path) or is_inside(path, f"{target}/{OWN_FOLDER}"):
            message = f"{path} clashes with its target, or with another of its links or files"
            fix = "Give each a path of its own. A link is written `link: path in the target`."
            yield Finding("error", message, fix)


def occupant(operation: Operation, machine: Machine) -> Iterator[Finding]:
    """A new install must not land on one that gpusetup knows nothing of."""
    receipt = operation.install
    if operation.old or receipt.guest:
        return
    kind, others = kind_of(receipt), machine.others(receipt.id)
    marks = filter(machine.has, find(receipt.target, *kind.marks))
    if machine.has(receipt.copy_path):
        fix = "Run as the user who installed it, move it back if it was moved, or choose another `target`."
        yield Finding("error", f"{receipt.target} has a receipt that is not yours, moved or damaged", fix)
    elif any(not owner_of(path, others) for path in marks):
        fix = f"Take it over with `gpusetup adopt {receipt.target}`, or choose another `target`."
        yield Finding("error", f"{receipt.target} holds a {kind.title} that gpusetup did not install", fix)


def obtainable(goal: ToInstall, missing: list[Artifact], cache: Cache) -> Iterator[Finding]:
    if not missing:
        return
    for remote in remotes(goal):
        if remote.artifact in missing and (cache.offline or not remote.urls):
            yield from unavailable(remote).findings


def first_use(goal: ToInstall, operation: Operation) -> Iterator[Finding]:
    known = {artifact.sha256 for artifact in operation.old.package.artifacts} if operation.old else set()
    known |= {"", *(download.sha256 for download in goal.component.downloads)}
    for artifact in operation.reads:
        if (artifact.is_local or artifact in goal.prepared.first_seen) and artifact.sha256 not in known:
            message = f"{artifact.name} has no checksum in the plan, and is trusted on first use"
            fix = f"To pin it, run `gpusetup lock`, or add to its download: sha256: {artifact.sha256}"
            yield Finding("warning", message, fix)


def rights(operation: Operation) -> list[Finding]:
    install = operation.install
    changed = {os.path.dirname(change.path) for change in operation.changes if change.edit}
    if operation.changed and (operation.new or os.path.isdir(install.target)):
        changed |= {install.target, os.path.dirname(install.copy_path)}
    closed = {folder for folder in set(map(nearest_folder, changed)) if not can_write_in(folder)}
    outermost = sorted(folder for folder in closed if closed.isdisjoint(parents(folder)))
    findings = [Finding("error", f"no right to write in {one}", _way_in(one, operation)) for one in outermost]
    return about(install.name, findings)


def _way_in(folder: str, operation: Operation) -> str:
    if owns(folder) and not os.stat(folder).st_mode & stat.S_IWUSR:
        return f"It is yours, but read-only: chmod -R u+w {shlex.quote(folder)}"
    elsewhere = ", or choose another `prefix`, `target` or link" if operation.new else ""
    return f"Run as a user who may write there, such as root{elsewhere}."


def strays(operation: Operation, home: Home) -> Iterator[Finding]:
    """Work folders that no journal here tells of. Nothing proves that they may go, so they are only named."""
    if not operation.changed:
        return
    target, known = operation.install.target, known_work(home.state)
    for folder in (target, *parents(target)):
        for stray in find(folder, f"{OWN_FOLDER}-{'[0-9a-f]' * 8}"):
            if stray not in known:
                message = f"{stray} is from a run whose state folder is another, or is lost"
                fix = "If no gpusetup is at work there, remove it. It may hold files that the run replaced."
                yield Finding("warning", message, fix)


def dependants(operation: Operation, machine: Machine) -> Iterator[Finding]:
    """Those of an install that goes."""
    receipt = operation.install
    if operation.new:
        return
    for other in machine.others(receipt.id):
        if other.host == receipt.id:
            fix = f"Remove it first: `gpusetup uninstall {other.name}@{other.version}`."
            yield from about(
                receipt.name, [Finding("error", f"{other.label} is installed into {receipt.target}", fix)]
            )
        elif receipt.id in other.needs:
            yield Finding("warning", f"{other.label} at {other.target} needs {receipt.label}")


# Of all operations together. `after` is the machine as they would leave it.


def distinct_targets(goals: Sequence[ToInstall]) -> Iterator[Finding]:
    for one, other in combinations(goals, 2):
        if one.id == other.id:
            message = f"{one.name} and {other.name} have the same target, {one.component.target}"
            yield Finding("error", message, "Give one of them another `target`.")


def libraries(operations: Sequence[Operation], after: Machine) -> Iterator[Finding]:
    changing = {goal.id: goal.name for goal, operation in _installs(operations) if operation.changed}
    return check_guests(changing, after)


def neighbours(operations: Sequence[Operation], after: Machine) -> Iterator[Finding]:
    """Other versions that stay, and other plans that a change affects."""
    wanted = {goal.id for goal, _ in _installs(operations)}
    for goal, operation in _installs(operations):
        old, plan = operation.old, goal.plan.name
        for other in after.receipts.values():
            is_namesake = other.id[1] == goal.id[1] and other.id not in wanted
            if is_namesake and (not old or plan in other.plans):
                pruning = ", as does --prune" if plan in other.plans else ""
                message = f"{other.label} is also installed, at {other.target}"
                yield Finding("note", message, f"`gpusetup uninstall {other.target}` removes it{pruning}.")
        if old and old.version != goal.package.version and old.plans.keys() - {plan}:
            plans = ", ".join(other for other in old.plans if other != plan)
            yield Finding("warning", f"{old.label} at {old.target} is also claimed by {plans}")


def home(operations: Sequence[Operation], home: Home) -> Iterator[Finding]:
    folders = [home.state] if any(operation.changed for operation in operations) else []
    folders += [home.cache] if any(operation.downloads for operation in operations) else []
    for folder in folders:
        if not can_write_in(nearest_folder(folder)):
            yield Finding(
                "error", f"no right to write in {folder}", "Set GPUSETUP_HOME to a folder of your own."
            )


def room(operations: Sequence[Operation], cache: Cache) -> Iterator[Finding]:
    total: Counter[int] = Counter()
    users: dict[int, list[str]] = {}
    for folder, size in _room_needed(operations, cache):
        device = filesystem_of(nearest_folder(folder))
        total[device] += size
        users.setdefault(device, []).append(folder)
    for device, size in total.items():
        free = free_space(nearest_folder(users[device][0]))
        if free is not None and size > free:
            places = " and ".join(dict.fromkeys(users[device]))
            amounts = f"at least {words.size(size)} needed, {words.size(free)} free"
            fix = "Make room, or move the targets with `prefix` and the cache with GPUSETUP_HOME."
            yield Finding("error", f"not enough disk space for {places}: {amounts}", fix)


def _room_needed(operations: Sequence[Operation], cache: Cache) -> Iterator[tuple[str, int]]:
    """Lower bounds, in bytes, for what is not on the disk yet."""
    for artifact in Outcome(tuple(operations)).downloads:
        if not locate(cache, artifact):
            yield cache.folder, artifact.size or 0
    for goal, operation in _installs(operations):
        receipt, prepared = operation.install, goal.prepared
        if not operation.unpacks or prepared.root:
            continue
        if prepared.tree is not None:
            yield receipt.target, sum(entry.size for entry in prepared.tree.values())
        else:
            packed = sum(artifact.size or 0 for artifact in goal.package.archives)
            yield receipt.target, int(packed * kind_of(receipt).least_growth(build_for(goal)))


def compatibility(
    plan: Plan, operations: Sequence[Operation], machine: Machine, only: tuple[str, ...]
) -> Iterator[Finding]:
    """Only when a version is about to change: what is installed already is for `doctor` to judge."""
    goals = [goal for goal, _ in _installs(operations)]
    names = [component.name for component in selected(plan, only)]
    settled = all(operation.verb not in ("install", "upgrade") for operation in operations)
    if (settled and len(goals) == len(names)) or not has_rules(plan):
        return
    for finding in check_plan(plan, goals, machine.hardware(), names):
        way_out = " --skip-checks goes on regardless." if finding.level == "error" else ""
        yield replace(finding, fix=f"{finding.fix}{way_out}".strip())


def _installs(operations: Sequence[Operation]) -> list[tuple[ToInstall, Operation]]:
    return [(one.goal, one) for one in operations if isinstance(one.goal, ToInstall)]
