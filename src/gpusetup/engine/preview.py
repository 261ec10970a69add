"""What applying a goal would do, as far as can be known without downloading."""

import os
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.download.artifact import Artifact
from gpusetup.download.cache import Cache, locate
from gpusetup.engine.changes import Revision
from gpusetup.engine.goals import Goal
from gpusetup.engine.options import Options
from gpusetup.engine.receipts import Receipt
from gpusetup.engine.revise import revise
from gpusetup.engine.survey import Survey
from gpusetup.errors import DownloadError, Finding, about
from gpusetup.reporter import Reporter
from gpusetup.sources.release import Release
from gpusetup.tree import Tree, key_for


class Preview(Struct, frozen=True):
    goal: Goal
    revision: Revision
    unpacks: bool  # whether its archives must be read


def preview(goal: Goal, survey: Survey, options: Options, cache: Cache, reporter: Reporter) -> Preview:
    wanted = goal.receipt
    old = survey.state.receipts.get(wanted.id)
    certain = _same_tree(old, wanted) or not any(not artifact.var for artifact in wanted.release.artifacts)
    tree = _archive_files(old) if old and wanted.release.artifacts else {}
    unpacks = not certain
    missing = [artifact for artifact in wanted.release.artifacts if not locate(cache, artifact)]

    # A guest's paths depend on its toolkit, so they are unknown until that is really there.
    placeable = not wanted.guest or os.path.isdir(wanted.target)
    worthwhile = options.dry_run and (options.list_files or survey.is_folder(wanted.target))
    if unpacks and placeable and worthwhile and not missing:
        from gpusetup.engine.staging import stage

        with suppress(DownloadError):
            tree, certain = stage(goal, replace(cache, offline=True), reporter, None).tree, True

    revision = revise(with_tree(wanted, tree), survey, force=options.force, certain=certain)
    unpacks = unpacks or _writes_archive_files(revision)
    needed = missing if unpacks else []
    findings = (*goal.findings, *_unavailable(goal, needed, cache), *revision.findings)
    downloads = tuple(artifact for artifact in needed if not artifact.is_local)
    return Preview(goal, replace(revision, findings=findings, downloads=downloads), unpacks)


def with_tree(wanted: Receipt, tree: Tree) -> Receipt:
    """The plan's own files and links lie over what the archives give."""
    linked = {key_for(wanted.target, path) for path in wanted.links}
    return replace(wanted, files={key: tree[key] for key in tree.keys() - linked} | wanted.files)


def _archive_files(receipt: Receipt) -> Tree:
    return {key: entry for key, entry in receipt.files.items() if entry.origin == "archive"}


def _same_tree(old: Receipt | None, wanted: Receipt) -> bool:
    """Whether the receipt already tells what the archives hold."""

    def recipe(release: Release) -> object:
        return release.version, release.parts, [(a.sha256, a.strip, a.var) for a in release.artifacts]

    if not old or recipe(old.release) != recipe(wanted.release):
        return False
    # A file or link that the plan no longer has may have covered one from an archive.
    written = (key for key, entry in old.files.items() if entry.origin == "plan" and entry.type == "file")
    dropped = [key for key in written if key not in wanted.files]
    dropped += [key_for(old.target, path) for path in old.links.keys() - wanted.links.keys()]
    return all(key.startswith("/") for key in dropped)


def _writes_archive_files(revision: Revision) -> bool:
    wanted = (change.edit.wanted for change in revision.changes if change.edit)
    return any(entry and entry.type == "file" and entry.origin == "archive" for entry in wanted)


def _unavailable(goal: Goal, needed: list[Artifact], cache: Cache) -> list[Finding]:
    if not needed:
        return []
    from gpusetup.download.obtain import unavailable

    stuck = (one for one in goal.requests() if one.artifact in needed and (cache.offline or not one.urls))
    return [finding for request in stuck for finding in about(goal.receipt.name, unavailable(request))]
