"""From a version to pinned downloads. Each source is imported only when it is asked."""

from gpusetup.download.remote import Request
from gpusetup.errors import RefusedError
from gpusetup.model.operation import Goal
from gpusetup.model.package import OWN_DOWNLOADS, Artifact, Release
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


def resolve(query: Query, access: Access) -> Release:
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


def request_for(artifact: Artifact, mirror: str) -> Request:
    """Where to get what a source resolved."""
    from gpusetup.sources import conda_index, nvidia

    is_conda = artifact.origin.startswith(conda_index.SCHEME)
    return (conda_index.request_for if is_conda else nvidia.request_for)(artifact, mirror)


def _require(query: Query) -> None:
    if not has(query.source, query.kind):
        others = " or ".join(source for source in SOURCES if has(source, query.kind))
        fix = f"Give the component `source: {others}`, or name the file under `downloads`."
        raise RefusedError(f"the source {query.source} has no {query.kind}", fix)


def remotes(goal: Goal) -> list[Request]:
    release = goal.receipt.release
    if release.source != OWN_DOWNLOADS:
        return [request_for(artifact, goal.mirror) for artifact in release.artifacts]
    pairs = zip(release.artifacts, goal.component.downloads, strict=True)
    return [Request(artifact, download.urls) for artifact, download in pairs]
