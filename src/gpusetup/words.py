"""Wording shared by messages, and what keeps secrets out of them."""

import re
from collections.abc import Sequence

_PASSWORD = r"(?<=://)[^/\s]*@"
_QUERY = r"(://[^\s?#]*)[?#]\S*"


def without_secrets(text: str) -> str:
    """Drop the user, password and query of every address in a text."""
    return re.sub(_QUERY, r"\1", re.sub(_PASSWORD, "", text))


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5 or unit == "GB":
            break
        count /= 1000
    return f"{count:.{1 if count < 10 and unit != 'B' else 0}f} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
