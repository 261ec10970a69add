"""The little that is read from the registry. Nothing is written there."""

import sys

assert sys.platform == "win32"


import winreg
from contextlib import suppress
from functools import cache

_SYSTEM = r"SYSTEM\CurrentControlSet\Control"
_DISPLAY_CLASS = rf"{_SYSTEM}\Class\{{4d36e968-e325-11ce-bfc1-08002be10318}}"
_MOST_ADAPTERS = 64


@cache
def has_long_paths() -> bool:
    return _value(rf"{_SYSTEM}\FileSystem", "LongPathsEnabled") == "1"


def display_adapters(*names: str) -> list[list[str]]:
    """These values of each one that has a driver installed."""
    keys = (rf"{_DISPLAY_CLASS}\{number:04}" for number in range(_MOST_ADAPTERS))
    return [values for key in keys if any(values := [_value(key, name) for name in names])]


def _value(key: str, name: str) -> str:
    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
        return str(winreg.QueryValueEx(opened, name)[0])
    return ""
