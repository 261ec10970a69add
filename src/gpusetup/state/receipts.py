"""The stored record of one install. This is a file format: add fields with defaults, change none."""

import os
from contextlib import suppress
from glob import escape, glob

import msgspec
from msgspec import Struct

from gpusetup.errors import Finding, RefusedError, StateError
from gpusetup.kinds import KINDS
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.system.files import is_mine
from gpusetup.system.home import Home

FORMAT = 1


class NewerFormat(StateError):
    pass


class _Versioned(Struct):
    format: int


def encode(receipt: Receipt) -> bytes:
    try:
        return msgspec.json.encode(receipt) + b"\n"
    except UnicodeEncodeError as error:
        raise RefusedError(f"{error.object!r} is not UTF-8, so it cannot be recorded", "Rename it.") from None


def check_format(data: bytes, path: str, known: int) -> None:
    if (found := msgspec.json.decode(data, type=_Versioned).format) > known:
        message = f"{path} has format {found}, from a newer gpusetup; this one reads up to {known}"
        raise NewerFormat(message, "Upgrade gpusetup.")


def read(path: str) -> Receipt:
    try:
        with open(path, "rb") as file:
            data = file.read()
        check_format(data, path, FORMAT)
        receipt = msgspec.json.decode(data, type=Receipt)
        _check(receipt)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        fix = "`gpusetup apply` with its plan, or `gpusetup uninstall TARGET`, uses the copy in the target."
        raise StateError(f"the receipt {path} is damaged: {error}", fix) from None
    return receipt


def _check(receipt: Receipt) -> None:
    if receipt.kind not in KINDS or "/" in receipt.name:
        raise ValueError("it names an unknown kind")
    if not all(map(os.path.isabs, [receipt.target, *receipt.links, *receipt.displaced])):
        raise ValueError("a path in it is not absolute")
    for path in [receipt.target, *receipt.links, *receipt.displaced, *receipt.files]:
        if not path or "\0" in path or "/../" in f"/{path}/":
            raise ValueError(f"it holds the path {path!r}")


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
