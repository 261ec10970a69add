"""Check that an install's programs and libraries can be loaded on this machine, and explain why not.

`elf.py` finds a file's missing dependencies on Linux, and `pe.py` does so on Windows.
"""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common import versions, wording
from gpusetup.common.errors import Finding
from gpusetup.host import elf, pe
from gpusetup.package_managers.hints import suggest_library_install
from gpusetup.products.kinds.cuda_parts import part_of_file
from gpusetup.products.kinds.kind import BinaryGroup, Build, Kind
from gpusetup.products.kinds.libraries import LIBRARIES
from gpusetup.system.files import glob_in, real_path
from gpusetup.system.identity import IS_WINDOWS, current_platform
from gpusetup.system.limits import MORE_MEMORY_HINT


class LoadProblem(Struct, frozen=True):
    """A finding about binaries that cannot be loaded, or that could not be checked."""

    finding: Finding
    # Whether only another build can help. If not, something more has to be installed on this machine.
    needs_another_build: bool
    is_of_gui: bool = False
    is_due_to_ulimit: bool = False  # The files may well load in a job, or in another shell.


class _Failure(Struct, frozen=True):
    """One reason for which some files cannot be loaded, before it is worded as a `LoadProblem`."""

    paths: list[str]
    reason: str
    fix: str
    needs_another_build: bool = True
    is_due_to_ulimit: bool = False


def find_load_problems(
    kind: Kind, root: str, build: Build, search_dirs: Sequence[str]
) -> Iterator[LoadProblem]:
    """Yield the reasons for which the binaries of the install at `root` cannot be loaded.

    `search_dirs` are the library directories that its environment puts before the user's and the system's.
    """
    checked_paths: set[str] = set()
    for group in kind.list_binaries(build):
        # Several links may lead to one file. It is checked once, and messages call it by the first name
        # that matched. Files that are not binaries, such as scripts, are skipped.
        matched_name_by_path: dict[str, str] = {}
        for path in glob_in(root, *group.patterns):
            matched_name_by_path.setdefault(real_path(path), os.path.basename(path))
        name_by_path = {
            path: name
            for path, name in sorted(matched_name_by_path.items())
            if path not in checked_paths and _read_platform(path)
        }
        checked_paths.update(name_by_path)
        if name_by_path:
            yield from _check_group(group, name_by_path, [*glob_in(root, *group.library_dirs), *search_dirs])


def _read_platform(path: str) -> str:
    """Return the platform that a binary is built for, or an empty string for a script or any other file."""
    return elf.read_platform(path) or pe.read_platform(path)


def _check_group(
    group: BinaryGroup, name_by_path: dict[str, str], search_dirs: list[str]
) -> Iterator[LoadProblem]:
    """Check the files of one group. `name_by_path` maps each file's real path to its name in messages."""
    paths = list(name_by_path)
    if other_platform_paths := [path for path in paths if _read_platform(path) != current_platform()]:
        reason = f"it is built for {_read_platform(other_platform_paths[0])}"
        failures = [_Failure(other_platform_paths, reason, f"Choose the build for {current_platform()}.")]
    elif IS_WINDOWS:
        failures = _find_windows_failures(paths, search_dirs)
    elif elf.has_glibc_loader():
        failures = _find_linux_failures(paths, search_dirs, group.fix_by_soname)
    else:
        message = "this system does not have glibc's loader, so the binaries were not checked"
        finding = Finding("warning", message, "NVIDIA's binaries need glibc.")
        yield LoadProblem(finding, needs_another_build=False)
        return
    for failure in failures:
        first_name, *other_names = [name_by_path[path] for path in dict.fromkeys(failure.paths)]
        message = f"{group.title or first_name} cannot be loaded here: {failure.reason}"
        if other_names and not group.title:
            message += f" (nor can {wording.format_list(other_names, 3)})"
        finding = Finding(group.level, message, failure.fix)
        yield LoadProblem(finding, failure.needs_another_build, group.is_gui, failure.is_due_to_ulimit)


def _find_linux_failures(
    paths: list[str], search_dirs: list[str], fix_by_soname: dict[str, str]
) -> list[_Failure]:
    failures = []
    # Both map a library's soname to the files that require it.
    missing: dict[str, list[str]] = {}
    too_old: dict[str, list[str]] = {}
    newest_required: dict[str, str] = {}
    too_large = []
    for path in paths:
        trace = elf.trace_dependencies(path, search_dirs)
        if trace.exceeds_ulimit:
            too_large.append(path)
        elif trace.failure:
            fix = "The file is damaged. Choose another build."
            failures.append(_Failure([path], f"the loader {trace.failure}", fix))
        for soname in trace.missing_sonames:
            missing.setdefault(soname, []).append(path)
        for soname, version in trace.missing_versions:
            too_old.setdefault(soname, []).append(path)
            newest_required[soname] = max(
                newest_required.get(soname, version), version, key=versions.to_numbers
            )
    if too_large:
        reason = "it needs more address space than this process may use"
        failures.append(
            _Failure(too_large, reason, MORE_MEMORY_HINT, needs_another_build=False, is_due_to_ulimit=True)
        )
    for soname, dependents in too_old.items():
        reason = f"it needs {newest_required[soname]}, which {soname} is too old to have"
        fix = "Choose a build for older systems, or put a newer copy on LD_LIBRARY_PATH."
        failures.append(_Failure(dependents, reason, fix))
    if missing:
        failure = _describe_missing_libraries(missing)
        other_fixes = dict.fromkeys(fix_by_soname[soname] for soname in missing if soname in fix_by_soname)
        failures.append(replace(failure, fix="\n".join([failure.fix, *other_fixes])))
    return failures


def _find_windows_failures(paths: list[str], search_dirs: list[str]) -> list[_Failure]:
    missing: dict[str, list[str]] = {}
    for path in paths:
        for dll in pe.find_missing_dlls(path, search_dirs):
            missing.setdefault(dll, []).append(path)
    return [_describe_missing_libraries(missing)] if missing else []


def _describe_missing_libraries(missing: dict[str, list[str]]) -> _Failure:
    """Return one failure for all the missing libraries, which are given with the files that require each."""
    fixes = []
    system_libraries = []
    for name in missing:
        if fix := _suggest_plan_change(name):
            fixes.append(fix)
        else:
            system_libraries.append(name)
    if system_libraries:
        fixes.append(_suggest_system_install(system_libraries))
    dependents = [path for paths in missing.values() for path in paths]
    reason = f"it needs {', '.join(missing)}"
    return _Failure(dependents, reason, " ".join(dict.fromkeys(fixes)), needs_another_build=False)


def _suggest_plan_change(file_name: str) -> str:
    """Return how to add a missing library to the plan, or an empty string if gpusetup does not install it."""
    for library in LIBRARIES:
        if file_name.startswith((library.stem, library.dll_stem)):
            return f"Add {library.name} to the plan."
    part = "runtime" if file_name.startswith(("libcudart", "cudart")) else part_of_file(file_name)
    if part:
        return f"Add `{part}` to a `cuda` of the same major version, under `parts` or with --parts."
    return ""


def _suggest_system_install(file_names: list[str]) -> str:
    if not IS_WINDOWS:
        return f"As root: {suggest_library_install(file_names)}"
    if all(re.match("(?i)vcruntime|msvcp|vcomp|concrt", name) for name in file_names):
        return "Install Microsoft's Visual C++ Redistributable."
    return "Put a directory that has it on PATH."
