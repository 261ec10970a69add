"""Keep runs that have different state folders from changing one target at the same time.

A run claims its targets in a locked file, inside a work folder above them. It then looks for other runs'
claims in every folder above those targets. Since each claims before it looks, at least one of two runs sees
the other, and that one unlocks and waits. The claims go with the work folders, so they leave no trace.
"""

import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, json

from gpusetup.errors import RefusedError
from gpusetup.kinds.content import find
from gpusetup.model.tree import WORK_FOLDER_PATTERN
from gpusetup.paths import parents
from gpusetup.reporter import Reporter
from gpusetup.state.journal import WorkFolders, is_half_done
from gpusetup.system import workfiles
from gpusetup.system.files import mode_of, private_mode
from gpusetup.system.locks import is_an_ancestor, try_lock, unlock, wait_for_lock
from gpusetup.system.owners import stranger_behind

_SUFFIX = ".claim"


class _Claim(Struct, frozen=True):
    process: int
    state_folder: str
    targets: list[str]


@contextmanager
def lock_targets(
    targets_by_place: Mapping[str, list[str]], work_area: WorkFolders, state_folder: str, reporter: Reporter
) -> Iterator[list[int]]:
    """Wait until no other run has these targets, and yield the locks' descriptors.

    Each place is a folder at or above its targets that outlasts the work.
    """
    with ExitStack() as stack:
        files: dict[str, BinaryIO] = {}
        for place, targets in targets_by_place.items():
            path = work_area.fresh_path(place) + _SUFFIX
            claim = _Claim(os.getpid(), state_folder, targets)
            workfiles.write_file(path, [json.encode(claim)], private_mode(place))
            files[path] = stack.enter_context(workfiles.open_to_append(path))
            stack.callback(unlock, files[path])  # also for a daemon that a step left running
        wanted = {target for targets in targets_by_place.values() for target in targets}
        _take_turn(files, wanted, state_folder, reporter)
        yield [file.fileno() for file in files.values()]


def is_in_use(work_folder: str) -> bool:
    """Tell whether a work folder is that of a run which is still at work."""
    return any(map(_is_held, find(work_folder, f"*{_SUFFIX}")))


def _take_turn(
    files: Mapping[str, BinaryIO], targets: set[str], state_folder: str, reporter: Reporter
) -> None:
    while True:
        for file in files.values():
            wait_for_lock(file)
        rivals = _other_claims(targets, state_folder)
        held = [path for path in rivals if _is_held(path)]
        if not held:
            _refuse_half_done(rivals.values(), targets)
            return
        for file in files.values():
            unlock(file)
        _wait_for(held[0], rivals[held[0]], targets, reporter)


def _other_claims(targets: set[str], state_folder: str) -> dict[str, _Claim]:
    """Return the claims on any of these targets that come from other state folders, by their paths."""
    claims = {}
    for folder in {folder for target in targets for folder in (target, *parents(target))}:
        for path in find(folder, f"{WORK_FOLDER_PATTERN}/*{_SUFFIX}"):
            # One that is gone or still being written is not locked, and its run has yet to look for ours.
            with suppress(OSError, ValueError):
                if not _may_claim(path, folder):
                    continue
                claim = json.decode(Path(path).read_bytes(), type=_Claim)
                if claim.state_folder != state_folder and not targets.isdisjoint(claim.targets):
                    claims[path] = claim
    return claims


def _may_claim(path: str, place: str) -> bool:
    """Tell whether a claim counts. Where anyone can write, as in /tmp, only the caller's and root's do."""
    is_open_to_all = (mode_of(place) or 0) & stat.S_IWOTH
    return not is_open_to_all or stranger_behind(path) in (None, 0)


def _is_held(path: str) -> bool:
    with suppress(OSError), workfiles.open_to_read(path) as file:
        return not try_lock(file, shared=True)
    return False


def _wait_for(path: str, claim: _Claim, targets: set[str], reporter: Reporter) -> None:
    target = min(targets.intersection(claim.targets))
    if is_an_ancestor(claim.process):
        message = (
            f"this is a step of the gpusetup that is changing {target}, so waiting for that would never end"
        )
        raise RefusedError(message, "Apply the two plans in turn.")
    reporter.status(f"Waiting for another gpusetup (process {claim.process}), which is changing {target}")
    while True:
        # The pause varies, so that two runs which gave way to each other do not meet again.
        time.sleep(0.05 + os.urandom(1)[0] / 1000)
        if not _is_held(path):
            return


def _refuse_half_done(claims: Collection[_Claim], targets: set[str]) -> None:
    for claim in claims:
        if is_half_done(claim.state_folder):
            target = min(targets.intersection(claim.targets))
            message = (
                f"a run with the state folder {claim.state_folder} was interrupted while it changed {target}"
            )
            raise RefusedError(
                message, "Have its owner run the same command again, which recovers from that."
            )
