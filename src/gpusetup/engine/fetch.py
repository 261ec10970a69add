"""Pin a plan's files, or download them, without installing."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.compat.stack import bare_machine
from gpusetup.context import cache_for
from gpusetup.download.cache import Cache, admit, locate
from gpusetup.download.obtain import Obtained, fetch_all
from gpusetup.download.remote import Remote
from gpusetup.engine.resolve import Purpose, resolve
from gpusetup.errors import Finding, PlanError, RefusedError
from gpusetup.model.goal import ToInstall
from gpusetup.model.options import Options
from gpusetup.model.package import Artifact, Lock, Locks, Pin
from gpusetup.model.plan import Plan
from gpusetup.reporter import Reporter, report
from gpusetup.sources import remotes
from gpusetup.state.lockfile import FETCHED_LOCK, lock_path, read_locks, write_locks
from gpusetup.state.machine import read_machine
from gpusetup.system import disk, workfiles
from gpusetup.system.files import real_path, sha256_of
from gpusetup.system.home import find_home
from gpusetup.system.identity import platform


class Fetched(Struct, frozen=True):
    path: str  # the lock file, or the folder that holds the files
    locks: Locks
    changed: bool

    @property
    def lock(self) -> Lock:
        """The first platform's."""
        return next(iter(self.locks.values()))

    @property
    def artifacts(self) -> list[Artifact]:
        pins = (pin for lock in self.locks.values() for pin in lock.values())
        return [artifact for pin in pins for artifact in pin.package.artifacts]


def lock(plan: Plan, platforms: Sequence[str], options: Options, reporter: Reporter) -> Fetched:
    """Only a file with no checksum yet has to be downloaded."""
    path, cache = lock_path(plan), cache_for(find_home(), options)
    earlier = _earlier(path)
    pinned = {}
    for name, goals in _settle(plan, platforms or [platform(), *earlier], options, reporter, "lock").items():
        unpinned = [remote for goal in goals for remote in remotes(goal) if not remote.artifact.sha256]
        pinned[name] = _lock_of(goals, unpinned, fetch_all(unpinned, cache, reporter))
    return Fetched(path, pinned, write_locks(path, earlier | pinned))


def fetch(plan: Plan, to: str, platforms: Sequence[str], options: Options, reporter: Reporter) -> Fetched:
    cache = cache_for(find_home(), options)
    pinned: Locks = {}
    files: list[Obtained[bool]] = []
    changed = False
    for name, goals in _settle(plan, platforms or [platform()], options, reporter, "fetch").items():
        wanted = [remote for goal in goals for remote in remotes(goal)]
        changed |= not all(locate(cache, remote.artifact) for remote in wanted)
        obtained = fetch_all(wanted, cache, reporter)
        pinned[name] = _lock_of(goals, wanted, obtained)
        files += obtained
    if not to:
        return Fetched(cache.folder, pinned, changed)
    folder = real_path(to)
    workfiles.ensure_folder(folder)
    copied = [_copy_into(folder, one) for one in files]
    disk.sync_filesystems([folder])  # the lock comes last, and vouches for the files
    path = f"{folder}/{FETCHED_LOCK}"
    return Fetched(folder, pinned, write_locks(path, _earlier(path) | pinned) or any(copied))


def _earlier(path: str) -> Locks:
    """The pins of other platforms stay. `resolve` refuses a damaged lock, unless it is to be made afresh."""
    with suppress(FileNotFoundError, PlanError):
        return read_locks(path)
    return {}


def _settle(
    plan: Plan, platforms: Sequence[str], options: Options, reporter: Reporter, purpose: Purpose
) -> dict[str, list[ToInstall]]:
    """For all platforms, before anything is downloaded for one."""
    settled, told = {}, set[Finding]()
    for name in dict.fromkeys(platforms):
        machine = read_machine(find_home())
        if name != platform():
            machine.hardware = partial(bare_machine, name)
        agenda = resolve(plan, machine, replace(options, platform=name), reporter, purpose)
        if problems := report((one for one in agenda.all_findings if one not in told), reporter):
            raise RefusedError(problems)
        told.update(agenda.all_findings)
        settled[name] = agenda.installs
    return settled


def _lock_of(goals: list[ToInstall], wanted: list[Remote], obtained: list[Obtained[bool]]) -> Lock:
    seen = {remote.artifact: one.artifact for remote, one in zip(wanted, obtained, strict=True)}

    def pinned(artifact: Artifact) -> Artifact:
        artifact = seen.get(artifact, artifact)
        # A lock travels, and a local file's path would not.
        return replace(artifact, origin="") if artifact.is_local else artifact

    lock = {}
    for goal in goals:
        package = goal.package
        artifacts = tuple(map(pinned, package.artifacts))
        lock[goal.component.name] = Pin(goal.component.kind, replace(package, artifacts=artifacts))
    return lock


def _copy_into(folder: str, obtained: Obtained[bool]) -> bool:
    there = locate(Cache(folder), replace(obtained.artifact, origin=""))
    if there and sha256_of(there) == obtained.artifact.sha256:
        return False
    if there:
        workfiles.discard(there)
    try:
        workfiles.copy_content(obtained.path, f"{folder}/unfinished")
        admit(folder, f"{folder}/unfinished", obtained.artifact)
    finally:
        disk.remove(f"{folder}/unfinished")
    return True
