"""Define what gpusetup takes from the settings of pip, uv or conda."""

from urllib.parse import urlsplit

from msgspec import Struct

from gpusetup.common.urls import RequestOptions


class NamedIndex(Struct, frozen=True):
    """A package index or a conda channel that a setting names."""

    url: str  # It may have a password.
    set_in: str  # the variable or the file that names it
    is_projects: bool = False  # A project's file names it, and not the user's or the system's settings.
    trusted_hosts: tuple[str, ...] = ()  # what that project trusts, which counts for this index alone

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

    # The indexes that are named in place of the public one. An earlier one overrides the later ones.
    indexes: tuple[NamedIndex, ...] = ()
    earlier_indexes: tuple[NamedIndex, ...] = ()  # the indexes that are asked before the main one
    merges_indexes: bool = False  # All of them are asked, and not only up to the first that has a project.
    forbidden_by: str = ""  # a description of the setting that forbids using an index, if one does
    ca_path: str = ""  # a file or a directory of CA certificates
    options: RequestOptions = RequestOptions()


def is_true(value: object) -> bool:
    """Return whether a setting or a variable is switched on."""
    return str(value).strip().lower() in ("1", "true", "t", "yes", "y", "on")


def is_false(value: object) -> bool:
    """Return whether a setting or a variable is switched off, as opposed to unset."""
    return str(value).strip().lower() in ("0", "false", "f", "no", "n", "off")
