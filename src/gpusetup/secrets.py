"""Keep tokens and passwords out of all that is stored or shown.

Where a stored text needs one, it holds a reference instead: `${secret:NAME}`, read from the
environment when the text is used.
"""

import os
import re
from collections.abc import Mapping

_PASSWORD = r"(?<=://)[^/\s]*@"
_QUERY = r"(://[^\s?#]*)[?#][^\s'\"]*"
_SIGNED = r"(?i)[?&][\w-]*(token|hmac|sig|signature|key|auth|secret|password|credential|expires)[\w-]*="
_SECRET_NAME = (
    r"(?i)(^|[_-])(token|secret|pass|passwd|password|credentials?|auth|pat|(api|access)[_-]?key)($|[_-])"
)
_REFERENCE = r"\$\{secret:([\w-]+)\}"
_UNNAMED = "GPUSETUP_ADDRESS"
_SHORTEST = 6  # hiding a shorter value, such as `false`, would only garble other text


def without_secrets(text: str) -> str:
    """Drop the user, password and query of every address in a text."""
    return re.sub(_QUERY, r"\1", re.sub(_PASSWORD, "", text))


def is_signed(url: str) -> bool:
    """Whether an address has a password, or a query that looks like a token."""
    return "://" in url and bool(re.search(_PASSWORD, url) or re.search(_SIGNED, url))


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if is_signed(value) or (re.search(_SECRET_NAME, name) and len(value) >= _SHORTEST)
    }


def concealed(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in sorted(secrets.items(), key=lambda secret: -len(secret[1])):
        text = text.replace(value, f"${{secret:{name}}}")
    return re.sub(
        r"\w+://[^\s'\"]+", lambda url: f"${{secret:{_UNNAMED}}}" if is_signed(url[0]) else url[0], text
    )


def unsigned(text: str, secrets: Mapping[str, str]) -> str:
    """A form that a fresh token leaves the same, and any other change does not."""
    text = re.sub(
        r"\w+://[^\s'\"]+", lambda url: without_secrets(url[0]) if is_signed(url[0]) else url[0], text
    )
    return concealed(text, secrets)


def unavailable(text: str) -> list[str]:
    """The secrets that a stored text refers to, and that the environment lacks."""
    return [name for name in re.findall(_REFERENCE, text) if not os.environ.get(name)]


def revealed(text: str) -> str:
    """The caller has made sure that none is `unavailable`."""
    return re.sub(_REFERENCE, lambda reference: os.environ[reference[1]], text)
