"""What is asked of a source, and what it answers."""

from collections.abc import Iterable

from msgspec import Struct

from gpusetup import versions
from gpusetup.download.artifact import Artifact
from gpusetup.download.cache import Cache
from gpusetup.errors import RefusedError

OWN_DOWNLOADS = "downloads"  # stands for the source when a plan names its own files


class Query(Struct, frozen=True):
    kind: str
    version: str
    source: str
    platform: str
    parts: tuple[str, ...] = ()
    default_parts: bool = True  # then a part that the source lacks is left out rather than refused
    cuda: str = ""  # what a library's build must suit


class Release(Struct, frozen=True, omit_defaults=True):
    """Receipts and lock files store these, so their fields never change."""

    version: str
    source: str
    platform: str
    artifacts: tuple[Artifact, ...] = ()
    parts: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()  # default parts that the source does not have
    cuda: str = ""  # what a library was built for
    licence: str = ""


class Access(Struct, frozen=True):
    cache: Cache
    mirror: str = ""


def unknown_version(query: Query, known: Iterable[str]) -> RefusedError:
    near = versions.nearest(query.version, known)
    fix = f"The nearest are {', '.join(near)}. " if near else ""
    return RefusedError(
        f"the source {query.source} has no {query.kind} {query.version} for {query.platform}",
        f"{fix}Another source may have it, or name the file under `downloads`.",
    )
