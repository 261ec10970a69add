"""Find the user and the password for a request. The order is pip's: the URL, ~/.netrc, and the keyring."""

import netrc
import os
from base64 import b64encode
from contextlib import suppress
from functools import cache
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from gpusetup.common.urls import Url
from gpusetup.system import programs
from gpusetup.system.files import expand_home

_KEYRING_TIMEOUT = 60


def find_authorization(url: Url) -> str:
    """Return the value of the Authorization header for a URL, or an empty string if it has no login."""
    user, colon, password = url.credentials.partition(":")
    if colon:
        return _encode(unquote_to_bytes(user), unquote_to_bytes(password))
    hostname = urlsplit(url.without_credentials()).hostname or ""
    if from_netrc := find_netrc_authorization(hostname, use_default=url.options.is_users_server):
        return from_netrc
    if not user:
        return ""
    if url.options.uses_keyring:
        password = _ask_keyring(hostname, unquote(user))
    # A user's name without a password is often a token.
    return _encode(unquote_to_bytes(user), os.fsencode(password))


def find_netrc_authorization(hostname: str, *, use_default: bool = False) -> str:
    """Return the header's value for a host's entry in ~/.netrc. The entry `default` is for any host."""
    paths = [os.environ["NETRC"]] if "NETRC" in os.environ else ["~/.netrc", "~/_netrc"]
    logins = {}
    with suppress(OSError, ValueError, netrc.NetrcParseError):  # pip ignores such a file too.
        existing_paths = list(filter(os.path.exists, map(expand_home, paths)))
        logins = netrc.netrc(existing_paths[0]).hosts if existing_paths else {}
    login = logins.get(hostname) or (logins.get("default") if use_default else None)
    if not login or not any(login):
        return ""
    user, account, password = login
    return _encode(os.fsencode(user or account or ""), os.fsencode(password or ""))


@cache
def _ask_keyring(hostname: str, user: str) -> str:
    """Return the password that the program `keyring` has for a user of a host, or an empty string."""
    command = ["keyring", "get", hostname, user]
    result = programs.run(command, env=os.environ, cwd=os.sep, timeout=_KEYRING_TIMEOUT, mask=str)
    _warnings, _, password = result.output.rpartition("\n")
    return password.rstrip("\r") if result.ok else ""


def _encode(user: bytes, password: bytes) -> str:
    return f"Basic {b64encode(user + b':' + password).decode()}"
