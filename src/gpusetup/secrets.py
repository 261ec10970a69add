"""Keep tokens and passwords out of all that is stored or shown.

Where a stored text needs one, it holds a reference instead: `${secret:NAME}`, read from the
environment when the text is used.
"""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from gpusetup.addresses import address_of, is_signed, private_parts

_SECRET_NAME = (
    r"(?i)(^|[_-])(token|secret|pass|passwd|password|credentials?|auth|pat|(api|access)[_-]?key)($|[_-])"
    r"|passw(or)?d$|token$|secret$"
)
# An address in running text ends at a space or a quote. One that began with a quote ends at the same one.
_IN_TEXT = r"(?<!\w)\w+://[^\s'\"]+"
_WHOLE = rf"(?<=\")\w+://[^\"\n]+(?=\")|(?<=')\w+://[^'\n]+(?=')|{_IN_TEXT}"
_REFERENCE = r"\$\{secret:([\w-]+)\}"
_UNNAMED = "GPUSETUP_ADDRESS"
_SHORTEST = 6  # hiding a shorter value, such as `false`, would only garble other text


def without_secrets(text: str) -> str:
    """For text from elsewhere, in which an address can only be guessed at. Our own hold an `Address`."""

    def printable(found: re.Match[str]) -> str:
        url = found[0].rstrip("'\")")
        return address_of(url) + found[0].removeprefix(url)

    return re.sub(r"(?<!\w)\w+://(?:[^\s/:@]+:[^/@\n]*[^\s/@]@)?\S+", printable, text)


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if is_signed(value) or (re.search(_SECRET_NAME, name) and len(value) >= _SHORTEST)
    }


def concealed(text: str, secrets: Mapping[str, str]) -> str:
    text = with_references(text, secrets)
    reference = f"${{secret:{_UNNAMED}}}"
    if re.match(r"\w+://", text) and is_signed(text):
        return reference
    return re.sub(_WHOLE, lambda url: reference if is_signed(url[0]) else url[0], text)


def with_references(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in sorted(secrets.items(), key=lambda secret: -len(secret[1])):
        text = text.replace(value, f"${{secret:{name}}}")
    return text


def in_every_spelling(secrets: Mapping[str, str], urls: Iterable[str]) -> dict[str, str]:
    """From each way in which a program may print a secret to its name."""
    named = [*secrets.items(), *((_UNNAMED, url) for url in urls if is_signed(url))]
    parts = [(name, part) for name, value in named for part in (value, *private_parts(value))]
    return {
        one: name for name, part in parts for one in (part, quote(part, safe="")) if len(one) >= _SHORTEST
    }


def masked(line: str, spellings: Mapping[str, str]) -> str:
    """A line of a program's output, fit to be shown and logged."""
    for spelling in sorted(spellings, key=len, reverse=True):
        line = line.replace(spelling, f"${{secret:{spellings[spelling]}}}")
    return without_secrets(line)


def unsigned(text: str, secrets: Mapping[str, str]) -> str:
    """A form that a fresh token leaves the same, and any other change does not."""
    text = re.sub(_IN_TEXT, lambda url: address_of(url[0]) if is_signed(url[0]) else url[0], text)
    return with_references(text, secrets)


def unavailable(text: str) -> list[str]:
    """The secrets that a stored text refers to, and that the environment lacks."""
    return [name for name in re.findall(_REFERENCE, text) if not os.environ.get(name)]


def revealed(text: str) -> str:
    """The caller has made sure that none is `unavailable`."""
    return re.sub(_REFERENCE, lambda reference: os.environ[reference[1]], text)
