"""Which files are a step's work, and so go at uninstall."""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Entry, Tree, same_content
from gpusetup.paths import absolute, key_for, parents
from gpusetup.reconcile.files import unrecorded
from gpusetup.state.machine import Machine, owner_of
from gpusetup.system.files import changed_at


def theirs(receipt: Receipt, machine: Machine, since: int) -> set[str]:
    """What a person added or edited after earlier steps. Later steps do not make it ours."""
    cut_off = {step.creates for step in unrecorded(receipt)}
    last_at_work = max((step.seen_at for step in receipt.steps), default=0)
    found = set()
    for root in {step.creates for step in receipt.steps if step.creates}:
        for path in _walk(root, machine):
            if root in cut_off:  # an interrupted run left no list, so only the time can tell
                ours = machine.is_folder(path) or changed_at(path) <= last_at_work
            else:
                recorded = receipt.files.get(key_for(receipt.target, path))
                now = recorded and machine.look(path, recorded, since)
                ours = bool(recorded and now and same_content(now, recorded))
            if not ours:
                found.add(path)
    return found


def with_step_files(receipt: Receipt, machine: Machine, not_ours: set[str], since: int) -> Receipt:
    """The receipt with all that its steps made, and with its other files as the steps left them."""
    target, others = receipt.target, machine.others(receipt.id)
    made = {
        path
        for step in receipt.steps
        if step.creates
        for path in (*_walk(step.creates, machine), *step.folders)
    }
    files: Tree = {}
    for key in {*receipt.files, *(key_for(target, path) for path in made - not_ours)}:
        path, recorded = absolute(target, key), receipt.files.get(key)
        if recorded and (path in not_ours or recorded.borrowed):
            files[key] = recorded
            continue
        found = machine.look(path, recorded or Entry(), since)
        if not found or not _can_be_recorded(path, found):
            continue
        if recorded and same_content(found, recorded) and found.mode == recorded.mode:
            files[key] = recorded
        elif path not in receipt.links and not owner_of(path, others):
            files[key] = replace(found, origin="step", patched=_first_content(recorded))
    return replace(receipt, files=dict(sorted(files.items())))


def missing_folders(path: str) -> tuple[str, ...]:
    return tuple(folder for folder in parents(path) if not os.path.lexists(folder))


def _walk(path: str, machine: Machine) -> Iterator[str]:
    if not path.endswith("/__pycache__") and machine.look(path):
        yield path
        for child in machine.children(path) if machine.is_folder(path) else ():
            yield from _walk(child, machine)


def _first_content(recorded: Entry | None) -> str:
    """The sha256 that an archive or the plan gave the file, before any step changed it."""
    if recorded is None:
        return ""
    return recorded.patched if recorded.origin == "step" else recorded.sha256


def _can_be_recorded(path: str, entry: Entry) -> bool:
    with suppress(UnicodeEncodeError):  # a receipt is UTF-8
        return entry.type != "special" and bool((path + entry.to).encode())
    return False
