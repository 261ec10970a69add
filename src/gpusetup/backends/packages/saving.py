"""Save the settings and data that a package manager, or a package's script, deletes in a plain removal."""

import filecmp
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from gpusetup.backends.recorder import Recorder
from gpusetup.distro.base import Manager
from gpusetup.distro.contents import added_to_folders, endangered, files_in
from gpusetup.model.change import Change, Why
from gpusetup.model.receipt import Receipt
from gpusetup.system import disk, workfiles
from gpusetup.system.files import is_folder


def foresee(receipt: Receipt, names: Sequence[str], manager: Manager) -> list[Change]:
    """Name the files that stay, or are saved, when these packages go."""
    if not names:
        return []
    contents = manager.contents(names)
    at_risk = endangered(contents)
    changes = [
        Change(receipt.name, "unknown", path, why=Why.PACKAGES_MAY_DELETE, by_program=True)
        for path in at_risk
    ]
    changes += [_saved(receipt, path, copy) for path, copy in contents.saved.items()]
    for path in added_to_folders(contents):
        if path not in receipt.files and not any(f"{path}/".startswith(f"{top}/") for top in at_risk):
            changes.append(Change(receipt.name, "keep", path, why=Why.IN_DOUBT, by_program=True))
    return changes


@contextmanager
def saving_data(names: Sequence[str], manager: Manager, recorder: Recorder) -> Iterator[None]:
    """Keep a copy of each endangered path while these packages go, and afterwards if it lost a file.

    The copy lies beside the path and is made of hard links, so it takes no room and is no less private.
    """
    paths = endangered(manager.contents(names)) if names else []
    copies = {path: _free_name(path) for path in paths}
    for path, copy in copies.items():
        recorder.context.reporter.status(f"{recorder.receipt.name}: saving {path} as {copy}")
        workfiles.copy(path, copy, going=True)
    try:
        yield
    finally:
        for path, copy in copies.items():
            if not _has_all_of(path, copy):
                recorder.changes.append(_saved(recorder.receipt, path, copy))
            elif is_folder(copy):
                disk.remove_tree(copy)
            else:
                disk.remove(copy)


def _saved(receipt: Receipt, path: str, copy: str) -> Change:
    return Change(receipt.name, "keep", path, why=Why.PACKAGES_SAVED, names=(copy,), by_program=True)


def _free_name(path: str) -> str:
    names = (f"{path}.gpusetup-save{number or ''}" for number in count())
    return next(name for name in names if not os.path.lexists(name))


def _has_all_of(path: str, copy: str) -> bool:
    for saved in files_in(copy):
        original = path + saved.removeprefix(copy)
        if not os.path.isfile(original) or not filecmp.cmp(original, saved):
            return False
    return True
