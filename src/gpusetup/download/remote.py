"""A file that an install is made from."""

import os
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from gpusetup.errors import DownloadError
from gpusetup.model.package import Artifact


class Remote(Struct, frozen=True):
    """An artifact with the addresses to try, which may hold secrets and are never stored."""

    artifact: Artifact
    urls: tuple[str, ...] = ()
    ways_out: str = ""  # what else a person can do when no address answers


def file_name(origin: str) -> str:
    path = origin if origin.startswith("/") else unquote(urlsplit(origin).path)
    name = os.path.basename(path.rstrip("/"))
    return name if name.strip(".") and name.isprintable() else "download"


def is_private(url: str) -> bool:
    """Whether nobody on the way can change what this address gives."""
    parts = urlsplit(url)
    try:
        return (
            parts.scheme == "https"
            or parts.hostname == "localhost"
            or ip_address(parts.hostname or "").is_loopback
        )
    except ValueError:
        return False


def unavailable(remote: Remote) -> DownloadError:
    artifact = remote.artifact
    if artifact.is_local:
        return DownloadError(
            f"{artifact.origin} is not a file", "Check the path; a relative one starts at the plan."
        )
    if not remote.urls:
        return DownloadError(f"{artifact.name} is needed again", "Give its address or path, as at first.")
    return DownloadError(
        f"{artifact.name} is not in the cache, and --offline forbids downloading it",
        "Run once without --offline, or use `gpusetup fetch --to` and --from.",
    )
