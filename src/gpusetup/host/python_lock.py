"""Read which packages a Python project's uv.lock or pylock.toml would install on this machine."""

import os
import re
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from gpusetup.common.errors import UsageError, convert_os_errors
from gpusetup.system.files import read_text_or_empty

LOCK_NAMES = ("uv.lock", "pylock.toml")
_MAX_LOCK_BYTES = 64 << 20
_PYTHON_MINORS = range(8, 20)  # These are tried if the project does not say which Python it uses.
# A marker's condition on an extra or a group, as uv.lock and as pylock.toml write it.
_CONDITION_ON_EXTRA = (
    r"""extra *(?P<operator>[=!]=) *['"](?P<name>[^'"]*)['"]"""
    r"""|['"](?P<member>[^'"]*)['"] (?P<negation>not )?in (?:extras|dependency_groups)"""
)


class _Dependency(Struct, frozen=True):
    name: str = ""
    version: str = ""  # uv gives it if it has locked several
    marker: str = ""
    extra: tuple[str, ...] = ()


class _Entry(Struct, frozen=True, rename="kebab", eq=False):
    """A package in either kind of lock file."""

    name: str
    version: str = ""
    marker: str = ""  # where pylock.toml installs it
    source: dict[str, object] = {}
    dependencies: tuple[_Dependency, ...] = ()
    optional_dependencies: dict[str, tuple[_Dependency, ...]] = {}
    dev_dependencies: dict[str, tuple[_Dependency, ...]] = {}


_EntriesByName = dict[str, list[_Entry]]


class _LockFile(Struct, frozen=True, rename="kebab"):
    requires_python: str = ""
    package: tuple[_Entry, ...] = ()  # in uv.lock
    packages: tuple[_Entry, ...] = ()  # in pylock.toml


class LockedPackage(Struct, frozen=True):
    name: str
    version: str
    dependencies: tuple[tuple[str, str], ...] = ()  # names and versions. Only uv.lock has these.
    is_optional: bool = False  # Only an extra or a group that is not the default brings it.


def is_lock_file(path: str) -> bool:
    return bool(re.fullmatch(r"uv\.lock|pylock(\.[^.]+)?\.toml", os.path.basename(path)))


def read_locked_packages(path: str, venv: str) -> list[list[LockedPackage]]:
    """Return a lock file's packages for this platform, once for each Python that the project may use."""
    from packaging.specifiers import SpecifierSet  # noqa: PLC0415

    fix = "Write it again with `uv lock` or `pip lock`."
    with convert_os_errors(path):
        if os.path.getsize(path) > _MAX_LOCK_BYTES:
            raise UsageError(f"{path} is larger than the limit of {_MAX_LOCK_BYTES >> 20} MiB", fix)
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    try:
        lock_file = msgspec.toml.decode(text, type=_LockFile)
        allowed = SpecifierSet(lock_file.requires_python)
        pythons = [f"3.{minor}" for minor in _PYTHON_MINORS if f"3.{minor}.99" in allowed]
        if pinned := _find_python_version(os.path.dirname(path), venv):
            pythons = [pinned]
        # A range such as ==3.12.3 has none of those that were tried.
        pythons = pythons or re.findall(r"3\.[0-9]+", lock_file.requires_python)[:1] or ["3.12"]
        return [_select_packages(lock_file, python) for python in pythons]
    except (msgspec.DecodeError, ValueError) as error:  # An invalid marker is a ValueError.
        raise UsageError(f"{path} cannot be read as a lock file: {error}", fix) from None


def _find_python_version(project_dir: str, venv: str) -> str:
    """Return the version of the project's Python, such as 3.12, or an empty string if nothing decides it."""
    venv_versions = re.findall(r"(?m)^version\w* *=(.*)", read_text_or_empty(f"{venv}/pyvenv.cfg"))
    pinned = read_text_or_empty(f"{project_dir}/.python-version")
    for text in (os.environ.get("UV_PYTHON", ""), pinned, *venv_versions):
        if match := re.search(r"(?<![0-9.])3\.[0-9]+", text):
            return match[0]
    return ""


def _select_packages(lock_file: _LockFile, python: str) -> list[LockedPackage]:
    if not lock_file.package:
        entries = [entry for entry in lock_file.packages if _is_met(entry.marker, python)]
        return [LockedPackage(entry.name, entry.version) for entry in entries]

    # In uv.lock, the markers are on the dependencies, so those are followed from the project's own packages.
    entries_by_name: _EntriesByName = {}
    by_default: list[_Dependency] = []
    on_request: list[_Dependency] = []
    for entry in lock_file.package:
        entries_by_name.setdefault(entry.name, []).append(entry)
        if entry.source.keys() & {"editable", "virtual"}:
            by_default += [*entry.dependencies, *entry.dev_dependencies.get("dev", ())]
            for group in (*entry.optional_dependencies.values(), *entry.dev_dependencies.values()):
                on_request += group
    default_entries = _follow(by_default, entries_by_name, python)
    all_entries = default_entries | _follow(on_request, entries_by_name, python)

    packages = []
    for entry in lock_file.package:
        if entry not in all_entries:
            continue
        dependencies = tuple(
            (other.name, other.version)
            for dependency in entry.dependencies
            for other in _find_entries(dependency, entries_by_name, python)
        )
        packages.append(LockedPackage(entry.name, entry.version, dependencies, entry not in default_entries))
    return packages


def _follow(dependencies: list[_Dependency], entries_by_name: _EntriesByName, python: str) -> set[_Entry]:
    """Return the packages that these dependencies bring, with all that those depend on."""
    pending = list(dependencies)
    seen = set()
    reached = set()
    while pending:
        dependency = pending.pop()
        if dependency in seen:
            continue
        seen.add(dependency)
        for entry in _find_entries(dependency, entries_by_name, python):
            reached.add(entry)
            pending += entry.dependencies
            for extra in dependency.extra:
                pending += entry.optional_dependencies.get(extra, ())
    return reached


def _find_entries(dependency: _Dependency, entries_by_name: _EntriesByName, python: str) -> list[_Entry]:
    named = entries_by_name.get(dependency.name, []) if _is_met(dependency.marker, python) else []
    return [entry for entry in named if dependency.version in ("", entry.version)]


@cache
def _is_met(marker: str, python: str) -> bool:
    """Return whether a marker holds on this platform, with no extra or with any one.

    The command line chooses the extras. All together would not do, since uv writes markers that hold for
    extras which conflict.
    """
    from packaging.markers import Marker  # noqa: PLC0415

    if not marker:
        return True
    extras = [match["name"] or match["member"] for match in re.finditer(_CONDITION_ON_EXTRA, marker)]
    environment = {"python_version": python, "python_full_version": f"{python}.99"}
    return any(Marker(_choose_extra(marker, extra)).evaluate(environment) for extra in ("", *extras))


def _choose_extra(marker: str, extra: str) -> str:
    """Return a marker with each condition on an extra replaced by one that is always true or always false."""

    def evaluate(match: re.Match[str]) -> str:
        is_chosen = extra == (match["name"] or match["member"])
        is_negated = match["operator"] == "!=" or bool(match["negation"])
        return "python_version >= '0'" if is_chosen != is_negated else "python_version < '0'"

    return re.sub(_CONDITION_ON_EXTRA, evaluate, marker)
