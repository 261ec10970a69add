"""Keep tokens and passwords out of all that is stored or shown."""

import os
import re
from collections.abc import Mapping

_PASSWORD = r"(?<=://)[^/\s]*@"
_QUERY = r"(://[^\s?#]*)[?#][^\s'\"]*"
_SECRET_NAME = r"(?i)token|passw|secret|credential|api_?key|access_key"
_SHORTEST = 4  # hiding a shorter value would only garble other text


def without_secrets(text: str) -> str:
    """Drop the user, password and query of every address in a text."""
    return re.sub(_QUERY, r"\1", re.sub(_PASSWORD, "", text))


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables whose names say that they hold one."""
    return {
        name: value
        for name, value in variables.items()
        if re.search(_SECRET_NAME, name) and len(value) >= _SHORTEST
    }


def concealed(text: str, secrets: Mapping[str, str]) -> str:
    """With each secret replaced by a reference to the environment variable of its name."""
    for name, value in secrets.items():
        text = text.replace(value, f"${{secret:{name}}}")
    return without_secrets(text)


def revealed(text: str) -> str:
    return re.sub(r"\$\{secret:([\w-]+)\}", lambda reference: os.environ.get(reference[1], ""), text)
