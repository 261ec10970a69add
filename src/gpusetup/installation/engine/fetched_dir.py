"""Write a fetched directory, which `fetch --to` makes. It may hold several plans' files, and the user's."""

import os

from gpusetup.archives.download.cache import move_into_cache
from gpusetup.archives.download.job import ObtainedFile
from gpusetup.common.errors import RefusedError
from gpusetup.common.reporter import Reporter
from gpusetup.installation.state.format.lockfiles import PinSet
from gpusetup.installation.state.kept_files import move_aside_as_kept
from gpusetup.installation.state.lockfile import FETCHED_LOCK, DamagedLockError, read_pin_sets
from gpusetup.system import disk, workfiles
from gpusetup.system.files import hash_file, real_path, resolve_parent_links
from gpusetup.system.private_files import is_private_file


def read_existing_pins(directory: str) -> list[PinSet]:
    """Return the pins in a directory that is about to be fetched to. Raise if its lock is another file."""
    path, fix = f"{directory}/{FETCHED_LOCK}", "Move it away, or fetch to another directory."
    plan_beside = path.removesuffix(".lock")
    if os.path.isfile(plan_beside):
        raise RefusedError(f"{path} would be mistaken for the lock file of {plan_beside}", fix)
    try:
        return read_pin_sets(path)
    except DamagedLockError:
        raise RefusedError(f"{path} is damaged, or is not a lock file that gpusetup wrote", fix) from None


def copy_into(directory: str, obtained: ObtainedFile[bool], reporter: Reporter, *, is_private: bool) -> bool:
    """Copy a download into the directory, and return whether it was missing there.

    The copy is private if `is_private` or if the cache's file is, which it may not be in a read-only cache.
    """
    artifact = obtained.artifact
    path = f"{directory}/downloads/{artifact.sha256}/{artifact.name}"
    if os.path.isfile(path) and hash_file(path) == artifact.sha256:
        return False
    # The checksum makes this name gpusetup's own, and lets a rerun find what a killed run left.
    unfinished = f"{directory}/.gpusetup-unfinished-{artifact.sha256}"
    disk.remove(unfinished)
    try:
        mode = 0o600 if is_private or is_private_file(obtained.path) else 0o644
        workfiles.clone(real_path(obtained.path), unfinished, mode)
        if os.path.lexists(path):
            rename_as_kept(path, "does not have the checksum in its directory's name", reporter)
        move_into_cache(directory, unfinished, artifact)
    finally:
        disk.remove(unfinished)
    return True


def rename_as_kept(path: str, problem: str, reporter: Reporter) -> None:
    """Rename a file that is in gpusetup's way, since it may be the user's, and warn of that."""
    kept = move_aside_as_kept(resolve_parent_links(path))
    reporter.warn(
        f"{path} {problem}, and is kept as {os.path.basename(kept)}", "Remove it, unless it is yours."
    )
