"""Copy or hard-link an archive's files from existing installs, instead of downloading and unpacking it.

An archive's listing, stored when it was first unpacked, gives the checksum of each member. Receipts show
which installed files have those checksums. An archive is skipped only if every file that is needed from it
is found. A "path" here is a member's path in its archive, and a "key" is a path relative to a target.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.archives.download.cache import Cache, find_on_disk
from gpusetup.common.paths import path_of_key
from gpusetup.installation.state.hard_links import READ_ONLY_MODES
from gpusetup.installation.state.installs import written_at
from gpusetup.installation.state.listings import read_listing
from gpusetup.installation.state.machine import Machine
from gpusetup.model.goal import ReusableFile, ReusedArchive, ToInstall
from gpusetup.model.package import Artifact
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Entry, has_same_content
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.kind import Archive, Build
from gpusetup.system import workfiles
from gpusetup.system.base import MISSING_PATH_ERRORS, WRITEBACK_INTERVAL
from gpusetup.system.files import (
    has_owner_and_mode,
    hash_file,
    nearest_existing_dir,
    owner_of_new_files,
    read_file_status,
)
from gpusetup.system.mounts import can_hard_link_between, is_on_filesystem

_MAX_CANDIDATES_BY_CHECKSUM = 4  # Many files may have the same content, and only this many are tried.


class _RecordedFile(Struct, frozen=True, gc=False):
    """A file that a receipt lists, and that may or may not be intact."""

    receipt: Receipt
    receipt_time: int  # when the receipt was written, in nanoseconds
    key: str


class ReuseFinder:
    """A search of the given installs for one goal's files. It writes nothing.

    The goal is the component that is to be installed, with its package.
    `allow_hard_links` allows sharing files with other installs, except those in `editable_targets`.
    `rehash` makes it hash every file, even one whose size and times show no change.
    """

    def __init__(
        self,
        goal: ToInstall,
        build: Build,
        installs: list[Receipt],
        machine: Machine,
        *,
        allow_hard_links: bool,
        editable_targets: set[str],
        rehash: bool,
        cache: Cache,
    ) -> None:
        self._goal = goal
        self._kind = KINDS[goal.component.kind]
        self._build = build
        self._installs = installs
        self._machine = machine
        self._allow_hard_links = allow_hard_links
        self._editable_targets = editable_targets  # the targets that steps may edit
        self._rehash = rehash
        self._cache = cache
        self._files_by_checksum: dict[str, list[_RecordedFile]] = defaultdict(list)
        self._linked_paths: set[str] = set()  # the installed files that the goal will hard-link
        target = goal.component.target
        # A file that stays as it is gets staged as a temporary hard link to itself. On an overlay, that
        # would copy the file to the upper layer, and on NFS the temporary name can linger.
        self._can_link_own_files = not is_on_filesystem("overlay", target) and not is_on_filesystem(
            "nfs", target
        )
        self._new_file_owner = owner_of_new_files(nearest_existing_dir(target))

    @cached_property
    def _searched_installs(self) -> list[tuple[Receipt, int]]:
        """The trusted installs of the goal's kind, its own first, each with the time of its receipt."""
        untrusted_ids = self._machine.installs.other_owners
        receipts = [
            receipt
            for receipt in self._installs
            if receipt.kind == self._kind.name and receipt.id not in untrusted_ids
        ]
        receipts.sort(key=lambda receipt: receipt.id != self._goal.id)
        return [(receipt, written_at(receipt)) for receipt in receipts]

    @cached_property
    def _linkable_targets(self) -> set[str]:
        """The targets whose files the goal may share through hard links."""
        if not self._allow_hard_links:
            return set()
        targets = {receipt.target for receipt, _ in self._searched_installs} - self._editable_targets
        return {target for target in targets if can_hard_link_between(target, self._goal.component.target)}

    def find_reusable_archives(self, archives: Sequence[Artifact]) -> dict[tuple[str, str], ReusedArchive]:
        """Return the installed files that replace each archive, by the archive's checksum and name."""
        times_listed = Counter((archive.sha256, archive.name) for archive in archives)
        overridden_keys: set[str] = set()
        reuse_by_archive = {}
        # A later archive overrides the files of an earlier one, and an overridden file need not be found.
        for archive in reversed(archives):
            archive_id = (archive.sha256, archive.name)
            # An archive that is listed twice may supply different files each time, so it must be read.
            if not archive.sha256 or times_listed[archive_id] > 1:
                continue
            if reuse := self._find_archive_files(archive, overridden_keys):
                reuse_by_archive[archive_id] = reuse
        return reuse_by_archive

    def _find_archive_files(self, artifact: Artifact, overridden_keys: set[str]) -> ReusedArchive | None:
        """Find every file that is needed from one archive, or return None.

        The archive's keys are added to `overridden_keys`, since it overrides them in earlier archives.
        """
        listing = read_listing(self._machine.home.state, self._kind.name, artifact)
        if not listing:
            return None
        # A listing in the first format does not record which files are private, so the archive is preferred.
        if self._kind.keeps_private_modes and not listing.has_private_modes and self._can_obtain(artifact):
            return None
        entries = {}
        for path, entry in listing.entries.items():
            if self._kind.should_extract(path, self._build):
                if entry is None:  # No install has unpacked this member, so its checksum is unknown.
                    return None
                entries[path] = entry

        key_for = self._kind.make_path_mapper(Archive(artifact.name, entries, artifact.strip), self._build)
        keys = {path: key_for(path) for path, entry in entries.items() if entry.type == "file"}
        needed_keys = {path: key for path, key in keys.items() if key and key not in overridden_keys}
        overridden_keys.update(needed_keys.values())
        reusable_files = {}
        for path, key in needed_keys.items():
            reusable = self._find_file(key, entries[path])
            if not reusable:
                return None
            reusable_files[path] = reusable
        return ReusedArchive(listing.size, entries, reusable_files)

    def _can_obtain(self, artifact: Artifact) -> bool:
        can_download = not self._cache.offline and not artifact.is_local
        return can_download or bool(find_on_disk(self._cache, artifact))

    def _find_file(self, key: str, wanted: Entry) -> ReusableFile | None:
        """Return an intact installed file with the wanted content, preferring one that need not be copied."""
        file_to_copy = None
        for candidate in self._list_candidates(key, wanted):
            receipt = candidate.receipt
            path = path_of_key(receipt.target, candidate.key)
            # A file that has changed since this time is hashed, so 0 has every file hashed.
            unchanged_since = 0 if self._rehash else candidate.receipt_time
            reusable = ReusableFile(path, receipt.files[candidate.key], unchanged_since, "copy")
            on_disk = _read_entry_if_intact(reusable, self._machine)
            if not on_disk:
                continue
            is_in_place = receipt.id == self._goal.id and candidate.key == key
            if is_in_place and self._can_link_own_files and on_disk.mode == wanted.mode:
                return replace(reusable, method="stays")
            if self._can_hard_link(receipt, reusable, wanted):
                self._linked_paths.add(path)
                return replace(reusable, method="link")
            if not self._allow_hard_links:  # No later candidate could be linked either.
                return reusable
            if file_to_copy is None:
                file_to_copy = reusable
        return file_to_copy

    def _can_hard_link(self, receipt: Receipt, reusable: ReusableFile, wanted: Entry) -> bool:
        """Return whether the goal may share this file with the install that `receipt` records."""
        if receipt.id == self._goal.id or receipt.target not in self._linkable_targets:
            return False
        # Two files of one install never share an inode, and a file that belongs to a user is never shared.
        if reusable.path in self._linked_paths or reusable.recorded.preexisting:
            return False
        if wanted.mode not in READ_ONLY_MODES:
            return False
        # A hard link has the owner, group and mode of the existing file, so those must be what a new file
        # would get. A file that is already shared has the read-only form of the mode.
        allowed_modes = (wanted.mode, READ_ONLY_MODES[wanted.mode])
        return any(has_owner_and_mode(reusable.path, self._new_file_owner, mode) for mode in allowed_modes)

    def _list_candidates(self, key: str, wanted: Entry) -> Iterator[_RecordedFile]:
        """Yield the files that receipts record with the wanted content, those at the same key first."""
        for receipt, receipt_time in self._searched_installs:
            recorded = receipt.files.get(key)
            if recorded and recorded.origin == "archive" and has_same_content(recorded, wanted):
                yield _RecordedFile(receipt, receipt_time, key)
        # Other keys are seldom needed, so they are indexed only here. A library has different keys inside a
        # toolkit than in a target of its own.
        if not self._files_by_checksum:
            for receipt, receipt_time in self._searched_installs:
                for other_key, entry in receipt.files.items():
                    if entry.origin == "archive":
                        file = _RecordedFile(receipt, receipt_time, other_key)
                        self._files_by_checksum[entry.sha256].append(file)
        yield from self._files_by_checksum[wanted.sha256][:_MAX_CANDIDATES_BY_CHECKSUM]


def link_or_copy(reusable: ReusableFile, wanted: Entry, destination: str, machine: Machine) -> bool:
    """Create `destination` from an installed file. Return False if that file has changed or is unreadable."""
    with suppress(*MISSING_PATH_ERRORS, PermissionError):
        if reusable.method != "copy" and _try_hard_link(reusable, wanted, destination, machine):
            return True
        if _read_entry_if_intact(reusable, machine):
            workfiles.clone(reusable.path, destination, wanted.mode)
            copied_sha256 = hash_file(destination)
            if wanted.size > WRITEBACK_INTERVAL:
                with workfiles.open_to_read(destination) as file:
                    workfiles.drop_from_page_cache(file.fileno(), wanted.size)
            return copied_sha256 == wanted.sha256
    return False


def _try_hard_link(reusable: ReusableFile, wanted: Entry, destination: str, machine: Machine) -> bool:
    """Hard-link an intact file. Return False, and leave no link, if it changed meanwhile or linking fails."""
    before = read_file_status(reusable.path)
    if not before or not _read_entry_if_intact(reusable, machine):
        return False
    # Linking updates the inode's change time, which must not be mistaken for an edit.
    machine.disk.relinked[before.inode] = wanted.sha256
    if not workfiles.try_hard_link(reusable.path, destination):
        return False
    if reusable.method == "link":  # A shared file is read-only, or an edit in one install would change both.
        workfiles.set_mode(destination, READ_ONLY_MODES[wanted.mode])
    after = read_file_status(destination)
    if after and (after.inode, after.size, after.mtime) == (before.inode, before.size, before.mtime):
        return True
    workfiles.remove(destination)
    return False


def _read_entry_if_intact(reusable: ReusableFile, machine: Machine) -> Entry | None:
    """Return the file's entry as it is on disk, or None unless the file has its recorded content."""
    with suppress(PermissionError):
        on_disk = machine.disk.entry_at(reusable.path, reusable.recorded, reusable.recorded_at)
        if on_disk and has_same_content(on_disk, reusable.recorded):
            return on_disk
    return None
