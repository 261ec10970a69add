"""Read a conda channel's index with rattler. Import this module late: rattler is slow to import."""

import asyncio
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rattler import Client, Gateway, SourceConfig
from rattler.config import Config
from rattler.exceptions import GatewayError
from rattler.networking.middleware import AddHeadersMiddleware
from requests.utils import select_proxy

from gpusetup.archives.download.cache import Cache
from gpusetup.archives.download.certificates import list_ca_files
from gpusetup.archives.download.logins import find_authorization
from gpusetup.archives.download.pages import read_page
from gpusetup.archives.download.session import choose_proxies
from gpusetup.archives.download.transfer import read_timeout
from gpusetup.common.errors import DownloadError, UnreachableError
from gpusetup.common.secrets.references import redact_urls_in
from gpusetup.common.urls import Url, parse_url
from gpusetup.products.sources.base import SourceContext
from gpusetup.system import workfiles
from gpusetup.system.files import read_bytes_or_empty
from gpusetup.system.limits import (
    MORE_MEMORY_HINT,
    MORE_THREADS_HINT,
    available_address_space,
    read_open_file_limit,
)
from gpusetup.system.programs import scratch_dir
from gpusetup.system.threads import can_start_threads

_TIMEOUT_SECONDS = 300
_RETRY_DELAYS = (1, 3, 9)  # seconds. rattler does not pass on the Retry-After of a busy server.
_MAX_BUNDLE_BYTES = 16 << 20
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
    query = asyncio.wait_for(_query_index(url, subdirs, names, cache), _TIMEOUT_SECONDS)
    # The query gets its own thread, since a caller such as a notebook may already be running an event loop.
    pool = ThreadPoolExecutor(1)
    pool_sizes = {name: os.environ.get(name, size) for name, size in _THREAD_POOL_SIZES.items()}
    try:
        with source_context.reporter.waiting_for(f"the index of {channel}"), _set_variables(pool_sizes):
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
    elif url.unredacted.startswith("https:") and isinstance(error, GatewayError):
        try:
            read_page(parse_url(f"{url.unredacted}noarch/", url.options), optional=True)
        except UnreachableError as cause:
            reason = cause.message
            fix = cause.hint if "certificate" in reason else fix
        except DownloadError:
            pass
    return DownloadError(f"cannot read the index of {channel}: {reason}", fix)


def _has_status(error: Exception, pattern: str) -> bool:
    """Return whether rattler's error is for an HTTP status that matches the pattern."""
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


@contextmanager
def _set_variables(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for rattler, and restore them afterwards so that no program inherits them."""
    old_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(old_values)


async def _query_index(url: Url, subdirs: list[Any], names: list[str], cache: Cache) -> list[Any]:
    _protect_cached_token(cache, url)
    client = _make_client(url)

    async def query(*, use_shards: bool) -> list[Any]:
        config = SourceConfig(
            sharded_enabled=use_shards, cache_action="force-cache-only" if cache.offline else "cache-or-fetch"
        )
        gateway = Gateway(cache_dir=Path(cache.directory, "index"), default_config=config, client=client)
        records_by_subdir = await gateway.query([url.without_credentials()], subdirs, names, recursive=False)
        return [record for records in records_by_subdir for record in records]

    # A client that checks no certificate would send the password to any server that has the shards.
    use_shards = not url.options.trusts(url.without_credentials())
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


def _make_client(url: Url) -> Client:
    """Return an HTTP client with the URL's proxy, certificates and password."""
    address = url.without_credentials()
    server = urlsplit(address)
    # The password goes in a header, since rattler writes URLs into its cache.
    authorization = find_authorization(url)

    def make_headers(hostname: str, path: str) -> dict[str, str] | None:
        # An index may name another server for its shards.
        return {"Authorization": authorization} if authorization and hostname == server.hostname else None

    variables = {}
    if proxy := select_proxy(address, choose_proxies(address, url.options)):
        variables[f"{server.scheme.upper()}_PROXY"] = variables[f"{server.scheme}_proxy"] = proxy
    # rattler's timeout is for a whole request, in whole seconds. `read_timeout` is for one pause in the data.
    timeout = round(read_timeout() * 10) or 1
    if server.scheme == "https" and url.options.trusts(address):
        config = Config.from_toml("tls-no-verify = true")
        headers = {"Authorization": authorization} if authorization else None
        with _set_variables(variables):
            return Client.from_config(config, max_retries=0, headers=headers, timeout=timeout)
    # rattler reads the certificates once, from one file.
    with scratch_dir() as directory, _set_variables(variables | {"SSL_CERT_FILE": f"{directory}/ca.pem"}):
        certificates = [read_bytes_or_empty(file, _MAX_BUNDLE_BYTES) + b"\n" for file in list_ca_files()]
        workfiles.write_file(f"{directory}/ca.pem", certificates, 0o600)
        return Client([AddHeadersMiddleware(make_headers)], timeout=timeout)


def _protect_cached_token(cache: Cache, url: Url) -> None:
    """Make rattler's cache private if the mirror's path contains a token, since rattler stores the path."""
    if url.without_credentials() != url.redacted:
        workfiles.ensure_private_dir(f"{cache.directory}/index")
