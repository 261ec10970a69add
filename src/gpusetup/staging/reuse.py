"""Take an archive's files from installs that have them, in place of downloading and unpacking it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from gpusetup.kinds import KINDS
from gpusetup.kinds.kind import Archive, Build
from gpusetup.model.goal import Donor, Reuse, ToInstall
from gpusetup.model.package import Artifact
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Entry, same_content
from gpusetup.paths import absolute
from gpusetup.state.listings import read_listing
from gpusetup.state.machine import Machine, written_at
from gpusetup.system import workfiles
from gpusetup.system.base import GONE
from gpusetup.system.files import is_like_a_new_file, nearest_folder, owner_of_new_files, sha256_of, status_of
from gpusetup.system.mounts import can_link_between, is_on

_MOST_TRIED = 4  # of the files elsewhere that have the same content


class Finder:
    """Looks for one goal's files among `installs`. It writes nothing."""

    def __init__(
        self,
        goal: ToInstall,
        build: Build,
        installs: list[Receipt],
        machine: Machine,
        *,
        link: bool,
        rehash: bool,
    ) -> None:
        self.goal = goal
        self.kind = KINDS[goal.component.kind]
        self.build = build
        self.machine = machine
        self.link = link
        self.rehash = rehash
        alike = (one for one in installs if one.kind == self.kind.name and one.id not in machine.strangers)
        self.installs = [(one, written_at(one)) for one in sorted(alike, key=lambda one: one.id != goal.id)]
        self.by_content: dict[str, list[tuple[Receipt, int, str]]] = defaultdict(list)
        self.linked: set[str] = set()
        target = goal.component.target
        # A second name, however brief, would copy a file into an overlay's top layer, and can linger on NFS.
        self.may_link_own = not any(is_on(name, target) for name in ("overlay", "nfs"))
        # A step that edits a file in place would edit it in the other install too.
        with_steps = {one.target for one in installs if one.steps}
        near = {one.target for one, _ in self.installs if link and can_link_between(one.target, target)}
        self.lenders = near - with_steps
        self.owner = owner_of_new_files(nearest_folder(target))

    def reuse_of(self, archives: Sequence[Artifact]) -> dict[tuple[str, str], Reuse]:
        """By checksum and name. The last comes first, since a file that it lies over is not needed."""
        covered: set[str] = set()
        found = {
            (one.sha256, one.name): self.reuse_for(one, covered) for one in reversed(archives) if one.sha256
        }
        return {archive: reuse for archive, reuse in found.items() if reuse}

    def reuse_for(self, artifact: Artifact, covered: set[str]) -> Reuse | None:
        listing = read_listing(self.machine.home.state, self.kind.name, artifact)
        if not listing:
            return None
        wanted = {
            path: entry for path, entry in listing.entries.items() if self.kind.may_want(path, self.build)
        }
        entries = {path: entry for path, entry in wanted.items() if entry}
        if len(entries) < len(wanted):
            return None
        place = self.kind.layout(Archive(artifact.name, entries, artifact.strip), self.build)
        keys = {path: place(path) for path, entry in entries.items() if entry.type == "file"}
        needed = {path: key for path, key in keys.items() if key and key not in covered}
        covered.update(needed.values())
        donors = {}
        for path, key in needed.items():
            donor = self.donor_of(key, entries[path])
            if not donor:
                return None
            donors[path] = donor
        return Reuse(listing.size, entries, donors)

    def donor_of(self, key: str, wanted: Entry) -> Donor | None:
        to_copy = None
        for receipt, written, their_key in self.candidates(key, wanted):
            path, recorded = absolute(receipt.target, their_key), receipt.files[their_key]
            donor = Donor(path, recorded, 0 if self.rehash else written, "copy")
            found = _if_intact(donor, self.machine)
            if not found:
                continue
            is_the_file = (receipt.id, their_key) == (self.goal.id, key)
            if is_the_file and self.may_link_own and found.mode == wanted.mode:
                return replace(donor, way="stays")
            if self.may_share(receipt, donor, wanted):
                self.linked.add(path)
                return replace(donor, way="link")
            if not self.link:
                return donor
            to_copy = to_copy or donor
        return to_copy

    def may_share(self, receipt: Receipt, donor: Donor, wanted: Entry) -> bool:
        if receipt.id == self.goal.id or receipt.target not in self.lenders:
            return False
        # Two files of one install never become one, and a person's own file is never shared.
        if donor.path in self.linked or donor.recorded.borrowed:
            return False
        # A link has the owner, group and mode of the old file, so those must be what a new file would get.
        return is_like_a_new_file(donor.path, self.owner, wanted.mode)

    def candidates(self, key: str, wanted: Entry) -> Iterator[tuple[Receipt, int, str]]:
        for receipt, written in self.installs:
            if key in receipt.files and _has(receipt.files[key], wanted):
                yield receipt, written, key
        # Seldom needed: a library is laid out otherwise inside a toolkit than alone.
        if not self.by_content:
            for receipt, written in self.installs:
                for other, entry in receipt.files.items():
                    if entry.origin == "archive":
                        self.by_content[entry.sha256].append((receipt, written, other))
        yield from islice(self.by_content[wanted.sha256], _MOST_TRIED)


def take(donor: Donor, wanted: Entry, blob: str, machine: Machine) -> bool:
    """Make `blob` a file with the wanted content. False if the donor no longer has that."""
    with suppress(*GONE, PermissionError):
        if donor.way != "copy" and _linked(donor, wanted, blob, machine):
            return True
        if _if_intact(donor, machine):
            workfiles.clone(donor.path, blob, wanted.mode)
            return sha256_of(blob) == wanted.sha256
    return False


def _linked(donor: Donor, wanted: Entry, blob: str, machine: Machine) -> bool:
    before = status_of(donor.path)
    if not before or not _if_intact(donor, machine):
        return False
    machine.relinked[before.inode] = wanted.sha256
    if not workfiles.hard_link(donor.path, blob):
        return False
    after = status_of(blob)
    if after and (after.inode, after.size, after.mtime) == (before.inode, before.size, before.mtime):
        return True
    workfiles.discard(blob)
    return False


def _has(recorded: Entry, wanted: Entry) -> bool:
    return recorded.origin == "archive" and same_content(recorded, wanted)


def _if_intact(donor: Donor, machine: Machine) -> Entry | None:
    """The file as it is found, if it has its recorded content."""
    with suppress(PermissionError):
        found = machine.look(donor.path, donor.recorded, donor.since)
        return found if found and same_content(found, donor.recorded) else None
    return None
