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
from gpusetup.tree import key_for, real_parent, text_file


class Goal(Struct, frozen=True):
    component: Component  # bound to its target and version
    receipt: Receipt  # as it should be, but for the archives' files
    plan: Plan
    texts: dict[str, bytes]  # the plan's files, by real path
    cuda: str = ""  # the toolkit version that a library must suit
    mirror: str = ""
    findings: tuple[Finding, ...] = ()

    def requests(self) -> list[Request]:
        release = self.receipt.release
        if release.source != OWN_DOWNLOADS:
            return [sources.request_for(artifact, self.mirror) for artifact in release.artifacts]
        pairs = zip(release.artifacts, self.component.downloads, strict=True)
        return [Request(artifact, download.urls) for artifact, download in pairs]


def make_goal(
    plan: Plan, bound: Component, release: Release, old: Receipt | None, needs: tuple[InstallId, ...]
) -> Goal:
    target = bound.target
    # Other plans may claim the same install: it keeps its name, and the links that they asked for.
    shared = old if old and set(old.plans) - {plan.name} else None
    # An adopted link was asked for by no plan, and stays too.
    links = {path: claim for path, claim in old.links.items() if claim.plan != plan.name} if old else {}
    for path, to in bound.links.items():
        to = os.path.join(target, KINDS[bound.kind].stand_ins.get(key_for(target, to), to))
        if (path := real_parent(path)) not in links or links[path].to != to:
            links[path] = Claim(to, plan.name)
    files = {real_parent(path): file for path, file in bound.files.items()}
    texts = {path: os.fsencode(file.text) for path, file in files.items()}
    receipt = Receipt(
        format=FORMAT,
        name=shared.name if shared else bound.name,
        kind=bound.kind,
        target=target,
        release=release,
        into=shared.into if shared and shared.into and bound.into else bound.into,
        plans=tuple(sorted({plan.name, *(old.plans if old else ())})),
        needs=tuple(dict.fromkeys((*shared.needs, *needs))) if shared else needs,
        env=(shared.env if shared else {})
        | {name: concealed(value, plan.secrets) for name, value in bound.env.items()},
        links=links,
        files={
            key_for(target, path): replace(text_file(texts[path], file.mode), origin="plan")
            for path, file in files.items()
        },
    )
    return Goal(bound, receipt, plan, texts)
