"""A component once its version, target and files are settled."""

import os

from msgspec import Struct
from msgspec.structs import replace

from gpusetup import sources
from gpusetup.download.artifact import Request
from gpusetup.engine.receipts import FORMAT, Claim, InstallId, Receipt
from gpusetup.errors import Finding
from gpusetup.kinds import KINDS
from gpusetup.plan.model import Component, Plan
from gpusetup.secrets import concealed
from gpusetup.sources.release import OWN_DOWNLOADS, Release
from gpusetup.tree import absolute, key_for, real_parent, text_file


class Goal(Struct, frozen=True):
    component: Component  # bound to its target and version
    receipt: Receipt  # as it should be, but for the archives' files
    plan: Plan
    texts: dict[str, bytes]  # the plan's files, by real path
    cuda: str = ""  # the toolkit version that a library must suit
    mirror: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def others_files(self) -> set[str]:
        """Those that another plan wrote. Their text is not known here, so they are left as they are."""
        return {key for key in self.receipt.files if absolute(self.receipt.target, key) not in self.texts}

    def requests(self) -> list[Request]:
        release = self.receipt.release
        if release.source != OWN_DOWNLOADS:
            return [sources.request_for(artifact, self.mirror) for artifact in release.artifacts]
        pairs = zip(release.artifacts, self.component.downloads, strict=True)
        return [Request(artifact, download.urls) for artifact, download in pairs]


def make_goal(
    plan: Plan, bound: Component, release: Release, old: Receipt | None, needs: tuple[InstallId, ...]
) -> Goal:
    target, stand_ins = bound.target, KINDS[bound.kind].stand_ins
    links = {
        real_parent(path): Claim(os.path.join(target, stand_ins.get(key_for(target, to), to)))
        for path, to in bound.links.items()
    }
    written = {real_parent(path): file for path, file in bound.files.items()}
    texts = {path: os.fsencode(file.text) for path, file in written.items()}
    files = {
        path: replace(text_file(texts[path], file.mode), origin="plan") for path, file in written.items()
    }
    env = {name: concealed(value, plan.secrets) for name, value in bound.env.items()}
    receipt = Receipt(
        format=FORMAT,
        name=bound.name,
        kind=bound.kind,
        target=target,
        release=_with_sizes(release, old.release) if old else release,
        into=bound.into,
        plans={plan.name: (*links, *files, *env)},
        needs=needs,
        env=env,
        links=links,
        files={key_for(target, path): entry for path, entry in files.items()},
    )
    return Goal(bound, _sharing(receipt, old, plan.name) if old else receipt, plan, texts)


def _with_sizes(release: Release, installed: Release) -> Release:
    """A lock or the catalog may not know a size that the install has learnt. That is no difference."""
    sizes = {artifact.sha256: artifact.size for artifact in installed.artifacts}
    return replace(
        release,
        artifacts=tuple(replace(one, size=one.size or sizes.get(one.sha256)) for one in release.artifacts),
    )


def _sharing(mine: Receipt, old: Receipt, plan: str) -> Receipt:
    """Keep what other plans ask of the same install, and the links that were adopted with it."""
    dropped = set(old.plans.get(plan, ())) - old.asked_by_others(plan)
    links = {path: claim for path, claim in old.links.items() if path not in dropped} | mine.links
    if old.plans.keys() <= {plan}:
        return replace(mine, links=links)
    theirs = {key_for(old.target, path) for path in old.asked_by_others(plan) if path.startswith("/")}
    return replace(
        mine,
        name=old.name,
        into=mine.into and (old.into or mine.into),
        plans=old.plans | mine.plans,
        needs=tuple(dict.fromkeys((*old.needs, *mine.needs))),
        env={name: value for name, value in old.env.items() if name not in dropped} | mine.env,
        links=links,
        files={key: old.files[key] for key in theirs & old.files.keys()} | mine.files,
    )
