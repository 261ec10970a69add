"""conda-forge's index, asked by the channel's name and kept in gpusetup's cache."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from gpusetup.download.remote import Remote
from gpusetup.errors import DownloadError
from gpusetup.model.package import Artifact
from gpusetup.secrets import without_secrets
from gpusetup.sources.base import Access

CHANNEL = "conda-forge"
SCHEME = f"{CHANNEL}:"  # begins an origin; the channel's address is looked up when it is needed
_INDEX_TIME_LIMIT = 300


class Listing(Struct, frozen=True):
    name: str
    version: str
    build: str
    build_number: int
    depends: tuple[str, ...]
    licence: str
    artifact: Artifact


def subdir(platform: str) -> str:
    return {"linux-x86_64": "linux-64", "linux-sbsa": "linux-aarch64"}.get(platform, platform)


def channel_address(mirror: str) -> str:
    if mirror:
        return f"{mirror}/{CHANNEL}/"
    from rattler import Channel

    return Channel(CHANNEL).base_url


def remote_for(artifact: Artifact, mirror: str) -> Remote:
    url = channel_address(mirror) + artifact.origin.removeprefix(SCHEME)
    return Remote(artifact, (url,), "Other ways: --mirror URL, or `gpusetup fetch` elsewhere.")


def listings(names: Iterable[str], platform: str, access: Access) -> list[Listing]:
    """Every final release of these packages that has a checksum."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from rattler.exceptions import GatewayError

    query = asyncio.wait_for(_query(sorted(names), platform, access), _INDEX_TIME_LIMIT)
    # On a thread of its own, since a caller such as a notebook may already run an event loop.
    pool = ThreadPoolExecutor(1)
    try:
        records = pool.submit(asyncio.run, query).result()
    except (GatewayError, asyncio.TimeoutError) as error:
        if access.cache.offline:
            message = f"the index of {CHANNEL} is not in the cache, and --offline forbids downloading it"
            raise DownloadError(message, "Run once without --offline.") from None
        reason = without_secrets(" ".join(str(error).split())) or "it timed out"
        fix = "Check the network and https_proxy, or use --mirror URL or --offline."
        raise DownloadError(f"cannot read the index of {CHANNEL}: {reason}", fix) from None
    finally:
        pool.shutdown(wait=False)
    return [
        _listing(record)
        for record in records
        if record.sha256 and re.fullmatch("[0-9.]+", str(record.version))
    ]


async def _query(names: list[str], platform: str, access: Access) -> list[Any]:
    from pathlib import Path

    from rattler import Client, Gateway, SourceConfig

    from gpusetup.download.transfer import patience

    gateway = Gateway(
        cache_dir=Path(access.cache.folder, "index"),
        default_config=SourceConfig(
            cache_action="force-cache-only" if access.cache.offline else "cache-or-fetch"
        ),
        client=Client(timeout=round(patience() * 10) or 1),
    )
    subdirs: list[Any] = [subdir(platform), "noarch"]
    found = await gateway.query([channel_address(access.mirror)], subdirs, names, recursive=False)
    return [record for records in found for record in records]


def _listing(record: Any) -> Listing:
    name = record.file_name.rpartition("/")[2]
    return Listing(
        name=record.name.normalized,
        version=str(record.version),
        build=record.build,
        build_number=record.build_number,
        depends=tuple(record.depends),
        licence=(record.license or "").removeprefix("LicenseRef-").replace("-", " "),
        artifact=Artifact(name, f"{SCHEME}{record.subdir}/{name}", record.sha256.hex(), record.size),
    )
