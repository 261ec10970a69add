"""Read and write receipts. Each is stored twice: in the state directory, and as a copy in its target.

Everyone may read both. If a receipt has private parts, both are redacted, and each has the whole receipt
beside it in a private file that only its owner can read. The private file is used wherever it can be read.
"""

import os
from contextlib import suppress
from glob import escape

from gpusetup.common.digests import hash_text
from gpusetup.common.errors import Finding, StateError
from gpusetup.installation.state.format.base import NewerFormatError
from gpusetup.installation.state.format.receipts import decode_receipt, encode_receipt
from gpusetup.model.receipt import InstallId, Receipt, private_path
from gpusetup.system import disk
from gpusetup.system.files import can_read, choose_private_mode, glob_paths, is_real_dir, read_ctime
from gpusetup.system.owners import find_non_root_owner, find_untrusted_owner, is_safe_regular_file

_DIGEST_LENGTH = 16


def receipt_path(state_dir: str, install_id: InstallId) -> str:
    """Return the path of an install's receipt in the state directory."""
    target, slot = install_id
    target_digest = hash_text(target)[:_DIGEST_LENGTH]
    return f"{state_dir}/installs/{slot}-{target_digest}.json"


def list_receipt_files(path: str) -> tuple[str, ...]:
    """Return a receipt's public and private file, and the temporary files that a killed run may leave."""
    files = (path, private_path(path))
    return (*files, *map(disk.temporary_path, files))


def read_receipt(path: str) -> Receipt:
    """Read a receipt, from its private file if possible. Raise StateError if it is missing or damaged."""
    try:
        path = _prefer_private_file(path)
        with open(path, "rb") as file:
            return decode_receipt(file.read(), path)
    except (OSError, ValueError) as error:
        fix = "Apply its plan again, or run `gpusetup uninstall TARGET`. Both use the copy in the target."
        raise StateError(f"the receipt {path} is damaged: {error}", fix) from None


def _prefer_private_file(path: str) -> str:
    """Return the path of a receipt's private file if this user can read and trust it, or else `path`."""
    private_file = private_path(path)
    if (
        is_safe_regular_file(private_file)
        and find_untrusted_owner(private_file) is None
        and can_read(private_file)
    ):
        return private_file
    return path


def read_receipts_by_path(state_dir: str) -> tuple[dict[str, Receipt], list[Finding]]:
    """Return the state directory's receipts by their paths, and a warning for each that cannot be read."""
    receipts = {}
    warnings = []
    for path in glob_paths(f"{escape(state_dir)}/installs/*.json"):
        try:
            receipt = read_receipt(path)
            if _has_receipts_name(path, receipt):
                receipts[path] = receipt
        except NewerFormatError:
            raise
        except StateError as error:
            warnings.append(Finding("warning", error.message, error.hint))
    return receipts, warnings


def _has_receipts_name(path: str, receipt: Receipt) -> bool:
    """Return whether a file is named as by `receipt_path`. A copy that someone has made may be outdated."""
    slot, _, target_digest = os.path.basename(path).removesuffix(".json").rpartition("-")
    # A file name that is not ASCII may have been written in another locale, and then reads differently.
    is_same_slot = os.path.normcase(slot) == os.path.normcase(receipt.slot) or not slot.isascii()
    return is_same_slot and len(target_digest) == _DIGEST_LENGTH and target_digest.isalnum()


def read_receipts_by_id(state_dir: str) -> dict[InstallId, Receipt]:
    """Return a state directory's readable receipts by their ids, without looking at their targets."""
    receipts, _ = read_receipts_by_path(state_dir)
    return {receipt.id: receipt for receipt in receipts.values()}


def read_receipt_copy(path: str) -> Receipt | None:
    """Read a receipt's copy in a target. Return None if it is damaged, or if anyone could have written it."""
    try:
        return read_receipt(path) if is_safe_regular_file(path) else None
    except NewerFormatError:
        raise
    except StateError:
        return None


def find_differing_copy(receipt: Receipt, path_in_state_dir: str) -> Receipt | None:
    """Return the copy in a receipt's target if it belongs to another install, or is different and newer.

    A run with another state directory updates only the copy, and so makes it newer.
    """
    with suppress(OSError):
        if (
            not is_safe_regular_file(receipt.copy_in_target)
            or find_untrusted_owner(receipt.copy_in_target) is not None
        ):
            return None
        state_file = _prefer_private_file(path_in_state_dir)
        copy_file = _prefer_private_file(receipt.copy_in_target)
        with open(copy_file, "rb") as copy_stream, open(state_file, "rb") as state_stream:
            if copy_stream.read() == state_stream.read():
                return None
        copy = read_receipt_copy(receipt.copy_in_target)
        if not copy:
            return None
        if copy.id != receipt.id or _is_newer(copy_file, state_file):
            return copy
    return None


def _is_newer(path: str, other_path: str) -> bool:
    mtime = os.lstat(path).st_mtime_ns
    if mtime % 10**9 == 0:  # A whole second may be SOURCE_DATE_EPOCH, and not when the file was written.
        return read_ctime(path) > read_ctime(other_path)
    return mtime > os.lstat(other_path).st_mtime_ns


def write_receipt(state_dir: str, receipt: Receipt) -> None:
    """Write a receipt and change nothing else. This needs no transaction, since the newer copy is used."""
    public, private = encode_receipt(receipt)
    state_file = receipt_path(state_dir, receipt.id)
    if is_real_dir(os.path.dirname(receipt.copy_in_target)):
        _write_files(receipt.copy_in_target, public, private)
    disk.make_dirs(os.path.dirname(state_file))
    _write_files(state_file, public, private)


def _write_files(path: str, public: bytes, private: bytes) -> None:
    # The private file is written first and removed last, so that a redacted receipt is never without it.
    if private:
        disk.write_durably(private_path(path), private, mode=choose_private_mode(os.path.dirname(path)))
    disk.write_durably(path, public)
    if not private and disk.exists(private_path(path)):
        disk.remove(private_path(path))


def find_other_state_owner(state_dir: str) -> int | None:
    """When run as root, return the uid of another user who owns the state directory or a record in it."""
    paths = [state_dir]
    for pattern in ("installs", "installs/*", "journal.*", "trash-*", "parked-*"):
        paths += glob_paths(f"{escape(state_dir)}/{pattern}")
    return find_non_root_owner(paths)
