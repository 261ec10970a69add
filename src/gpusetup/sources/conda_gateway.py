"""Read a conda channel's index with rattler, which is slow to import."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rattler import Client, Gateway, SourceConfig
from rattler.exceptions import GatewayError

from gpusetup.download.cache import Cache
from gpusetup.download.transfer import patience
from gpusetup.errors import DownloadError
from gpusetup.secrets import without_secrets

_TIME_LIMIT = 300


def read_records(channel: str, address: str, subdirs: list[Any], names: list[str], cache: Cache) -> list[Any]:
    query = asyncio.wait_for(_query(address, subdirs, names, cache), _TIME_LIMIT)
    # On a thread of its own, since a caller such as a notebook may already run an event loop.
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(asyncio.run, query).result()
    except (GatewayError, asyncio.TimeoutError) as error:
        if cache.offline:
            message = f"the index of {channel} is not in the cache, and --offline forbids downloading it"
            raise DownloadError(message, "Run once without --offline.") from None
        reason = without_secrets(" ".join(str(error).split())) or "it timed out"
        fix = "Check the network and https_proxy, or use --mirror URL or --offline."
        raise DownloadError(f"cannot read the index of {channel}: {reason}", fix) from None
    finally:
        pool.shutdown(wait=False)


async def _query(address: str, subdirs: list[Any], names: list[str], cache: Cache) -> list[Any]:
    gateway = Gateway(
        cache_dir=Path(cache.folder, "index"),
        default_config=SourceConfig(cache_action="force-cache-only" if cache.offline else "cache-or-fetch"),
        client=Client(timeout=round(patience() * 10) or 1),
    )
    found = await gateway.query([address], subdirs, names, recursive=False)
    return [record for records in found for record in records]
