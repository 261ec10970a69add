"""Define what gpusetup takes from the settings of pip, uv or conda."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies

from msgspec import Struct

from gpusetup.common.errors import UsageError
from gpusetup.common.urls import RequestOptions


class NamedIndex(Struct, frozen=True):
    """A package index or a conda channel that a setting names."""

    url: str  # It may have a password.
    set_in: str  # the variable or the file that names it

    def __repr__(self) -> str:
        return f"the index in {self.set_in}"

    @property
    def is_http(self) -> bool:
        """Whether its URL is a valid http or https one."""
        try:
            parts = urlsplit(self.url)
        except ValueError:
            return False
        return parts.scheme in ("http", "https") and bool(parts.hostname)


class ToolSettings(Struct, frozen=True, kw_only=True):
    """One tool's settings."""

    index: NamedIndex | None = None  # the index that replaces the public one
    earlier_indexes: tuple[NamedIndex, ...] = ()  # the indexes that are asked before that one
    forbidden_by: str = ""  # a description of the setting that forbids using an index, if one does
    ca_path: str = ""  # a file or a directory of CA certificates
    options: RequestOptions = RequestOptions()


def find_spare_proxies(*read_other_settings: Callable[[], ToolSettings]) -> tuple[tuple[str, str], ...]:
    """Return another tool's proxies, for a public index that has none from its own tool or a variable.

    A site that needs a proxy to reach one public index needs it for the other too.
    """
    if getproxies().keys() & {"https", "all"}:
        return ()
    for read_settings in read_other_settings:
        with suppress(UsageError):
            if proxies := read_settings().options.proxies:
                return proxies
    return ()


def is_true(value: object) -> bool:
    """Return whether a setting or a variable is switched on."""
    return str(value).strip().lower() in ("1", "true", "t", "yes", "y", "on")


def is_false(value: object) -> bool:
    """Return whether a setting or a variable is switched off, as opposed to unset."""
    return str(value).strip().lower() in ("0", "false", "f", "no", "n", "off")
