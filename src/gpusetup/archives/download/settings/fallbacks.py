"""Decide what to use where a tool's settings are missing or cannot be read."""

from collections.abc import Callable
from contextlib import suppress
from urllib.request import getproxies

from msgspec.structs import replace

from gpusetup.archives.download.settings.base import ToolSettings
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import RequestOptions


def read_or_default(read_settings: Callable[[], ToolSettings]) -> ToolSettings:
    """Return a tool's settings, or none if they are broken. This is for where its index is not used."""
    with suppress(UsageError):
        return read_settings()
    return ToolSettings()


def make_public_options(
    options: RequestOptions, *read_other_settings: Callable[[], ToolSettings]
) -> RequestOptions:
    """Return the options for a public index. Without a proxy from its tool or a variable, it gets another's.

    A site that needs a proxy to reach one public index needs it for the other too.
    """
    options = replace(options, is_users_server=False)
    if options.proxies or getproxies().keys() & {"https", "all"}:
        return options
    for read_settings in read_other_settings:
        other = read_or_default(read_settings).options
        if other.proxies:
            return replace(options, proxies=other.proxies, no_proxy=other.no_proxy)
    return options
