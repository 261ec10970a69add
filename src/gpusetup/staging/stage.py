"""Download and unpack a component in one pass, and put its tree together out of sight."""

import os
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpusetup import versions, words
from gpusetup.download.cache import Cache
from gpusetup.download.obtain import obtain_all
from gpusetup.errors import ArchiveError
from gpusetup.kinds import KINDS, build_of
from gpusetup.kinds.kind import Archive, Build, NotTheProduct
from gpusetup.model.operation import Goal
from gpusetup.model.package import Artifact
from gpusetup.model.tree import Tree
from gpusetup.paths import key_for
from gpusetup.reporter import Reporter
from gpusetup.sources import remotes
from gpusetup.staging.layout import Layout, follow, lay_out
from gpusetup.system import disk
from gpusetup.unpack.formats import Origin
from gpusetup.unpack.writer import Selection, Unpacked, unpack


class Staged(Struct, frozen=True):
    tree: Tree
    artifacts: tuple[Artifact, ...]  # now all with checksums


def stage(goal: Goal, cache: Cache, reporter: Reporter, root: str | None) -> Staged:
    """Build the goal's tree at `root`. With no root, only describe it and write nothing."""
    kind, build = KINDS[goal.receipt.kind], replace(build_of(goal.receipt), cuda=goal.cuda)
    selection = Selection(lambda path: kind.may_want(path, build), kind.is_nested_archive)

    def consume(artifact: Artifact, chunks: Iterator[bytes], whole: str | None) -> Unpacked | None:
        if artifact.var:
            return Unpacked({}, {})
        if scratch := root and f"{root}-{os.urandom(6).hex()}":
            disk.make_folder(scratch, 0o700)
        unpacked = None
        try:
            return (unpacked := unpack(chunks, Origin(artifact.name, whole, scratch), selection))
        finally:
            if scratch and unpacked is None:
                disk.remove_tree(scratch)

    obtained = obtain_all(remotes(goal), consume, cache, reporter)
    archives = [Archive(one.artifact.name, one.result.entries, one.artifact.strip) for one in obtained]
    layout = lay_out(kind, build, archives)
    _check_expected(goal, layout)
    if root:
        _assemble(root, layout, [one.result for one in obtained])
        _check_product(goal, root, build)
    return Staged(layout.tree, tuple(one.artifact for one in obtained))


def _assemble(root: str, layout: Layout, unpacked: list[Unpacked]) -> None:
    for key, entry in sorted(layout.tree.items()):
        if entry.type == "folder":
            disk.make_folder(f"{root}/{key}")
        elif entry.type == "link":
            disk.make_link(f"{root}/{key}", entry.to)
        elif key in layout.texts:
            disk.write_file(f"{root}/{key}", [layout.texts[key]], entry.mode)
        else:
            index, path = layout.origins[key]
            disk.arrange(unpacked[index].blobs[path], f"{root}/{key}")


def _check_expected(goal: Goal, layout: Layout) -> None:
    receipt = goal.receipt
    if receipt.kind == "custom":
        given = {index for index, _ in layout.origins.values()}
        for index, artifact in enumerate(receipt.package.artifacts):
            if artifact.strip and index not in given:
                message = f"`strip: {artifact.strip}` leaves nothing of {artifact.name}"
                raise ArchiveError(message, "Lower `strip`, or remove it.")


def check_links(goal: Goal, tree: Tree) -> None:
    """Refuse a link to something that will not be there. A step or a host toolkit may still supply it."""
    receipt = goal.receipt
    for path, claim in receipt.links.items() if not goal.component.steps and not receipt.guest else ():
        inside = key_for(receipt.target, claim.to)
        real = follow(inside, tree) or inside
        there = real == "." or real in tree
        if not there and path in receipt.plans[goal.plan.name].paths and not os.path.lexists(claim.to):
            top = sorted({key.partition("/")[0] for key in tree if key[0] not in "./"})
            fix = f"Correct `links`. The target will hold: {words.some(top, 12) or 'nothing'}."
            raise ArchiveError(
                f"the link {path} would lead to {inside}, which {receipt.name} does not have", fix
            )


def _check_product(goal: Goal, root: str, build: Build) -> None:
    receipt, kind = goal.receipt, KINDS[goal.receipt.kind]
    if not kind.identify:
        return
    files = words.some([artifact.name for artifact in receipt.package.artifacts], 2)
    try:
        found = kind.identify(root, build)
    except NotTheProduct as error:
        fix = f"Nothing was installed. Check that it is {kind.title} for {build.platform}."
        raise ArchiveError(f"{files} cannot be used as {kind.title}: it {error}", fix) from None
    if not versions.agree(found, receipt.version):
        fix = f"Nothing was installed. Write `version: {found}`, or give the file of {receipt.version}."
        raise ArchiveError(f"{files} holds {kind.title} {found}, but the plan says {receipt.version}", fix)
