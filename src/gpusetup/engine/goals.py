"""A component once its version, target and files are settled."""

import os

from msgspec.structs import replace

from gpusetup.kinds import KINDS
from gpusetup.model.operation import Goal
from gpusetup.model.package import Package
from gpusetup.model.plan import Component, Plan
from gpusetup.model.receipt import Claim, InstallId, Receipt, Share
from gpusetup.model.tree import text_file
from gpusetup.paths import key_for
from gpusetup.secrets import concealed
from gpusetup.system.files import real_parent


def make_goal(
    plan: Plan, bound: Component, package: Package, old: Receipt | None, needs: tuple[InstallId, ...]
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
        name=bound.name,
        kind=bound.kind,
        target=target,
        package=_with_sizes(package, old.package) if old else package,
        into=bound.into,
        plans={plan.name: Share((*links, *files), tuple(env))},
        needs=needs,
        env=env,
        links=links,
        files={key_for(target, path): entry for path, entry in files.items()},
    )
    return Goal(bound, _sharing(receipt, old, plan.name) if old else receipt, plan, texts)


def _with_sizes(package: Package, installed: Package) -> Package:
    """A lock or the catalog may not know a size that the install has learnt. That is no difference."""
    sizes = {artifact.sha256: artifact.size for artifact in installed.artifacts}
    return replace(
        package,
        artifacts=tuple(replace(one, size=one.size or sizes.get(one.sha256)) for one in package.artifacts),
    )


def _sharing(mine: Receipt, old: Receipt, plan: str) -> Receipt:
    """Keep what other plans ask of the same install, and the links that were adopted with it."""
    dropped = old.asked_only_by(plan)
    links = {path: claim for path, claim in old.links.items() if path not in dropped.paths} | mine.links
    if old.plans.keys() <= {plan}:
        return replace(mine, links=links)
    theirs = {key_for(old.target, path) for path in old.asked_by_others(plan).paths}
    return replace(
        mine,
        name=old.name,
        into=mine.into and (old.into or mine.into),
        plans=old.plans | mine.plans,
        needs=tuple(dict.fromkeys((*old.needs, *mine.needs))),
        env={name: value for name, value in old.env.items() if name not in dropped.variables} | mine.env,
        links=links,
        files={key: old.files[key] for key in theirs & old.files.keys()} | mine.files,
    )
