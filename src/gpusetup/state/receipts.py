"""Where receipts are kept: one in the state folder, and a copy in the target."""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from glob import escape, glob
from hashlib import sha256

from gpusetup.errors import Finding, StateError
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.state.format import NewerFormat, decode_receipt, encode_receipt
from gpusetup.system import disk
from gpusetup.system.files import is_folder, is_mine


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
    for path in sorted(glob(f"{escape(state_folder)}/installs/*.json")):
        try:
            receipt = read(path)
            receipts[receipt.id] = receipt
        except NewerFormat:
            raise
        except StateError as error:
            damaged.append(Finding("warning", error.message, error.hint))
    return receipts, damaged


def lost_at(target: str, known: Container[InstallId]) -> Iterator[Receipt]:
    """The installs that only the receipts' copies in a target tell of."""
    for path in glob(f"{escape(target)}/{OWN_FOLDER}/*.json"):
        install = (target, os.path.basename(path).removesuffix(".json"))
        receipt = None if install in known else _trusted_copy(path)
        if receipt and receipt.id == install:
            yield receipt


def write_receipt(state_folder: str, receipt: Receipt) -> None:
    """A change of the receipt alone needs no transaction, since only the state folder's counts."""
    data, in_state = encode_receipt(receipt), receipt_path(state_folder, receipt.id)
    if is_folder(os.path.dirname(receipt.copy_path)):
        disk.write_durably(receipt.copy_path, data)
    disk.make_folders(os.path.dirname(in_state))
    disk.write_durably(in_state, data)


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
