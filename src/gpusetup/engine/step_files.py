"""Which files are a step's work, and so go at uninstall."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.engine.receipts import Receipt
from gpusetup.engine.survey import Survey, owner_of
from gpusetup.tree import Entry, Tree, absolute, is_inside, key_for, parents, same_content


def theirs(receipt: Receipt, survey: Survey, since: int) -> set[str]:
    """What a person added or edited after earlier steps. Later steps do not make it ours."""
    found = set()
    for root in {
        record.creates
        for record in receipt.steps
        if key_for(receipt.target, record.creates or "/") in receipt.files
    }:
        for path in _walk(root, survey):
            recorded = receipt.files.get(key_for(receipt.target, path))
            now = recorded and survey.look(path, recorded, since)
            if not recorded or not now or not same_content(now, recorded):
                found.add(path)
    return found


def with_step_files(receipt: Receipt, survey: Survey, not_ours: set[str], since: int) -> Receipt:
    """The receipt with all that its steps made, and with the archives' files as the steps left them."""
    target, others = receipt.target, survey.others(receipt.id)
    made = {
        path
        for record in receipt.steps
        if record.creates
        for path in (*_walk(record.creates, survey), *record.folders)
    }
    files: Tree = {}
    for key in {*receipt.files, *(key_for(target, path) for path in made - not_ours)}:
        path, recorded = absolute(target, key), receipt.files.get(key)
        if recorded and (path in not_ours or recorded.origin == "plan" or recorded.borrowed):
            files[key] = recorded
        elif (found := survey.look(path, recorded or Entry(), since)) and _can_be_recorded(path, found):
            if recorded and same_content(found, recorded) and found.mode == recorded.mode:
                files[key] = recorded
            elif path not in receipt.links and not owner_of(path, others):
                files[key] = replace(found, origin="step")
    return replace(receipt, files=dict(sorted(files.items())))


def without(receipt: Receipt, root: str) -> Tree:
    """Its files, less what a step made at `root`."""
    gone = (key for key, entry in receipt.files.items() if entry.origin == "step")
    gone_keys = {key for key in gone if is_inside(absolute(receipt.target, key), root)}
    return {key: entry for key, entry in receipt.files.items() if key not in gone_keys}


def missing_folders(path: str) -> tuple[str, ...]:
    return tuple(folder for folder in parents(path) if not os.path.lexists(folder))


def _walk(path: str, survey: Survey) -> Iterator[str]:
    if not path.endswith("/__pycache__"):
        yield path
        for child in survey.children(path) if survey.is_folder(path) else ():
            yield from _walk(child, survey)


def _can_be_recorded(path: str, entry: Entry) -> bool:
    return entry.type != "special" and (path + entry.to).isprintable()
