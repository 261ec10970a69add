"""Which installs exist, by the receipts in the state folder and their copies in targets."""

import os
import stat
from contextlib import suppress
from glob import escape, glob

from msgspec import Struct

from gpusetup.engine import receipts
from gpusetup.engine.receipts import InstallId, NewerFormat, Receipt
from gpusetup.errors import Finding, StateError
from gpusetup.home import Home
from gpusetup.tree import OWN_FOLDER


class State(Struct):
    receipts: dict[InstallId, Receipt]
    damaged: list[Finding]
    taken_up: set[InstallId] = set()  # known only from the copy in their target

    def take_up(self, target: str) -> None:
        """Learn of the installs at a target that the state has lost."""
        for path in glob(f"{escape(target)}/{OWN_FOLDER}/*.json"):
            install = (target, os.path.basename(path).removesuffix(".json"))
            if install not in self.receipts and (receipt := _trusted_copy(path)) and receipt.id == install:
                self.receipts[install] = receipt
                self.taken_up.add(install)


def receipt_path(state_folder: str, install: InstallId) -> str:
    from hashlib import sha256

    return f"{state_folder}/installs/{install[1]}-{sha256(os.fsencode(install[0])).hexdigest()[:16]}.json"


def read_state(folder: str) -> State:
    state = State({}, [])
    for path in sorted(glob(f"{escape(folder)}/installs/*.json")):
        try:
            receipt = receipts.read(path)
            state.receipts[receipt.id] = receipt
        except NewerFormat:
            raise
        except StateError as error:
            state.damaged.append(Finding("warning", error.message, error.hint))
    return state


def read_visible(home: Home) -> State:
    """The caller's installs and, for a user, root's."""
    state = read_state(home.state)
    if home.system_state:
        state.receipts = read_state(home.system_state).receipts | state.receipts
    return state


def _trusted_copy(path: str) -> Receipt | None:
    """A receipt tells what to delete and run, so one that another user could have written is not read."""
    with suppress(OSError):
        if all(_is_mine(os.lstat(place)) for place in (path, os.path.dirname(path))):
            try:
                return receipts.read(path)
            except NewerFormat:
                raise
            except StateError:
                return None
    return None


def _is_mine(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH
