"""From a version to pinned downloads. Each source is imported only when it is asked."""

from gpusetup.download.remote import Remote
from gpusetup.errors import RefusedError
from gpusetup.model.operation import Goal
from gpusetup.model.package import OWN_DOWNLOADS, Artifact, Package
from gpusetup.sources.base import Access, Query

CONDA_FORGE = "conda-forge"
KINDS = {
    "nvidia": ("driver", "cuda", "cudnn", "nccl", "tensorrt", "nsight-compute", "nsight-systems"),
    "runfile": ("driver", "cuda", "nsight-compute", "nsight-systems"),
    CONDA_FORGE: ("cuda", "cudnn", "nccl", "nsight-compute"),
}
SOURCES = tuple(KINDS)


def has(source: str, kind: str) -> bool:
    return kind in KINDS.get(source, ())


def resolve(query: Query, access: Access) -> Package:
    from gpusetup.sources import conda_forge, nvidia

    _require(query)
    return (conda_forge.resolve if query.source == CONDA_FORGE else nvidia.resolve)(query, access)


def available(query: Query, access: Access) -> list[tuple[str, str, str]]:
    """Each version, the CUDA that a build of it is for, and a remark."""
    from gpusetup.sources import conda_forge, nvidia

    _require(query)
    if query.source == CONDA_FORGE:
        return conda_forge.available(query, access)
    return [(offer.release, offer.cuda, offer.remark) for offer in nvidia.available(query)]


def remote_for(artifact: Artifact, mirror: str) -> Remote:
    """Where to get what a source resolved."""
    from gpusetup.sources import conda_index, nvidia

    is_conda = artifact.origin.startswith(conda_index.SCHEME)
    return (conda_index.remote_for if is_conda else nvidia.remote_for)(artifact, mirror)


def _require(query: Query) -> None:
    if not has(query.source, query.kind):
        others = " or ".join(source for source in SOURCES if has(source, query.kind))
        fix = f"Give the component `source: {others}`, or name the file under `downloads`."
        raise RefusedError(f"the source {query.source} has no {query.kind}", fix)


def remotes(goal: Goal) -> list[Remote]:
    release = goal.receipt.release
    if release.source != OWN_DOWNLOADS:
        return [remote_for(artifact, goal.mirror) for artifact in release.artifacts]
    pairs = zip(release.artifacts, goal.component.downloads, strict=True)
    return [Remote(artifact, download.urls) for artifact, download in pairs]
