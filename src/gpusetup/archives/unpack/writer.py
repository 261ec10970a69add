"""Check an archive's members, write their content to numbered files, and describe them as a tree.

A numbered file is called a blob. No name from an archive is used as a path here, and no link is made, so
an archive cannot direct a write anywhere. installation/staging moves the blobs to their real names later,
after it has checked the whole tree.
"""

import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from hashlib import sha256
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.archives.unpack.formats import read_members
from gpusetup.archives.unpack.members import ArchiveInfo, Member, Members, NeedsWholeFile
from gpusetup.archives.unpack.streams import BadArchive, Chunk, Stream, UnsupportedName, exhaust
from gpusetup.common.errors import ArchiveError, DiskError
from gpusetup.common.paths import parents
from gpusetup.model.tree import DIRECTORY, Entry, Tree, link_entry
from gpusetup.system import workfiles
from gpusetup.system.limits import usable_cores
from gpusetup.system.path_rules import find_name_problem
from gpusetup.system.private_files import make_private
from gpusetup.system.threads import submit

_MAX_MEMBERS = 250_000
_MAX_UNPACKED_BYTES = 64 << 30
_MAX_PATH_LENGTH = 2048
_MAX_PATH_DEPTH = 64
_MAX_THREADS = 4  # for the members of one archive


class Unpacked(Struct, frozen=True):
    """The result of unpacking one archive. The dicts' keys, and the names, are paths in the archive."""

    entries: Tree  # the members that were wanted
    blobs: dict[str, str]  # the path of each file's blob; empty if nothing was written
    all_names: Sequence[str] = ()  # the names of all members, wanted or not


class Selection(Struct, frozen=True):
    """The rules for which members to unpack, and how."""

    is_wanted: Callable[[str], bool]  # Members that could not be installed anyway are not written.
    is_nested_archive: Callable[[str], bool]  # Such a member is unpacked as a directory of its name.
    keeps_private: bool = False  # whether files that the archive hides from other users stay private


class _LinkTargetSkipped(Exception):
    """A wanted hard link refers to a member that was not wanted, and so was not written."""


def unpack(chunks: Iterable[Chunk], archive: ArchiveInfo, selection: Selection) -> Unpacked | None:
    """Unpack an archive into its `scratch_dir`, or only describe its members if it has no such directory.

    Return None if the archive cannot be unpacked in one pass. The caller must then verify the file, and
    call this again with the archive's `verified_path` set.
    """
    writer = _BlobWriter(archive.scratch_dir, selection, count())
    try:
        try:
            writer.add_members(read_members(Stream(chunks), archive))
        except _LinkTargetSkipped:
            if not archive.verified_path:
                return None
            # Start again and skip nothing. The numbering continues, since the first blobs still exist.
            with open(archive.verified_path, "rb") as file:
                select_all = replace(selection, is_wanted=lambda path: True)
                writer = _BlobWriter(archive.scratch_dir, select_all, writer.blob_numbers)
                file_chunks = iter(lambda: file.read(1 << 20), b"")
                writer.add_members(read_members(Stream(file_chunks), archive))
            writer.entries = {
                path: entry for path, entry in writer.entries.items() if selection.is_wanted(path)
            }
    except NeedsWholeFile:
        if not archive.verified_path:
            return None
        # The file has been verified, so it is an inner layer that cannot be streamed.
        message = f"{archive.name} cannot be read as a stream"
        raise ArchiveError(message, "Unpack its outer layer first.") from None
    except BadArchive as error:
        raise ArchiveError(f"{archive.name} {error}", f"Nothing was installed from it. {error.fix}") from None
    # This comes last, since an archive may list a directory after the files in it.
    writer.protect_files_in_private_dirs()
    # Threads finish in any order, so the entries are put back in the archive's order.
    entries = {path: writer.entries[path] for path in writer.all_names if path in writer.entries}
    return Unpacked(entries, writer.blobs, writer.all_names)


class _BlobWriter:
    """One pass over an archive's members. With no `directory`, files are hashed but not written."""

    def __init__(self, directory: str | None, selection: Selection, blob_numbers: Iterator[int]) -> None:
        self.directory = directory
        self.selection = selection
        self.blob_numbers = blob_numbers
        self.entries: Tree = {}
        self.blobs: dict[str, str] = {}
        self.all_names: list[str] = []
        self.private_dirs: set[str] = set()
        self.member_count = 0
        self.unpacked_bytes = 0
        self.pending: dict[Future[Entry], str] = {}  # the paths of the files that other threads write

    def add_members(self, members: Members, prefix: str = "") -> None:
        """Add the members of an archive. For a nested archive, `prefix` is its name and a slash."""
        try:
            with closing(members):  # Closing the generator ends its threads, also after an error.
                for member in members:
                    self.add_member(member, prefix)
            self.collect_pending()
        except Exception:
            wait(self.pending)  # The caller deletes their directory.
            raise

    def add_member(self, member: Member, prefix: str) -> None:
        name = _check_and_normalize(member.name)
        path = prefix + name
        if member.type == "mode":
            self.change_mode(path, member.mode)
            return
        self.member_count += 1
        if self.member_count > _MAX_MEMBERS:
            raise BadArchive(f"has more entries than the limit of {_MAX_MEMBERS:,}")
        self.count_bytes(member.size)
        if not name:  # The member is the archive's root, "./".
            return
        if member.type == "file" and not prefix and self.selection.is_nested_archive(name):
            self.add_members(read_members(Stream(member.content), ArchiveInfo(name, depth=1)), f"{name}/")
            return
        self.all_names.append(path)
        if not self.selection.is_wanted(path):
            return
        if member.is_independent:
            self.collect_pending(leave=min(usable_cores(), _MAX_THREADS) - 1)
            self.pending[submit(lambda: self.unpack_member(member, path, prefix))] = path
        else:
            # Of several members with one name, the last wins, as in tar.
            self.entries[path] = self.unpack_member(member, path, prefix)

    def collect_pending(self, leave: int = 0) -> None:
        """Wait for the files on other threads until no more than `leave` are unfinished."""
        while len(self.pending) > leave:
            finished, _ = wait(self.pending, return_when=FIRST_COMPLETED)
            for future in finished:
                self.entries[self.pending.pop(future)] = future.result()

    def choose_file_mode(self, archive_mode: int) -> int:
        mode = 0o755 if archive_mode & 0o111 else 0o644
        if self.selection.keeps_private and not archive_mode & stat.S_IROTH:
            # The group loses access too, since the file will not have the group that it was packed with.
            mode &= stat.S_IRWXU
        return mode

    def change_mode(self, path: str, archive_mode: int) -> None:
        """Give a member that has been unpacked the mode that the archive turns out to have for it."""
        self.collect_pending()
        entry = self.entries.get(path)
        mode = self.choose_file_mode(archive_mode)
        if entry and entry.type == "directory":
            self.unpack_member(Member(path, "directory", archive_mode), path, "")
        elif entry and entry.mode != mode:
            self.entries[path] = replace(entry, mode=mode)
            if self.directory:
                workfiles.set_mode(self.blobs[path], mode)
            if self.directory and not mode & stat.S_IROTH:
                make_private(self.blobs[path])  # On Windows, a mode does not do that.

    def unpack_member(self, member: Member, path: str, prefix: str) -> Entry:
        """Check a member, write its blob if it has content, and return its entry for the tree."""
        if member.type == "file":
            return self.write_blob(path, member, self.choose_file_mode(member.mode))
        if member.type == "directory":
            if self.selection.keeps_private and not member.mode & stat.S_IXOTH:
                self.private_dirs.add(path)
            return DIRECTORY
        if member.type == "link":
            if not 0 < len(member.link_target) <= _MAX_PATH_LENGTH or not _is_valid_text(member.link_target):
                raise BadArchive(f"has a link with an unusable destination: {path!r}")
            return link_entry(member.link_target)
        if member.type == "special":
            raise BadArchive(f"holds a device or a pipe: {path!r}")
        # Only the type "hardlink" is left.
        return self.copy_hard_link(path, prefix + _check_and_normalize(member.link_target))

    def write_blob(self, path: str, member: Member, mode: int) -> Entry:
        digest = sha256()
        size = 0

        def read_and_hash() -> Iterator[Chunk]:
            nonlocal size
            for chunk in member.content:
                digest.update(chunk)
                size += len(chunk)
                if not member.size:  # A size from the member's header has been counted already.
                    self.count_bytes(len(chunk))
                yield chunk

        mtime = 0
        if self.directory:
            blob = self.blobs[path] = f"{self.directory}/{next(self.blob_numbers)}"
            mtime = workfiles.write_file(blob, read_and_hash(), mode)
        else:
            exhaust(read_and_hash())
        return Entry("file", digest.hexdigest(), size, mode, mtime)

    def copy_hard_link(self, path: str, original_path: str) -> Entry:
        """Unpack a hard link as a copy, so that editing one installed file never changes another."""
        if original_path not in self.entries and not self.selection.is_wanted(original_path):
            raise _LinkTargetSkipped
        entry = self.entries.get(original_path)
        if entry is None or entry.type == "directory":
            raise BadArchive(f"has a hard link to a file that it does not hold: {path!r}")
        self.count_bytes(entry.size)
        if self.directory and entry.type == "file":
            original_blob = self.blobs[original_path]
            self.blobs[path] = f"{self.directory}/{next(self.blob_numbers)}"
            workfiles.copy(original_blob, self.blobs[path])
        return entry

    def protect_files_in_private_dirs(self) -> None:
        """Make each file private that is under a directory which the archive closes to other users."""
        if not self.private_dirs:
            return
        for path, entry in self.entries.items():
            if entry.type == "file" and not self.private_dirs.isdisjoint(parents(path)):
                self.entries[path] = replace(entry, mode=entry.mode & stat.S_IRWXU)
                if self.directory:
                    make_private(self.blobs[path])

    def count_bytes(self, size: int) -> None:
        """Add to the unpacked size, and raise if that passes the limit or a header has a negative size."""
        self.unpacked_bytes += size
        if size < 0 or self.unpacked_bytes > _MAX_UNPACKED_BYTES:
            raise BadArchive(f"unpacks to more than the limit of {_MAX_UNPACKED_BYTES >> 30} GiB")


def _check_and_normalize(name: str) -> str:
    """Return a member's name without empty and "." components. Raise if it is not a safe relative path."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise BadArchive(f"has an entry that would leave the target: {name[:200]!r}")
    if len(name) > _MAX_PATH_LENGTH or len(parts) > _MAX_PATH_DEPTH or not _is_valid_text(name):
        raise BadArchive(f"has a name that is too long, too deep or not UTF-8: {name[:200]!r}")
    path = "/".join(parts)
    if reason := find_name_problem(path):
        raise UnsupportedName(f"has a name that {reason}: {name[:200]!r}")
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8" and not path.isascii():  # The file would get other bytes for its name.
        raise DiskError(f"{name[:200]!a} cannot be written unchanged in {encoding}", "Use a UTF-8 locale.")
    return path


def _is_valid_text(name: str) -> bool:
    """Return whether a name has no NUL and no surrogate, which is how Python keeps bytes of invalid UTF-8."""
    if name.isprintable():  # This is much faster, and nearly always true.
        return True
    return not any(char == "\0" or "\ud800" <= char <= "\udfff" for char in name)
