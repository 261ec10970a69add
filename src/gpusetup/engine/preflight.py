"""What can be known to fail before anything is downloaded: places, rights and room."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from glob import escape, glob
from itertools import combinations

from gpusetup import words
from gpusetup.errors import Finding
from gpusetup.kinds import KINDS
from gpusetup.model.operation import Goal, Operation
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.paths import absolute, is_inside, parents
from gpusetup.state.machine import Machine, owner_of
from gpusetup.system.files import can_write_in, filesystem_of, free_space, nearest_folder
from gpusetup.system.home import Home


def check_places(goals: Sequence[Goal], machine: Machine) -> Iterator[Finding]:
    for one, other in combinations((goal.receipt for goal in goals), 2):
        if one.id == other.id:
            message = f"{one.name} and {other.name} have the same target, {one.target}"
            yield Finding("error", message, "Give one of them another `target`.")
    for goal in goals:
        receipt = goal.receipt
        paths = [*receipt.links, *(absolute(receipt.target, key) for key in receipt.files)]
        for path in dict.fromkeys(paths):
            clashes = paths.count(path) > 1 or not set(paths).isdisjoint(parents(path))
            if (
                clashes
                or is_inside(receipt.target, path)
                or is_inside(path, f"{receipt.target}/{OWN_FOLDER}")
            ):
                message = (
                    f"{receipt.name}: {path} clashes with its target, or with another of its links or files"
                )
                yield Finding(
                    "error",
                    message,
                    "Give each a path of its own. A link is written `link: path in the target`.",
                )
        yield from _check_occupant(goal, machine)


def _check_occupant(goal: Goal, machine: Machine) -> Iterator[Finding]:
    receipt, kind = goal.receipt, KINDS[goal.receipt.kind]
    if receipt.id in machine.state.receipts or receipt.guest:
        return
    if os.path.lexists(receipt.copy_path):
        message = f"{receipt.name}: {receipt.target} has a receipt that is not yours, moved or damaged"
        yield Finding(
            "error",
            message,
            "Run as the user who installed it, move it back if it was moved, or choose another `target`.",
        )
        return
    marks = (path for mark in kind.marks for path in glob(f"{escape(receipt.target)}/{mark}"))
    if any(not owner_of(path, machine.others(receipt.id)) for path in marks):
        message = f"{receipt.name}: {receipt.target} holds a {kind.title} that gpusetup did not install"
        yield Finding(
            "error",
            message,
            f"Take it over with `gpusetup adopt {receipt.target}`, or choose another `target`.",
        )


def check_rights(operation: Operation) -> Iterator[Finding]:
    install = operation.install
    changed = {os.path.dirname(change.path) for change in operation.changes if change.edit}
    if operation.changed and (operation.new or os.path.isdir(install.target)):
        changed |= {install.target, os.path.dirname(install.copy_path)}
    folders = set(map(nearest_folder, changed))
    closed = {folder for folder in folders if not can_write_in(folder)}
    for folder in sorted(closed):
        if closed.isdisjoint(parents(folder)):
            fix = "Run as a user who may write there, such as root"
            fix += ", or choose another `prefix`, `target` or link." if operation.new else "."
            yield Finding("error", f"{install.name}: no right to write in {folder}", fix)


def check_home(home: Home, downloads: bool) -> Iterator[Finding]:
    for folder in (home.state, home.cache) if downloads else (home.state,):
        if not can_write_in(nearest_folder(folder)):
            yield Finding(
                "error", f"no right to write in {folder}", "Set GPUSETUP_HOME to a folder of your own."
            )


def check_room(needs: Sequence[tuple[str, int]]) -> Iterator[Finding]:
    """`needs` are lower bounds, in bytes, for folders that may share a filesystem."""
    total: Counter[int] = Counter()
    users: dict[int, list[str]] = {}
    for folder, size in needs:
        device = filesystem_of(nearest_folder(folder))
        total[device] += size
        users.setdefault(device, []).append(folder)
    for device, size in total.items():
        free = free_space(nearest_folder(users[device][0]))
        if free is not None and size > free:
            places = " and ".join(dict.fromkeys(users[device]))
            amounts = f"at least {words.size(size)} needed, {words.size(free)} free"
            message = f"not enough disk space for {places}: {amounts}"
            yield Finding(
                "error",
                message,
                "Make room, or move the targets with `prefix` and the cache with GPUSETUP_HOME.",
            )
