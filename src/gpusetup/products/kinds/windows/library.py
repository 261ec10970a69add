r"""Describe a library on Windows: DLLs in bin, headers in include and import libraries in lib\x64."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import Finding
from gpusetup.common.paths import to_native
from gpusetup.model.tree import Entry, Tree
from gpusetup.products.kinds.build_files import format_cmake_config_for_dll, format_cmake_version
from gpusetup.products.kinds.cuda_versions import cuda_version_from_number, is_cuda_compatible
from gpusetup.products.kinds.inspection import existing_paths
from gpusetup.products.kinds.kind import BinaryGroup, Build, Environment, InvalidProductError, Kind
from gpusetup.products.kinds.library import Library
from gpusetup.products.kinds.trial import Trial
from gpusetup.products.kinds.windows import dlls
from gpusetup.products.kinds.windows.cuda import IMPORT_LIB_DIR
from gpusetup.products.kinds.windows_limits import missing_import_library_warning
from gpusetup.system.files import glob_in

# For each directory of the target, the archive's paths that go there. See `Library.make_path_mapper`.
_PATTERNS_BY_DIR = {
    "include": r"(?:^|/)include/(.+)|^(?:[^/]+/)?([^/]+\.h)$",
    "bin": r"(?:^|/)([^/]+\.dll)$|(?:^|/)bin/([^/]+\.exe)$",
    IMPORT_LIB_DIR: r"(?:^|/)([^/]+\.lib)$",
    "python": r"^[^/]+/python/([^/]+\.whl)$",
}


def make_windows_kind(library: Library) -> Kind:
    stem = library.dll_stem
    return replace(
        library.make_kind(),
        marker_globs=(f"include/{library.headers}", f"bin/{stem}*.dll", f"{IMPORT_LIB_DIR}/{stem}*.lib"),
        make_path_mapper=partial(library.make_path_mapper, _PATTERNS_BY_DIR),
        make_extra_entries=partial(_make_cmake_files, library),
        list_required_files=lambda build: {f"bin/{stem}*.dll": f"{stem}*.dll"},
        check_contents=lambda archives, tree, build, selection: _check_import_library(library, tree),
        list_binaries=partial(_list_binaries, library),
        detect_version=partial(_detect_version, library),
        list_trials=partial(_list_trials, library),
        make_environment=partial(_make_environment, library),
    )


def _find_main_dlls(library: Library, directory: str) -> list[str]:
    return glob_in(f"{directory}/bin", *library.dll_globs)


def _find_import_library(library: Library, tree: Tree) -> str:
    """Return the path of the .lib file that a linker requires, or an empty string if there is none."""
    pattern = rf"{IMPORT_LIB_DIR}/{library.dll_stem}(_[0-9]+)?\.lib"
    return min((path for path in tree if re.fullmatch(pattern, path)), default="")


def _make_cmake_files(library: Library, tree: Tree, build: Build) -> dict[str, Entry | bytes]:
    """Return the files for find_package. NVIDIA's own expect the layout of its zips."""
    import_library = _find_import_library(library, tree)
    dll_paths = [path for path in tree if re.fullmatch(rf"bin/{library.dll_stem}.*\.dll", path)]
    if not import_library or not dll_paths:
        return {}
    main_dll = min(dll_paths, key=len)  # The others add to its name, as cudnn_ops64_9.dll does.
    name = library.cmake_name or library.name
    cmake_target = next(iter(library.cmake_targets), f"{name}::{name}")
    path_prefix = f"lib/cmake/{library.name}/{library.name}-config"
    return {
        f"{path_prefix}.cmake": format_cmake_config_for_dll(name, cmake_target, main_dll, import_library),
        f"{path_prefix}-version.cmake": format_cmake_version(versions.truncate(3, build.version)),
    }


def _check_import_library(library: Library, tree: Tree) -> Iterator[Finding]:
    if not _find_import_library(library, tree):
        yield missing_import_library_warning(library.title)


def _list_binaries(library: Library, build: Build) -> Iterator[BinaryGroup]:
    required_globs = [f"{stem.removeprefix('lib')}64_*.dll" for stem in library.required_stems]
    yield BinaryGroup(tuple(f"bin/{glob}" for glob in (*library.dll_globs, *required_globs)))
    yield BinaryGroup((f"bin/{library.dll_stem}*.dll",), level="note")


def _detect_version(library: Library, directory: str, build: Build) -> str:
    """Return the version that the headers define, and check that the DLL is built for the toolkit's CUDA."""
    main_dlls = _find_main_dlls(library, directory)
    detected = library.read_version(f"{directory}/include", f"{directory}/bin")
    if not main_dlls or not detected:
        raise InvalidProductError(f"has no {library.dll_stem} DLL, or no header that defines its version")
    if library.cuda_version_function and build.cuda:
        number = dlls.call_function(main_dlls[0], library.cuda_version_function)
        built_for = cuda_version_from_number(number) if number else ""
        if not is_cuda_compatible(built_for, build.cuda):
            raise InvalidProductError(f"was built for CUDA {built_for}, not {build.cuda}")
    return detected.version


def _list_trials(library: Library, directory: str, build: Build) -> Iterator[Trial]:
    return dlls.list_dll_trials(library.title, _find_main_dlls(library, directory), f"{directory}/bin")


def _make_environment(library: Library, target: str, build: Build) -> Environment:
    values = {library.root_variable: to_native(target)}
    paths = {
        "PATH": [f"{target}/bin"],
        "INCLUDE": existing_paths(build, target, "include"),
        "LIB": existing_paths(build, target, IMPORT_LIB_DIR),
        "CMAKE_PREFIX_PATH": [target],
    }
    return Environment(
        values, {name: list(map(to_native, directories)) for name, directories in paths.items()}
    )
