"""Where receipts are kept: one in the state folder, and a copy in the target."""

import os
from contextlib import suppress
from glob import escape
from hashlib import sha256
from pathlib import Path

from gpusetup.errors import Finding, StateError
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.state.format.base import NewerFormat
from gpusetup.state.format.receipts import decode_receipt, encode_receipt
from gpusetup.system import disk
from gpusetup.system.files import is_folder, matching
from gpusetup.system.owners import is_sound, stranger_behind, user_over_root


def read(path: str) -> Receipt:
    try:
        with open(path, "rb") as file:
            return decode_receipt(file.read(), path)
    except (OSError, ValueError) as error:
        fix = "`gpusetup apply` with its plan, or `gpusetup uninstall TARGET`, uses the copy in the target."
        raise StateError(f"the receipt {path} is damaged: {error}", fix) from None


def receipt_path(state_folder: str, install: InstallId) -> str:
    return f"{state_folder}/installs/{install[1]}-{sha256(os.fsencode(install[0])).hexdigest()[:16]}.json"


def read_receipts(state_folder: str) -> tuple[dict[InstallId, Receipt], list[Finding]]:
    """Those that can be read, and a warning for each of the others."""
    receipts, damaged = {}, []
    for path in matching(f"{escape(state_folder)}/installs/*.json"):
        try:
            receipt = read(path)
            receipts[receipt.id] = receipt
        except NewerFormat:
            raise
        except StateError as error:
            damaged.append(Finding("warning", error.message, error.hint))
    return receipts, damaged


def write_receipt(state_folder: str, receipt: Receipt) -> None:
    """A change of the receipt alone needs no transaction, since the newer of the two counts."""
    data, in_state = encode_receipt(receipt), receipt_path(state_folder, receipt.id)
    if is_folder(os.path.dirname(receipt.copy_path)):
        disk.write_durably(receipt.copy_path, data)
    disk.make_folders(os.path.dirname(in_state))
    disk.write_durably(in_state, data)


def read_copy(path: str) -> Receipt | None:
    """None if it is damaged, or if anyone could have written it."""
    try:
        return read(path) if is_sound(path) else None
    except NewerFormat:
        raise
    except StateError:
        return None


def differing_copy(receipt: Receipt, state_folder: str) -> Receipt | None:
    """The copy in its target, if that is of another install, or was written later from elsewhere."""
    own, path = receipt_path(state_folder, receipt.id), receipt.copy_path
    with suppress(OSError):
        if (
            is_sound(path)
            and stranger_behind(path) is None
            and Path(path).read_bytes() != Path(own).read_bytes()
        ):
            copy = read_copy(path)
            if copy and (copy.id != receipt.id or os.lstat(path).st_mtime > os.lstat(own).st_mtime):
                return copy
    return None


def state_owner(state_folder: str) -> int | None:
    """For root, the user who has a hand in the state folder, if any has."""
    records = (
        f"{escape(state_folder)}/{name}"
        for name in ("installs", "installs/*", "journal.*", "trash-*", "parked-*")
    )
    return user_over_root([state_folder, *(path for pattern in records for path in matching(pattern))])
