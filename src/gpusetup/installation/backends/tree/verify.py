"""Check an install's files and links against its receipt, for `verify`. Every file is hashed."""

import os
from collections.abc import Iterator

from gpusetup.common.errors import Finding
from gpusetup.common.paths import join_path, path_of_key
from gpusetup.installation.backends.base import RESTORE_HINT
from gpusetup.installation.backends.permissions import check_dirs_above, check_permissions
from gpusetup.installation.backends.tree.files import is_redacted
from gpusetup.installation.reconcile.claims import find_top_claimant
from gpusetup.installation.reconcile.shims import locate_link
from gpusetup.installation.reconcile.verdict import Verdict, reconcile
from gpusetup.installation.state.hard_links import find_installs_sharing_files, has_writable_hard_links
from gpusetup.installation.state.machine import Machine
from gpusetup.model.change_notes import describe_entry
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import has_same_content, link_entry
from gpusetup.system.identity import is_root
from gpusetup.system.path_rules import to_launcher_path

_FORCE_HINT = "`gpusetup apply --force` with its plan replaces it and keeps a backup."


def verify_tree(receipt: Receipt, machine: Machine) -> list[Finding]:
    findings = list(_verify_files(receipt, machine))
    findings += check_permissions(receipt)
    if is_root() and receipt.id not in machine.installs.other_owners:
        findings += check_dirs_above([receipt])
    findings += _verify_hard_links(receipt, machine)
    findings += _verify_links(receipt, machine)
    return findings


def _verify_files(receipt: Receipt, machine: Machine) -> Iterator[Finding]:
    patched_keys = receipt.patched_keys
    for key, recorded in receipt.files.items():
        if recorded.origin == "step" and key not in patched_keys:
            continue  # Users may change what a step created.
        path = path_of_key(receipt.target, key)
        found = machine.disk.entry_at(path, recorded)
        if found is None:
            if _has_parent_dir(path, machine):  # Otherwise only the missing directory is reported.
                yield Finding("error", f"{path} is missing", RESTORE_HINT)
        elif receipt.redacted and is_redacted(recorded):
            yield Finding("note", f"{path} was not checked, since it is private")
        # For `verify`, what is wanted at a path is what the receipt has recorded.
        elif reconcile(recorded, recorded, found) not in (Verdict.SAME, Verdict.PREEXISTING):
            difference = "had its mode changed" if has_same_content(found, recorded) else "was changed"
            yield Finding("error", f"{path} {difference}", _FORCE_HINT)
    if not _has_parent_dir(receipt.target, machine):
        yield Finding("error", f"{receipt.target} is missing", RESTORE_HINT)


def _has_parent_dir(path: str, machine: Machine) -> bool:
    return machine.disk.is_dir(os.path.dirname(path).rstrip("/"))


def _verify_hard_links(receipt: Receipt, machine: Machine) -> Iterator[Finding]:
    if not has_writable_hard_links(receipt):
        return
    for other in find_installs_sharing_files(receipt, machine):
        message = f"an edit here would change {other.target} too, since the two share files by hard links"
        yield Finding("warning", message, "Uninstall either one, and install it again.")


def _verify_links(receipt: Receipt, machine: Machine) -> Iterator[Finding]:
    for recorded_path in receipt.links:
        path, claim = locate_link(recorded_path, receipt, machine)
        found = machine.disk.entry_at(path)
        # Several installs may claim one link, which points into the one with the highest rank.
        claimant = find_top_claimant(path, machine.installs.possible_owners(path))
        if claimant and claimant.id != receipt.id:
            fix = f"`gpusetup use {receipt.target}` switches it."
            yield Finding("note", f"{path} points to {claimant.label}", fix)
        elif found is None:
            yield Finding("error", f"the link {path} is missing", RESTORE_HINT)
        elif found != link_entry(claim.to):
            yield Finding(
                "error", f"{path} should be a link to {claim.to}, and is {describe_entry(found)}", _FORCE_HINT
            )
        elif not os.path.exists(join_path(os.path.dirname(path), claim.to)):
            fix = "Apply its plan, if the target has moved; else correct `links`."
            yield Finding("warning", f"the link {path} points to a missing path: {claim.to}", fix)
        elif to_launcher_path(path, claim.to) != path:
            message = f"the link {path} is a batch file, so cmd reads its arguments as commands"
            yield Finding("warning", message, f"`gpusetup use {receipt.target}` replaces it with a launcher.")
