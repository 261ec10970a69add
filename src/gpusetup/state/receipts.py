"""Where receipts are kept: one in the state folder, and a copy in the target."""

import os
from contextlib import suppress
from glob import escape, glob
from hashlib import sha256

from msgspec import Struct

from gpusetup.errors import Finding, StateError
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.state.format import NewerFormat, decode_receipt
from gpusetup.system.files import is_mine
from gpusetup.system.home import Home


def read(path: str) -> Receipt:
    try:
        with open(path, "rb") as file:
            return decode_receipt(file.read(), path)
    except (OSError, ValueError) as error:
        fix = "`gpusetup apply` with its plan, or `gpusetup uninstall TARGET`, uses the copy in the target."
        raise StateError(f"the receipt {path} is damaged: {error}", fix) from None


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
    return f"{state_folder}/installs/{install[1]}-{sha256(os.fsencode(install[0])).hexdigest()[:16]}.json"


def read_state(folder: str) -> State:
    state = State({}, [])
    for path in sorted(glob(f"{escape(folder)}/installs/*.json")):
        try:
            receipt = read(path)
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
        if is_mine(path) and is_mine(os.path.dirname(path)):
            try:
                return read(path)
            except NewerFormat:
                raise
            except StateError:
                return None
    return None
