"""Bring one install to its goal, in one transaction."""

from msgspec.structs import replace

from gpusetup.download.artifact import Artifact
from gpusetup.download.cache import Cache
from gpusetup.engine.changes import Revision
from gpusetup.engine.commit import make_root, schedule
from gpusetup.engine.goals import Goal
from gpusetup.engine.options import Options
from gpusetup.engine.preview import preview, with_tree
from gpusetup.engine.revise import revise
from gpusetup.engine.run import Run
from gpusetup.engine.staging import check_links, stage
from gpusetup.engine.transaction import transaction
from gpusetup.errors import Finding, RefusedError, errors_in
from gpusetup.reporter import Reporter


def install(goal: Goal, run: Run, options: Options, cache: Cache) -> Revision:
    # Again, since the first preview only assumed what earlier components would do.
    foreseen = preview(goal, run.survey, options, cache, run.reporter)
    revision = foreseen.revision
    with transaction(run.home.state, run.reporter) as work:
        root = make_root(work, goal.receipt.target)
        if foreseen.unpacks:
            staged = stage(goal, cache, run.reporter, root)
            _warn_of_first_use(goal, revision, staged.artifacts, run.reporter)
            wanted = replace(goal.receipt, release=replace(goal.receipt.release, artifacts=staged.artifacts))
            fetched = {artifact.origin for artifact in revision.downloads}
            revision = replace(
                revise(with_tree(wanted, staged.tree), run.survey.copy(), force=options.force),
                downloads=tuple(artifact for artifact in staged.artifacts if artifact.origin in fetched),
            )
        if conflicts := errors_in(revision.findings):
            prefix = f"{goal.receipt.name}: "
            raise RefusedError(
                [Finding("error", one.message.removeprefix(prefix), one.fix) for one in conflicts]
            )
        check_links(goal, revision.install.files)
        schedule(revision, work, run.home.state, root, goal.texts)
    return revision


def _warn_of_first_use(
    goal: Goal, revision: Revision, artifacts: tuple[Artifact, ...], reporter: Reporter
) -> None:
    known = {artifact.sha256 for artifact in revision.old.release.artifacts} if revision.old else set()
    known |= {download.sha256 for download in goal.component.downloads}
    for before, artifact in zip(goal.receipt.release.artifacts, artifacts, strict=True):
        if (
            not before.sha256 or (before.is_local and goal.component.downloads)
        ) and artifact.sha256 not in known:
            fix = f"To pin it, add to its download: sha256: {artifact.sha256}"
            reporter.warn(f"{artifact.name} has no checksum in the plan, and is trusted on first use", fix)
