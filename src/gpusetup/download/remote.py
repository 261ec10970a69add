"""A file that an install is made from."""

import os
from urllib.parse import unquote, urlsplit

from msgspec import Struct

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
    from ipaddress import ip_address

    parts = urlsplit(url)
    try:
        return (
            parts.scheme == "https"
            or parts.hostname == "localhost"
            or ip_address(parts.hostname or "").is_loopback
        )
    except ValueError:
        return False
