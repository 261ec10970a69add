"""Decide which indexes stand for pypi: the mirror, those in pip's or uv's settings, or the public one."""

import os

from msgspec.structs import replace
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from gpusetup.archives.download.remote import is_secure
from gpusetup.archives.download.settings import conda, pip, uv
from gpusetup.archives.download.settings.base import NamedIndex, ToolSettings, find_spare_proxies
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import RequestOptions, Url, parse_url

# devpi serves an index at its short address, without +simple, only to a client that names pip or uv.
_USER_AGENT = "gpusetup pip/compatible"


def list_index_urls(mirror: str) -> list[Url]:
    """Return the indexes' URLs, without a final slash. A project comes from the first index that has it."""
    pip_settings, uv_settings = pip.read_settings(), uv.read_settings()
    options = _merge_options(pip_settings.options, uv_settings.options)
    if mirror:
        return [parse_url(f"{mirror}/simple", replace(options, proxies=()))]
    if forbidden_by := pip_settings.forbidden_by or uv_settings.forbidden_by:
        fix = "Use --mirror URL, --source conda-forge, or a directory from `gpusetup fetch --to`."
        raise UsageError(f"{forbidden_by} forbids using the index of pypi", fix)

    main_index = _choose_main_index(pip_settings, uv_settings)
    urls = [_parse_index_url(index, options) for index in uv_settings.earlier_indexes]
    if main_index:
        return [*urls, _parse_index_url(main_index, options)]
    proxies = options.proxies or find_spare_proxies(conda.read_settings)
    public_options = replace(options, proxies=proxies, is_users_server=False)
    return [*urls, parse_url(PYPI_SIMPLE_ENDPOINT.rstrip("/"), public_options)]


def _choose_main_index(pip_settings: ToolSettings, uv_settings: ToolSettings) -> NamedIndex | None:
    """Return the index that replaces the public one. A variable overrides a file, and then pip does uv."""
    indexes = [
        index
        for index in (pip_settings.index, uv_settings.index)
        if index and index.url.rstrip("/") != PYPI_SIMPLE_ENDPOINT.rstrip("/")
    ]
    return min(indexes, key=lambda index: index.set_in not in os.environ, default=None)


def _merge_options(pip_options: RequestOptions, uv_options: RequestOptions) -> RequestOptions:
    has_pip_certificate = any(pip_options.client_certificate)
    return RequestOptions(
        proxies=pip_options.proxies or uv_options.proxies,
        trusted_hosts=pip_options.trusted_hosts + uv_options.trusted_hosts,
        client_certificate=(pip_options if has_pip_certificate else uv_options).client_certificate,
        uses_keyring=pip_options.uses_keyring or uv_options.uses_keyring,
        user_agent=_USER_AGENT,
    )


def _parse_index_url(index: NamedIndex, options: RequestOptions) -> Url:
    if not index.is_http:
        message = f"the index in {index.set_in} is not an http or https URL"
        raise UsageError(message, "Give an http or https index, or use --mirror URL.")
    url = parse_url(index.url.rstrip("/"), options)
    if not is_secure(index.url) and not options.trusts(index.url):
        message = f"the index {url} in {index.set_in} is plain http, so it could be changed in transit"
        fix = "Use https, or name its host in pip's `trusted-host` or uv's `allow-insecure-host`."
        raise UsageError(message, fix)
    return url
