"""Map each entry of a CUDA download, from any source, to its place in a tree like /usr/local/cuda.

A "component" here is one of NVIDIA's pieces of a release, such as cuda_nvcc. See `cuda_parts.py`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from gpusetup.common import versions
from gpusetup.common.errors import Finding
from gpusetup.model.tree import DIRECTORY, Entry, Tree, link_entry
from gpusetup.products.kinds.build_files import format_pkg_config
from gpusetup.products.kinds.cuda_parts import (
    OTHER_PART,
    STATIC_PART,
    describe_unknown_components,
    part_of_component,
    part_of_file,
    part_of_moved_header,
    parts_in_component,
)
from gpusetup.products.kinds.driver_stub import make_driver_stub
from gpusetup.products.kinds.inspection import make_linker_links
from gpusetup.products.kinds.kind import Archive, Build, PartSelection, PathMapper

NVCC_WRAPPER = "libexec/nvcc"
_WRAPPER_TEXT = b"""#!/bin/sh
# nvcc looks for its toolkit beside the name that it is called by, so a link to it cannot compile.
exec "$(dirname -- "$(readlink -f -- "$0")")/../bin/nvcc" "$@"
"""

INNER_RUNFILE_PATTERN = r"run_files/cuda-linux[^/]*\.run"
LICENCE_PATTERN = r"(?:LICENSE|License|EULA)(?:\.txt)?"
_TOP_DIRS = "bin|include|lib|lib64|nvvm|nvvmx|targets|extras|share|compute-sanitizer|Sanitizer"
_RUNFILE_COMPONENT_PATH = r"builds/(?!cuda-toolkit/|cublas/)([^/]+)/(.+)"
# The forms that a path in an archive can have. Each pattern has two groups: the component, which is empty
# if the path does not name one, and the path inside the toolkit.
_ARCHIVE_PATHS = (
    rf"{INNER_RUNFILE_PATTERN}/()(.+)",  # runfiles up to 10.0
    r"builds/(?:cuda-toolkit|cublas)/()(.+)",  # runfiles of 10.1 and 10.2
    _RUNFILE_COMPONENT_PATH,  # runfiles from 11.0
    rf"builds/()({LICENCE_PATTERN})",
    r"(\w+)-linux-[^/]+-archive/(.+)",  # NVIDIA's archives of one component
    rf"info/licenses/()(?:[^/]+/)?({LICENCE_PATTERN})",  # conda
    rf"[^/]+\.dist-info/(?:licenses/)?()({LICENCE_PATTERN})",  # wheels
    r"nvidia/cu[0-9]+/cccl/()(lib/.+)",
    # Any other archive, with the toolkit at its top or a few directories down.
    r"(?!builds/|run_files/|info/)(?:usr/local/[^/]+/|(?:[^/]+/){0,2}?)"
    rf"()((?:{_TOP_DIRS})(?:/.+)?|{LICENCE_PATTERN}|version\.txt)",
)
_EXCLUDED_PATHS = (
    r"bin/(nvvp|computeprof|nsight.*|nv-nsight.*|ncu.*|nsys.*|cuda-uninstaller|uninstall_.*|cuda-install-.*|\..*)"
    r"|include/include|lib/(lib64|pkgconfig(/.*)?)|extras/(demo_suite|CUPTI/(samples?|docs?))(/.*)?"
    r"|(bin|include|lib|nvvm)/(.*/)?__init__\.py"
)
# The libraries whose pkg-config file NVIDIA's installer does not name after the library itself.
_PKG_CONFIG_NAMES = {"nvJitLink": "nvjitlink"}


def platform_dir(build: Build) -> str:
    """Return the directory that really holds the toolkit's include and lib, such as targets/x86_64-linux."""
    return f"targets/{build.platform.removeprefix('linux-')}-linux"


def make_path_mapper(archive: Archive, build: Build) -> PathMapper:
    package_name = archive_package_name(archive)

    def map_path(path: str) -> str | None:
        # conda-forge's cuda-gdb uses the Python modules of the gdb package, and nothing else from it.
        if package_name == "gdb" and not path.startswith(("share/gdb/", "info/")):
            return None
        return _map_path(path, build, package_name)

    return map_path


def should_extract(path: str, build: Build) -> bool:
    """Return whether an entry is installed, or belongs to a runfile's component that no part lists.

    Such a component is extracted even if it is not selected, so that a warning can name it.
    """
    if _map_path(path, build) is not None:
        return True
    match = re.fullmatch(_RUNFILE_COMPONENT_PATH, path)
    return match is not None and part_of_component(match[1]) == OTHER_PART


def _map_path(archive_path: str, build: Build, package_name: str = "cuda") -> str | None:
    """Return an entry's path in the target, or None if the entry is not installed.

    `package_name` only names the directory for a licence.
    """
    match = first_fullmatch(_ARCHIVE_PATHS, archive_path)
    if not match:
        return None
    component, path = match.groups()
    if re.fullmatch(LICENCE_PATTERN, path):
        return map_licence(path, component, package_name, build)
    is_in_cupti_dir = path.startswith("extras/CUPTI")
    # Every directory of headers or libraries becomes plain include or lib, until the last step below.
    path = re.sub(r"^(?:targets/[^/]+/|extras/CUPTI/)?(include|lib)(?:64)?(?=/|$)", r"\1", path)
    if not re.match(rf"({_TOP_DIRS})(/|$)|version\.txt$", path) or re.fullmatch(_EXCLUDED_PATHS, path):
        return None
    if not is_selected(component, path, build, is_in_cupti_dir=is_in_cupti_dir):
        return None
    if path.startswith("lib/libdevice"):  # conda-forge's runtime packages keep it there
        return f"nvvm/libdevice/{path.removeprefix('lib/')}"
    if re.match("(include|lib)(/|$)", path):
        return f"{platform_dir(build)}/{path}"
    return path


def first_fullmatch(patterns: Iterable[str], path: str) -> re.Match[str] | None:
    for pattern in patterns:
        if match := re.fullmatch(pattern, path):
            return match
    return None


def map_licence(file_name: str, component: str, package_name: str, build: Build) -> str | None:
    """Return a licence's path in the target, or None if nothing of its component is installed."""
    if component and parts_in_component(component, build.version).isdisjoint(build.parts):
        return None
    return f"licenses/{component or package_name}/{file_name}"


def is_selected(component: str, path: str, build: Build, *, is_in_cupti_dir: bool) -> bool:
    """Return whether a file belongs to a selected part. Without a component, its path decides."""
    if component:
        return part_of_component(component) in build.parts or part_of_moved_header(path) in build.parts
    part = "cupti" if is_in_cupti_dir else _part_of_path(path)
    return not part or part in build.parts


def _part_of_path(path: str) -> str:
    """Return a file's part, or an empty string for a file that all parts share, such as a common header."""
    top_dir, _, rest = path.partition("/")
    if top_dir in ("compute-sanitizer", "Sanitizer") or rest.startswith("Sanitizer"):
        return "sanitizer"
    if top_dir in ("share", "extras"):
        return "gdb"
    if top_dir in ("bin", "include", "lib") and (part := part_of_file(rest.removeprefix("stubs/"))):
        return part
    if top_dir in ("bin", "nvvm", "nvvmx", "targets"):
        return "compiler"
    return ""


def archive_package_name(archive: Archive) -> str:
    """Return an archive's file name without its version. The archive's licence is filed under this name."""
    return re.sub(r"[-_][0-9].*|[^\w.+-]", "", archive.name).lstrip(".") or "cuda"


def format_version_json(build: Build) -> bytes:
    document = msgspec.json.encode({"cuda": {"name": "CUDA SDK", "version": build.version}})
    return msgspec.json.format(document, indent=3) + b"\n"


def make_extra_entries(tree: Tree, build: Build) -> dict[str, Entry | bytes]:
    """Return the directories, links and small files that builds expect in a toolkit, and downloads omit."""
    include_dir = f"{platform_dir(build)}/include"
    lib_dir = f"{platform_dir(build)}/lib"
    entries: dict[str, Entry | bytes] = {
        "bin": DIRECTORY,
        include_dir: DIRECTORY,
        lib_dir: DIRECTORY,
        "include": link_entry(include_dir),
        "lib64": link_entry(lib_dir),
        "version.json": format_version_json(build),
    }
    if versions.to_numbers(build.version) < (11, 1) and "version.txt" not in tree:
        entries["version.txt"] = f"CUDA Version {build.version}\n".encode()
    if any(path.startswith(f"{lib_dir}/libcupti.") for path in tree):
        # Old releases of TensorFlow look for CUPTI here.
        entries["extras/CUPTI/include"] = link_entry(f"../../{include_dir}")
        entries["extras/CUPTI/lib64"] = link_entry(f"../../{lib_dir}")
    if build.from_wheels:
        # The nvcc of the wheels looks in lib. Other toolkits get no link, as a target may have its own lib.
        entries["lib"] = link_entry(lib_dir)
    if "bin/nvcc" in tree:
        entries[NVCC_WRAPPER] = _WRAPPER_TEXT
    for library, needed_by in (("libcuda", "bin/nvcc"), ("libnvidia-ml", f"{include_dir}/nvml.h")):
        stub = f"{lib_dir}/stubs/{library}.so"
        if build.from_index and needed_by in tree and stub not in tree:
            entries[stub] = make_driver_stub(library, build.version, build.platform)
    entries |= _make_links_at_standard_paths(tree, build)
    entries |= make_linker_links(tree, lib_dir)
    return entries | _make_pkg_config_files([*tree, *entries], build)


def _make_links_at_standard_paths(tree: Tree, build: Build) -> dict[str, Entry | bytes]:
    """Return a link at the path that NVIDIA's installer uses, for each file that a download has elsewhere."""
    other_locations = {
        "bin/compute-sanitizer": "(compute-sanitizer|Sanitizer)/compute-sanitizer",
        "nvvm/lib64/libnvvm.so": rf"{platform_dir(build)}/lib/libnvvm\.so[.0-9]*",
        "nvvm/include/nvvm.h": rf"{platform_dir(build)}/include/nvvm\.h",
    }
    links: dict[str, Entry | bytes] = {}
    for standard_path, pattern in other_locations.items():
        if standard_path in tree:
            continue
        up_to_root = "../" * standard_path.count("/")
        for path in filter(re.compile(pattern).fullmatch, tree):
            links[standard_path] = link_entry(up_to_root + path)
    return links


def _make_pkg_config_files(paths: list[str], build: Build) -> dict[str, Entry | bytes]:
    """Return a file for each library, named as NVIDIA does (cudart-12.9.pc), and a link to it (cudart.pc)."""
    include_dir = f"{platform_dir(build)}/include"
    lib_dir = f"{platform_dir(build)}/lib"
    library_path = re.compile(rf"{lib_dir}(?P<suffix>/stubs|)/lib(?P<name>(?:cu|nv|npp)[\w-]*)\.so")
    # Shorter paths come last and win. So a stub is used only if there is no real library, as for libcuda.
    lib_suffixes = {}
    shortest_first = sorted(paths, key=len)
    for path in reversed(shortest_first):
        if match := library_path.fullmatch(path):
            lib_suffixes[match["name"]] = match["suffix"]

    release = versions.truncate(2, build.version)
    files: dict[str, Entry | bytes] = {}
    for library, lib_suffix in lib_suffixes.items():
        name = _PKG_CONFIG_NAMES.get(library, library)
        files[f"{lib_dir}/pkgconfig/{name}-{release}.pc"] = format_pkg_config(
            name,
            release,
            stem=f"lib{library}",
            include_dir=include_dir,
            lib_dir=lib_dir,
            lib_suffix=lib_suffix,
        )
        files[f"{lib_dir}/pkgconfig/{name}.pc"] = link_entry(f"{name}-{release}.pc")
    return files


def check_runfile_contents(
    archives: Sequence[Archive], tree: Tree, build: Build, selection: PartSelection
) -> Iterator[Finding]:
    """Yield findings about a runfile's unknown components, and the requested parts that are missing from it.

    This cannot be checked before the download, because only the runfile itself lists its components.
    """
    components = set()
    for archive in archives:
        for path in archive.entries:
            match = re.fullmatch(_RUNFILE_COMPONENT_PATH, path)
            if match and re.match(f"({_TOP_DIRS})/", match[2]):
                components.add(match[1])
    if not components:
        return
    yield from describe_unknown_components(components, build.version, build.parts)
    available_parts = {STATIC_PART}  # Each component includes its own static libraries.
    for component in components:
        available_parts |= parts_in_component(component, build.version)
    missing_parts = [part for part in selection.named if part not in available_parts]
    if missing_parts:
        message = f"the runfile of CUDA {build.version} does not contain: {', '.join(missing_parts)}"
        yield Finding("warning", message, "Leave that out of `parts`, or choose another version.")
