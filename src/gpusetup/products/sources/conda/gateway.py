"""Read a conda channel's index with rattler. Import this module late: rattler is slow to import."""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rattler import Gateway, SourceConfig
from rattler.exceptions import GatewayError

from gpusetup.archives.download.cache import Cache
from gpusetup.archives.download.logins import find_authorization
from gpusetup.archives.download.pages import read_page
from gpusetup.archives.download.remote import is_secure
from gpusetup.common.errors import CertificateError, DownloadError, UnreachableError
from gpusetup.common.secrets.references import redact_urls_in
from gpusetup.common.urls import Url, parse_url
from gpusetup.products.sources.base import SourceContext
from gpusetup.products.sources.conda.client import make_client
from gpusetup.system import workfiles
from gpusetup.system.limits import (
    MORE_MEMORY_HINT,
    MORE_THREADS_HINT,
    available_address_space,
    read_open_file_limit,
)
from gpusetup.system.process import set_variables
from gpusetup.system.threads import can_start_threads

_TIMEOUT_SECONDS = 300
_RETRY_DELAYS = (1, 3, 9)  # seconds. rattler does not pass on the Retry-After of a busy server.
# rattler would start two threads for each core, and a login node has many cores and allows few threads.
_THREAD_POOL_SIZES = {"TOKIO_WORKER_THREADS": "2", "RAYON_NUM_THREADS": "2"}
_MIN_THREADS = 10
_MIN_MEMORY_BYTES = 128 << 20
_MIN_OPEN_FILES = 24


def read_records(
    channel: str, url: Url, source_context: SourceContext, *, subdirs: list[Any], names: list[str]
) -> list[Any]:
    """Return rattler's records of the packages with these names, from these directories of a channel."""
    cache = source_context.cache
    _check_resource_limits(channel)
    is_unprotected = not is_secure(url.unredacted) and not url.options.trusts(url.unredacted)
    if is_unprotected and not source_context.mirror and not cache.offline:  # conda allows this too.
        message = f"{url} in conda's settings is plain http, so its checksums could be changed in transit"
        source_context.reporter.warn(message, "Use https, or keep a lock file.")
    query = asyncio.wait_for(_query_index(url, subdirs, names, cache), _TIMEOUT_SECONDS)
    # The query gets its own thread, since a caller such as a notebook may already be running an event loop.
    pool = ThreadPoolExecutor(1)
    pool_sizes = {name: os.environ.get(name, size) for name, size in _THREAD_POOL_SIZES.items()}
    try:
        with source_context.reporter.waiting_for(f"the index of {channel}"), set_variables(pool_sizes):
            return pool.submit(asyncio.run, query).result()
    except (GatewayError, asyncio.TimeoutError) as error:
        if cache.offline:
            message = f"the index of {channel} is not in the cache, and --offline forbids downloading it"
            raise DownloadError(message, "Run once without --offline.") from None
        failure = error
    finally:
        # A `with` block would wait for the query, even after Ctrl-C.
        pool.shutdown(wait=False)
    raise _explain_failure(channel, url, failure)


def _explain_failure(channel: str, url: Url, error: Exception) -> DownloadError:
    """Return the error for a failed query. rattler does not say why it could not connect, so ask again."""
    reason = redact_urls_in(" ".join(str(error).split())) or "it timed out"
    fix = "Check the network, https_proxy and conda's settings, or use --mirror URL or --offline."
    if _has_status(error, "40[13]"):
        fix = "Put the right user and password in the channel's URL, or in ~/.netrc."
    elif any(url.options.client_certificate):
        fix = "A channel's index gets no client certificate. If it needs one, use a lock file or pypi."
    elif url.unredacted.startswith("https:") and isinstance(error, GatewayError):
        try:
            read_page(parse_url(f"{url.unredacted}noarch/", url.options), optional=True)
        except UnreachableError as cause:
            reason = cause.message
            fix = cause.hint if isinstance(cause, CertificateError) else fix
        except DownloadError:
            pass
    return DownloadError(f"cannot read the index of {channel}: {reason}", fix)


def _has_status(error: Exception, pattern: str) -> bool:
    """Return whether rattler's error is for an HTTP status that matches. Only its text shows that."""
    return bool(re.search(rf"\b({pattern}) [A-Z]", str(error)))


def _check_resource_limits(channel: str) -> None:
    """Raise DownloadError if the process's limits are too low for rattler.

    rattler hangs if it cannot start a thread, and aborts the process if it runs out of memory.
    """
    if available_address_space() < _MIN_MEMORY_BYTES:
        resource = "memory"
        fix = MORE_MEMORY_HINT
    elif read_open_file_limit() < _MIN_OPEN_FILES:
        resource = "open files"
        fix = "Raise `ulimit -n`."
    elif not can_start_threads(_MIN_THREADS):
        resource = "threads"
        fix = MORE_THREADS_HINT
    else:
        return
    message = f"reading the index of {channel} needs more {resource} than this process may use"
    raise DownloadError(message, f"{fix} With a lock file, the index is not read.")


async def _query_index(url: Url, subdirs: list[Any], names: list[str], cache: Cache) -> list[Any]:
    _protect_cached_token(cache, url)
    authorization = find_authorization(url)
    client = make_client(url, authorization)

    async def query(*, use_shards: bool) -> list[Any]:
        config = SourceConfig(
            sharded_enabled=use_shards, cache_action="force-cache-only" if cache.offline else "cache-or-fetch"
        )
        gateway = Gateway(cache_dir=Path(cache.directory, "index"), default_config=config, client=client)
        records_by_subdir = await gateway.query([url.without_credentials()], subdirs, names, recursive=False)
        return [record for records in records_by_subdir for record in records]

    # An index may name another server for its shards, and rattler would send the password there too.
    use_shards = cache.offline or not authorization
    delays = list(_RETRY_DELAYS)
    while True:
        try:
            return await query(use_shards=use_shards)
        except GatewayError as error:
            # A copy of the channel in a bucket answers 403 for the forms of the index that it lacks.
            if use_shards and (cache.offline or _has_status(error, "403")):
                use_shards = False
            elif delays and _has_status(error, "429|50[234]"):
                await asyncio.sleep(delays.pop(0))
            else:
                raise


def _protect_cached_token(cache: Cache, url: Url) -> None:
    """Make rattler's cache private if the mirror's path contains a token, since rattler stores the path."""
    if url.without_credentials() != url.redacted:
        workfiles.ensure_private_dir(f"{cache.directory}/index")
