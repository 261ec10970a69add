"""`gpusetup fetch`: download and verify a plan's files, without installing them.

With --to, the files are also copied to a directory that can be carried to an offline machine. That
directory has a lock file of its own, with a set of pins for each plan and platform that was fetched to it.
"""

import os
from collections.abc import Sequence

from gpusetup.archives.download.cache import find_on_disk
from gpusetup.archives.download.job import ObtainedFile
from gpusetup.archives.download.obtain import fetch_all
from gpusetup.commands.shared.arguments import PathLike, Vars, load_plan_argument, parse_platforms
from gpusetup.commands.shared.pinning import (
    PinnedFiles,
    make_lock,
    resolve_for_platforms,
    warn_if_platforms_differ,
)
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.installation.context import make_cache
from gpusetup.installation.engine import fetched_dir
from gpusetup.installation.engine.mirror_pins import make_served_files_lister
from gpusetup.installation.engine.pin_sets import (
    add_pin_set,
    are_ambiguous,
    digest_plan_inputs,
    is_same_inputs,
    plan_basename,
    plan_identity,
)
from gpusetup.installation.engine.pins import describe_differences
from gpusetup.installation.state.format.lockfiles import PinSet, newest_locks
from gpusetup.installation.state.lockfile import FETCHED_LOCK, lock_path, write_pin_sets
from gpusetup.model.options import Options
from gpusetup.model.package import Locks
from gpusetup.model.plan import Plan
from gpusetup.products.sources import list_remotes
from gpusetup.system import disk, workfiles
from gpusetup.system.files import real_path
from gpusetup.system.home import find_home
from gpusetup.system.identity import current_platform


def fetch(
    plan: Plan | PathLike,
    *,
    to: str = "",
    vars: Vars = None,
    source: str = "",
    mirror: str = "",
    offline: bool = False,
    upgrade: bool = False,
    platforms: Sequence[str] = (),
    gpu: str = "",
    driver: str = "",
    reporter: Reporter = SILENT,
) -> PinnedFiles:
    """Download a plan's files to the cache, and copy them to the directory `to` if it is given."""
    options = Options(source=source, mirror=mirror, offline=offline, upgrade=upgrade, gpu=gpu, driver=driver)
    plan = load_plan_argument(plan, vars)
    platforms = parse_platforms(platforms) or [current_platform()]
    cache = make_cache(find_home(), options)
    directory = real_path(to) if to else ""
    old_locks = _read_old_locks(directory, plan) if directory else {}
    goals_by_platform = resolve_for_platforms(
        plan, platforms, options, reporter, old_locks=old_locks, purpose="fetch"
    )

    list_served_files = make_served_files_lister(cache)
    new_locks: Locks = {}
    files: list[ObtainedFile[bool]] = []
    private_checksums: set[str] = set()
    cache_changed = False
    for platform_name, goals in goals_by_platform.items():
        remote_files = [remote for goal in goals for remote in list_remotes(goal, list_served_files)]
        if not all(find_on_disk(cache, remote.artifact) for remote in remote_files):
            cache_changed = True
        downloaded = fetch_all(remote_files, cache, reporter)
        new_locks[platform_name] = make_lock(goals, remote_files, downloaded)
        files += downloaded
        for remote, file in zip(remote_files, downloaded, strict=True):
            if remote.has_credentials:
                private_checksums.add(file.artifact.sha256)
    warn_if_platforms_differ(old_locks, new_locks, reporter)
    if not directory:
        return PinnedFiles(cache.directory, new_locks, cache_changed)

    workfiles.ensure_dir(directory)
    was_copied = []
    for file in files:
        is_private = file.artifact.sha256 in private_checksums
        was_copied.append(fetched_dir.copy_into(directory, file, reporter, is_private=is_private))
    # The files must be on disk before the lock file lists them.
    disk.sync_filesystems([directory])
    lock_changed = _add_pins(directory, plan, new_locks, options=options, reporter=reporter)
    return PinnedFiles(directory, new_locks, lock_changed or any(was_copied))


def _read_old_locks(directory: str, plan: Plan) -> Locks:
    """Return the newest pins that earlier fetches of this plan wrote to the directory."""
    pin_sets = fetched_dir.read_existing_pins(directory)
    # In the oldest format of a fetched directory, the pins do not name their plan.
    labels = (plan_basename(plan), "")
    return newest_locks([pin_set for pin_set in pin_sets if pin_set.plan in labels])


def _add_pins(directory: str, plan: Plan, locks: Locks, *, options: Options, reporter: Reporter) -> bool:
    """Add a plan's pins to the directory's lock file, and return whether that changed the file."""
    path = f"{directory}/{FETCHED_LOCK}"
    # The file is read again, because another fetch may have written it during the downloads.
    pin_sets = fetched_dir.read_existing_pins(directory)
    # Pins carry a basename (the plan's name, on any machine), a digest of all that decides the plan's files,
    # and an identity that distinguishes plans with the same basename on this machine.
    basename = plan_basename(plan)
    digest = digest_plan_inputs(plan, options)
    user_chose_pins = options.upgrade or os.path.exists(lock_path(plan))
    for platform_name, pins in reversed(locks.items()):  # Each set is added at the front.
        new_set = PinSet(platform_name, pins, basename, digest, plan_identity(plan))
        similar_sets = [old_set for old_set in pin_sets if is_same_inputs(old_set, new_set)]
        if are_ambiguous([new_set, *similar_sets]):
            message = f"{path} has other files for another {basename}, which reads like this one"
            reporter.warn(message, "Give each plan a `name`, or copy its lock file together with it.")

        sets_of_this_plan = [old_set for old_set in similar_sets if old_set.identity == new_set.identity]
        old_pins = sets_of_this_plan[0].pins if sets_of_this_plan else {}
        if not user_chose_pins and (changes := describe_differences(pins, old_pins)):
            message = f"{path} now pins different files for {basename}: {'; '.join(changes)}"
            reporter.warn(message, "To get the same files every time, run `gpusetup lock` before you fetch.")
        pin_sets = add_pin_set(pin_sets, new_set, replacing=options.upgrade)
    return write_pin_sets(path, pin_sets)
