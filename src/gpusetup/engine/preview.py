"""What applying a goal would do, as far as can be known without downloading."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.download.cache import Cache, locate
from gpusetup.engine.options import Options
from gpusetup.errors import DownloadError, Finding, about
from gpusetup.model.operation import Goal, Operation
from gpusetup.model.package import Artifact, Package
from gpusetup.model.receipt import Receipt
from gpusetup.model.tree import Tree
from gpusetup.paths import key_for
from gpusetup.reconcile.files import unrecorded
from gpusetup.reconcile.revise import assume, revise
from gpusetup.reporter import Reporter
from gpusetup.sources import remotes
from gpusetup.state.machine import Machine

if TYPE_CHECKING:
    from gpusetup.backends.runfile_driver.status import DriverWork


class Preview(Struct, frozen=True):
    goal: Goal
    operation: Operation
    tree: Tree  # the archives' files, as far as they are known
    unpacks: bool  # whether its archives must be read
    fetches: bool = False  # whether a program is sure to want its downloads
    driver: "DriverWork | None" = None

    @property
    def has_work(self) -> bool:
        return (
            self.operation.changed or bool(self.operation.changes) or bool(unrecorded(self.operation.install))
        )


def preview(goal: Goal, machine: Machine, options: Options, cache: Cache, reporter: Reporter) -> Preview:
    """Leaves `survey` as if the revision had been made."""
    old = machine.state.receipts.get(goal.receipt.id)
    missing = [artifact for artifact in goal.receipt.package.artifacts if not locate(cache, artifact)]
    goal = replace(goal, receipt=_with_records(goal, old))
    foreseen = _preview_files(
        goal, machine, options, replace(cache, offline=True) if not missing else None, reporter
    )
    assume(foreseen.operation, machine)
    if goal.component.steps or goal.receipt.kind == "driver":
        foreseen = _preview_programs(foreseen, machine, options)

    needed = [artifact for artifact in missing if foreseen.unpacks or (foreseen.fetches and artifact.var)]
    findings = (*goal.findings, *_unavailable(goal, needed, cache), *foreseen.operation.findings)
    downloads = tuple(artifact for artifact in needed if not artifact.is_local)
    return replace(foreseen, operation=replace(foreseen.operation, findings=findings, downloads=downloads))


def revise_goal(goal: Goal, tree: Tree, machine: Machine, *, force: bool, certain: bool = True) -> Operation:
    """The plan's files and links lie over the archives' files, and what steps made lies over both."""
    wanted, old = goal.receipt, machine.state.receipts.get(goal.receipt.id)
    linked = {key_for(wanted.target, path) for path in wanted.links}
    files = {key: entry for key, entry in tree.items() if key not in linked} | wanted.files
    for key, entry in old.files.items() if old and old.steps else ():
        if entry.origin == "step" and (
            key not in files or (entry.patched and entry.patched == files[key].sha256)
        ):
            files[key] = entry
    return revise(
        replace(wanted, files=files), machine, force=force, certain=certain, leave=goal.others_files
    )


def _with_records(goal: Goal, old: Receipt | None) -> Receipt:
    """What programs have done so far stays on the receipt."""
    receipt = goal.receipt
    if old and old.steps:
        from gpusetup.backends.steps.pending import carried_over

        receipt = replace(receipt, steps=carried_over(old, goal))
    record = old.driver if old else receipt.driver
    return replace(receipt, driver=replace(record, kernel_modules=goal.component.driver.kernel_modules))


def _preview_files(
    goal: Goal, machine: Machine, options: Options, at_hand: Cache | None, reporter: Reporter
) -> Preview:
    wanted = goal.receipt
    old = machine.state.receipts.get(wanted.id)
    has_archives = any(not artifact.var for artifact in wanted.package.artifacts)
    unpacks = has_archives and not _same_tree(old, wanted)
    certain = not unpacks
    tree = (
        {key: entry for key, entry in old.files.items() if entry.origin == "archive"}
        if old and has_archives
        else {}
    )

    # A guest's paths depend on its toolkit, so they are unknown until that is really there.
    placeable = not wanted.guest or os.path.isdir(wanted.target)
    worthwhile = options.dry_run and (options.list_files or machine.is_folder(wanted.target))
    if unpacks and placeable and worthwhile and at_hand:
        from gpusetup.staging.stage import stage

        with suppress(DownloadError):
            tree, certain = stage(goal, at_hand, reporter, None).tree, True

    operation = revise_goal(goal, tree, machine, force=options.force, certain=certain)
    written = (change.edit.wanted for change in operation.changes if change.edit)
    restores = any(entry and entry.type == "file" and entry.origin == "archive" for entry in written)
    return Preview(goal, operation, tree, unpacks or restores)


def _preview_programs(foreseen: Preview, machine: Machine, options: Options) -> Preview:
    from gpusetup.backends.steps.pending import foresee_steps

    goal, operation = foreseen.goal, foreseen.operation
    receipt = operation.install
    changes, findings = foresee_steps(goal, receipt, machine, files_known=not foreseen.unpacks)
    unpinned = not all(artifact.sha256 for artifact in receipt.package.artifacts)
    fetches, work = any(unpinned or change.action == "run" for change in changes), None
    if receipt.kind == "driver":
        from gpusetup.backends.runfile_driver.status import foresee_driver

        work = foresee_driver(receipt, goal.component.driver, skip_checks=options.skip_checks)
        changes = work.changes(receipt) + ([] if work.waits_for_reboot else changes)
        findings, fetches = [*work.findings, *findings], work.installs
        operation = replace(operation, reboot_required=work.reboot_required, unfinished=work.waits_for_reboot)
        if not (operation.old or changes or goal.receipt.files or receipt.env):
            # The right driver is there already, and nothing of it is ours to record.
            operation = Operation(receipt, receipt, reboot_required=work.reboot_required)
    operation = replace(
        operation, changes=(*operation.changes, *changes), findings=(*operation.findings, *findings)
    )
    return replace(foreseen, operation=operation, fetches=fetches, driver=work)


def _same_tree(old: Receipt | None, wanted: Receipt) -> bool:
    """Whether the receipt already tells what the archives hold."""

    def recipe(package: Package) -> object:
        return (
            package.version,
            package.parts,
            [(one.sha256, one.strip) for one in package.artifacts if not one.var],
        )

    if not old or recipe(old.package) != recipe(wanted.package):
        return False
    # A file or link that the plan no longer has may have covered one from an archive.
    written = (key for key, entry in old.files.items() if entry.origin == "plan" and entry.type == "file")
    dropped = [key for key in written if key not in wanted.files]
    dropped += [key_for(old.target, path) for path in old.links.keys() - wanted.links.keys()]
    return all(key.startswith("/") for key in dropped)


def _unavailable(goal: Goal, needed: list[Artifact], cache: Cache) -> list[Finding]:
    if not needed:
        return []
    from gpusetup.download.obtain import unavailable

    stuck = (one for one in remotes(goal) if one.artifact in needed and (cache.offline or not one.urls))
    return [finding for remote in stuck for finding in about(goal.receipt.name, unavailable(remote).findings)]
