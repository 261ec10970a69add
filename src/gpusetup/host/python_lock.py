"""Read which packages a Python project's uv.lock or pylock.toml would install on this machine."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpusetup.common.errors import UsageError, convert_os_errors
from gpusetup.system.files import read_text_or_empty

LOCK_NAMES = ("uv.lock", "pylock.toml")
_MAX_LOCK_BYTES = 64 << 20
_PYTHON_MINORS = range(8, 20)  # These are tried if the project does not say which Python it uses.


class LockedPackage(Struct, frozen=True, rename="kebab"):
    """An entry of either kind of lock file."""

    name: str
    version: str = ""
    marker: str = ""  # where pylock.toml installs it
    resolution_markers: tuple[str, ...] = ()  # where uv.lock installs this one of several versions


class _LockFile(Struct, frozen=True):
    package: tuple[LockedPackage, ...] = ()  # in uv.lock
    packages: tuple[LockedPackage, ...] = ()  # in pylock.toml


def is_lock_file(path: str) -> bool:
    return bool(re.fullmatch(r"uv\.lock|pylock(\.[^.]+)?\.toml", os.path.basename(path)))


def read_locked_packages(path: str, venv: str) -> list[LockedPackage]:
    """Return a lock file's packages for this platform. A name recurs if it has several versions."""
    fix = "Write it again with `uv lock` or `pip lock`."
    with convert_os_errors(path):
        if os.path.getsize(path) > _MAX_LOCK_BYTES:
            raise UsageError(f"{path} is larger than the limit of {_MAX_LOCK_BYTES >> 20} MiB", fix)
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    python = _find_python_version(os.path.dirname(path), venv)
    try:
        lock_file = msgspec.toml.decode(text, type=_LockFile)
        packages = lock_file.package + lock_file.packages
        return [package for package in packages if _is_installed_here(package, python)]
    except (msgspec.DecodeError, ValueError) as error:  # An invalid marker is a ValueError.
        raise UsageError(f"{path} cannot be read as a lock file: {error}", fix) from None


def _find_python_version(project_dir: str, venv: str) -> str:
    """Return the version of the project's Python, such as 3.12, or an empty string if nothing decides it."""
    venv_versions = re.findall(r"(?m)^version\w* *=(.*)", read_text_or_empty(f"{venv}/pyvenv.cfg"))
    pinned = read_text_or_empty(f"{project_dir}/.python-version")
    for text in (os.environ.get("UV_PYTHON", ""), pinned, *venv_versions):
        if match := re.search(r"\b3\.[0-9]+", text):
            return match[0]
    return ""


def _is_installed_here(package: LockedPackage, python: str) -> bool:
    from packaging.markers import Marker  # noqa: PLC0415

    markers = (package.marker,) if package.marker else package.resolution_markers
    pythons = [python] if python else [f"3.{minor}" for minor in _PYTHON_MINORS]
    environments: list[dict[str, Any]] = [
        {"python_version": version, "python_full_version": f"{version}.99"} for version in pythons
    ]
    for text in markers:
        # The command line decides the extras and groups, so any of them may be chosen.
        if re.search(r"\b(extras?|dependency_groups)\b", text):
            return True
        if any(map(Marker(text).evaluate, environments)):
            return True
    return not markers
