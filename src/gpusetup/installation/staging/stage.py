"""Stage a component: download and unpack its archives in one pass, and assemble its tree in a work directory.

The unpacker writes each file's content to a blob, which is a file with a number for a name. The blobs get
their real names only once every archive has been verified and the whole layout has been checked.
"""

import fnmatch
import os
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpusetup.archives.download.cache import Cache, find_on_disk
from gpusetup.archives.download.job import Consumer, Content, Shortcut, WantedFile
from gpusetup.archives.download.obtain import Batch
from gpusetup.common.errors import ArchiveError, RefusedError, attribute_to
from gpusetup.common.reporter import Progress, Reporter
from gpusetup.installation.staging.builds import make_build
from gpusetup.installation.staging.layout import Layout, make_layout
from gpusetup.installation.staging.product_check import make_wrong_product_error
from gpusetup.installation.staging.reuse import link_or_copy
from gpusetup.installation.state.listings import write_listing
from gpusetup.installation.state.machine import Machine
from gpusetup.installation.state.source_date import date_staged_files
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import Artifact, Package
from gpusetup.model.tree import ArchiveListing
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.kind import Archive, Build
from gpusetup.products.sources import list_remotes
from gpusetup.system import disk, workfiles
from gpusetup.system.path_rules import MAX_NAME_BYTES, check_path_length
from gpusetup.system.private_files import is_private_file

if TYPE_CHECKING:
    from gpusetup.archives.download.job import ObtainedFile
    from gpusetup.archives.unpack.writer import Unpacked


class Stager:
    """The staging of one component. Pass its `batch` to `obtain_all`, and then call `finish`.

    `goal` is the component with its package, and `artifacts` are those of its files to obtain now.
    If `directory` is "", the archives are verified and their tree is described, but it is not written.
    An artifact with a `var` is not unpacked: a step or an installer gets its path in that variable.
    """

    def __init__(
        self,
        goal: ToInstall,
        artifacts: list[Artifact],
        directory: str,
        *,
        cache: Cache,
        machine: Machine,
        reporter: Reporter,
        list_served_files: Callable[[str], set[str]],
    ) -> None:
        self.goal = goal
        self.directory = directory
        self._cache = cache
        self._machine = machine
        self._kind = KINDS[goal.component.kind]
        self._build = make_build(goal)
        files = []
        for index, remote in enumerate(list_remotes(goal, list_served_files)):
            if remote.artifact in artifacts:
                consumer = self._make_consumer(remote.artifact, index)
                shortcut = self._make_reuse_shortcut(remote.artifact, index)
                files.append(WantedFile(remote, consumer, shortcut))
        self.batch = Batch(files, cache, reporter)

    def finish(self, include_and_lib: tuple[str, str] | None) -> ToInstall:
        """Check and assemble the tree, and return the goal with that tree and its files' checksums.

        `include_and_lib` are the directories of the toolkit that a library is installed into.
        """
        files = self.batch.get_results()
        package = self._pin_package(files)
        paths_by_var = {file.artifact.var: file.path for file in files if file.artifact.var}
        prepared = replace(self.goal.prepared, program_files=paths_by_var)
        if all(file.artifact.var for file in files):  # There is no archive, and so no tree.
            return replace(self.goal, package=package, prepared=prepared)

        archives = [Archive(file.artifact.name, file.result.entries, file.artifact.strip) for file in files]
        build = make_build(self.goal, include_and_lib)
        layout = make_layout(self._kind, build, archives)
        self._check_layout(layout, archives, build)
        chosen_parts = self._kind.choose_parts(self.goal.component.parts)
        content_findings = self._kind.check_contents(archives, layout.tree, build, chosen_parts)
        findings = (*self.goal.findings, *attribute_to(self.goal.name, content_findings))
        staged_dir = ""
        tree = layout.tree
        if self.directory:
            staged_dir = f"{self.directory}/tree"
            _assemble_tree(staged_dir, layout, [file.result for file in files])
            tree = date_staged_files(staged_dir, tree)
            self._write_listings(files)
        prepared = replace(prepared, tree=tree, staged_dir=staged_dir)
        return replace(self.goal, package=package, prepared=prepared, findings=findings)

    def _pin_package(self, files: "list[ObtainedFile[Unpacked]]") -> Package:
        """Return the goal's package, with the checksum and size of each file that was obtained."""
        pinned_artifacts = {}
        for job, file in zip(self.batch.jobs, files, strict=True):
            if reuse := self.goal.reuse_for(job.artifact):  # The archive may not have been read.
                pinned_artifacts[job.artifact] = replace(file.artifact, size=reuse.size)
            else:
                pinned_artifacts[job.artifact] = file.artifact
        package = self.goal.package
        artifacts = tuple(pinned_artifacts.get(artifact, artifact) for artifact in package.artifacts)
        return replace(package, artifacts=artifacts)

    def _check_layout(self, layout: Layout, archives: list[Archive], build: Build) -> None:
        """Raise if an essential file is missing, a path is too long, or `strip` has emptied an archive.

        `strip` is the number of leading directories that the plan drops from an archive's paths.
        """
        for pattern, name in self._kind.list_required_files(build).items():
            if not fnmatch.filter(layout.tree, pattern):
                raise make_wrong_product_error(self.goal, f"has no {name}")
        longest_key = max(layout.tree, key=len, default="")
        if finding := check_path_length(f"{self.goal.component.target}/{longest_key}", staged=True):
            raise RefusedError([finding])
        for key in layout.tree:
            file_name = os.path.basename(key)
            if len(file_name.encode()) > MAX_NAME_BYTES:
                message = (
                    f"a name in its archives is longer than {MAX_NAME_BYTES} bytes: {file_name[:60]!r}..."
                )
                raise ArchiveError(
                    message, "This system does not allow that. Pack it again with a shorter name."
                )
        used_indexes = {member.archive_index for member in layout.members.values()}
        for index, archive in enumerate(archives):
            if archive.strip and index not in used_indexes:
                message = f"`strip: {archive.strip}` leaves nothing of {archive.name}"
                raise ArchiveError(message, "Lower `strip`, or remove it.")

    def _write_listings(self, files: "list[ObtainedFile[Unpacked]]") -> None:
        """Record what each unpacked archive holds, so that a later install can reuse its files."""
        for file in files:
            unpacked = file.result
            if unpacked.all_names:  # There are none for a reused archive, which has a listing already.
                # Without the times of this unpacking, an archive's listing is always the same.
                undated = {name: replace(entry, mtime=0) for name, entry in unpacked.entries.items()}
                entries = {name: undated.get(name) for name in unpacked.all_names}
                listing = ArchiveListing(file.artifact.size or 0, entries)
                write_listing(self._machine.home.state, self._kind.name, file.artifact, listing)

    def _make_consumer(self, artifact: Artifact, index: int) -> "Consumer[Unpacked]":
        """Return the function that unpacks the artifact's bytes into blobs."""
        from gpusetup.archives.unpack.members import ArchiveInfo  # noqa: PLC0415
        from gpusetup.archives.unpack.writer import Selection, Unpacked, unpack  # noqa: PLC0415

        selection = Selection(
            is_wanted=lambda path: self._kind.should_extract(path, self._build),
            is_nested_archive=self._kind.is_nested_archive,
            keeps_private=self._kind.keeps_private_modes,
        )
        plain_file_mode = 0o600 if self._is_private_local_file(artifact) else 0o644
        attempt_numbers = count()  # The consumer may be called again, and each call needs a new directory.

        def consume(content: Content) -> Unpacked | None:
            if artifact.var:
                return Unpacked(entries={}, blobs={})
            scratch_dir = None
            if self.directory:
                scratch_dir = f"{self.directory}/{index}.{next(attempt_numbers)}"
                disk.make_dir(scratch_dir, 0o700)
            archive = ArchiveInfo(
                artifact.name,
                content.verified_path,
                scratch_dir,
                plain_file_mode=plain_file_mode,
                read_from=content.read_from,
            )
            unpacked = None
            try:
                unpacked = unpack(content.chunks, archive, selection)
            finally:
                if scratch_dir and unpacked is None:
                    disk.remove_tree(scratch_dir)
            return unpacked

        return consume

    def _make_reuse_shortcut(self, artifact: Artifact, index: int) -> "Shortcut[Unpacked] | None":
        """Return a function that makes the artifact's blobs from installed files, if installs have them."""
        from gpusetup.archives.unpack.writer import Unpacked  # noqa: PLC0415

        reuse = self.goal.reuse_for(artifact)
        if not reuse:
            return None
        if len(reuse.entries) == 1 and self._is_private_local_file(artifact):
            # It may be a plain file, which is installed with its own mode. Listings do not record that mode.
            return None

        def reuse_installed_files(progress: Progress) -> Unpacked | None:
            if not self.directory:
                return Unpacked(reuse.entries, blobs={})
            scratch_dir = f"{self.directory}/{index}.reused"
            disk.make_dir(scratch_dir, 0o700)
            entries = dict(reuse.entries)
            blobs = {}
            bytes_done = 0
            total_bytes = reuse.size_reused_by("copy", "link", "stays") or 1  # It is a divisor, so never 0.
            for number, (path, reusable) in enumerate(reuse.files.items()):
                blobs[path] = f"{scratch_dir}/{number}"
                if not link_or_copy(reusable, entries[path], blobs[path], self._machine):
                    disk.remove_tree(scratch_dir)
                    return None
                status = os.lstat(blobs[path])
                entries[path] = replace(entries[path], mtime=status.st_mtime_ns)
                bytes_done += status.st_size
                # Progress is shown as a share of the archive's size.
                progress(reuse.size * bytes_done // total_bytes, reuse.size)
            return Unpacked(entries, blobs)

        return reuse_installed_files

    def _is_private_local_file(self, artifact: Artifact) -> bool:
        """Return whether the artifact is a local file that must stay hidden from other users.

        If the file itself is missing, the mode of its copy in the --from directory decides.
        """
        if not artifact.is_local or not self._kind.keeps_private_modes:
            return False
        path = find_on_disk(self._cache, artifact)
        return path is not None and is_private_file(path)


def _assemble_tree(root: str, layout: Layout, unpacked_archives: "list[Unpacked]") -> None:
    """Create the layout's tree at `root`, moving each blob to its real name."""
    disk.make_dir(root)
    for key, entry in sorted(layout.tree.items()):  # Sorting puts each directory before its contents.
        path = f"{root}/{key}"
        if entry.type == "directory":
            disk.make_dir(path)
        elif entry.type == "link":
            workfiles.make_link(path, entry.to)
        elif key in layout.generated_files:
            workfiles.write_file(path, [layout.generated_files[key]], entry.mode)
        else:
            member = layout.members[key]
            workfiles.rename(unpacked_archives[member.archive_index].blobs[member.path], path)
