"""From a version to pinned downloads."""

from gpusetup.download.artifact import Artifact, Request
from gpusetup.errors import RefusedError
from gpusetup.sources import conda_forge, conda_index
from gpusetup.sources.release import Access, Query, Release


def has(source: str, kind: str) -> bool:
    return source == conda_index.CHANNEL and kind in conda_forge.KINDS


def resolve(query: Query, access: Access) -> Release:
    if not has(query.source, query.kind):
        fix = "Choose another `source`, or name the file under `downloads`."
        raise RefusedError(f"the source {query.source} has no {query.kind}", fix)
    return conda_forge.resolve(query, access)


def request_for(artifact: Artifact, mirror: str) -> Request:
    """Where to get what a source resolved."""
    url = conda_index.channel_address(mirror) + artifact.origin.removeprefix(conda_index.SCHEME)
    return Request(artifact, (url,), "Or use --mirror URL.")
