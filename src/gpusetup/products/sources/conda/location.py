"""Decide which URL stands for conda-forge: the mirror's, one in conda's settings, or the public one."""

from msgspec.structs import replace
from rattler import Channel

from gpusetup.archives.download.settings import conda, pip, uv
from gpusetup.archives.download.settings.fallbacks import make_public_options, read_or_default
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import Url, parse_url


class ForbiddenChannelError(UsageError):
    """conda's settings rule the channel out."""


def find_channel_url(channel: str, mirror: str) -> Url:
    """Return the channel's URL, which ends in a slash."""
    if mirror:
        options = read_or_default(conda.read_settings).options
        return parse_url(f"{mirror}/{channel}/", replace(options, proxies=()))
    settings = conda.read_settings()
    options, own_channel = settings.options, next(iter(settings.indexes), None)
    if settings.forbidden_by:
        message = f"{settings.forbidden_by} forbids using {channel}"
        raise ForbiddenChannelError(message, "Use --mirror URL, or a directory from `gpusetup fetch --to`.")

    public_url = Channel(channel).base_url
    if not own_channel or f"{own_channel.url}/" == public_url:
        return parse_url(public_url, make_public_options(options, pip.read_settings, uv.read_settings))
    if not own_channel.is_http:
        message = f"the address of {channel} in {own_channel.set_in} is not an http or https URL"
        raise UsageError(message, "Give an http or https channel, or use --mirror URL.")
    return parse_url(f"{own_channel.url}/", options)
