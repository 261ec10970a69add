"""Describe a library: headers and shared objects that are built for one CUDA version.

`libraries.py` has a `Library` row for each one, and `Library.make_kind` turns a row into its kind.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from msgspec import Struct

from gpusetup.common import versions
from gpusetup.common.errors import Finding
from gpusetup.common.paths import relative_path
from gpusetup.model.tree import Entry, Tree, link_entry
from gpusetup.products.kinds.build_files import format_cmake_config, format_cmake_version, format_pkg_config
from gpusetup.products.kinds.cuda_versions import cuda_version_from_number, is_cuda_compatible
from gpusetup.products.kinds.inspection import (
    existing_paths,
    header_search_paths,
    list_library_trials,
    make_linker_links,
    read_integer_macros,
)
from gpusetup.products.kinds.kind import (
    Archive,
    BinaryGroup,
    Build,
    DetectedVersion,
    Environment,
    InvalidProductError,
    Kind,
    PartSelection,
    PathMapper,
    PublishedNames,
)
from gpusetup.products.kinds.trial import Trial
from gpusetup.system.files import glob_in, real_path
from gpusetup.system.programs import probe

_MULTIARCH_DIR = r"(?:[^/]+-linux-gnu/)?"
_LIBRARY_FILE = r"(?:stubs/)?lib[^/]+\.(?:a|so(?:\.[0-9]+)*)"
_PLUGIN_AND_GPU_CODE_SUFFIXES = r"so(?:\.[0-9]+)*|bc|ltoir|fatbin|tilelib"
# These match paths in an archive. The group that matches is the path inside the destination directory.
_INCLUDE_PATTERN = rf"(?:^|/)include/{_MULTIARCH_DIR}(.+)|^(?:[^/]+/)?([^/]+\.h)$"
_LIB_PATTERN = (
    rf"(?:^|/)lib(?:64)?/{_MULTIARCH_DIR}"
    rf"({_LIBRARY_FILE}|cmake/.+|[^/.][^/]*\.(?:{_PLUGIN_AND_GPU_CODE_SUFFIXES}))$"
    rf"|^(?:[^/]+/)?({_LIBRARY_FILE})$"
)
_BIN_PATTERN = r"(?:^|/)bin/([^/.][^/]*)$"
_PYTHON_PATTERN = r"^[^/]+/python/([^/]+\.whl)$"
# cuTENSOR's older archives hold a build for each CUDA version, in directories such as lib/11.0.
_PER_CUDA_DIR = r"(?<=/lib/)([0-9]{2}(?:\.[0-9])?)/"
# These match the archives that a library brings from CUDA, and the files in them.
_TOOLKIT_ARCHIVE = r"(?:nvidia_(?:cuda_)?|lib|cuda-)(cublas|nvrtc)(?:_cu[0-9]+)?-[0-9]"
_TOOLKIT_LIBRARY = r"/lib(cublas|nvblas|nvrtc)[^/]*$"
_ADOPTABLE_PATHS = (
    r"(?i)(include|lib|lib64|bin|python|targets|samples|data|docs?|(licen|nvidia_sla)[^/]*)(/|$)"
)
_CALL_FUNCTION_SCRIPT = "import ctypes, sys; print('built for', ctypes.CDLL(sys.argv[1])[sys.argv[2]]())"


class Library(Struct, frozen=True, kw_only=True):
    """Everything that distinguishes one library from the others."""

    name: str
    title: str
    # The file name of its main shared library, up to ".so".
    stem: str
    # A glob for its headers, if it has any.
    headers: str = ""
    # A glob for the headers that may define its version, if they are in a subdirectory.
    version_headers: str = ""
    # The macros that define its major, minor and patch version.
    macros: tuple[str, ...] = ()
    published: PublishedNames = PublishedNames()
    # The toolkit parts that it loads when it runs, each with the first version of the library that does so.
    runtime_parts: dict[str, str] = {}
    loads_parts_late: bool = False  # It loads without them, and opens them when a function needs them.
    # The toolkit parts whose headers it includes, each with the first version that stopped doing so.
    header_parts: dict[str, str] = {}
    # The stems of its other shared libraries that the main one cannot work without.
    required_stems: tuple[str, ...] = ()
    # A function of the library that returns the CUDA version it was built for.
    cuda_version_function: str = ""
    # Its name for CMake's find_package, if that differs from `name`.
    cmake_name: str = ""
    # Its CMake targets, each with its file. The default is NAME::NAME, for the main library.
    cmake_targets: dict[str, str] = {}
    linux_only: bool = False
    is_on_nvidias_site: bool = True
    # For a variant of a product, a sentence that says how it differs from the product itself.
    variant_note: str = ""

    # The remaining fields help to find a copy that gpusetup did not install.

    # Its wheel's directory in site-packages, if that is not under nvidia/.
    wheel_dir: str = ""
    # Globs for the directories into which people unpack it on Linux.
    usual_dirs: tuple[str, ...] = ()
    # Globs for the directories in Program Files into which NVIDIA's installer puts it.
    program_files_dirs: tuple[str, ...] = ()

    @property
    def wheel_name(self) -> str:
        """The name of its wheel as a .dist-info directory spells it, without the _cu12."""
        return f"{self.published.wheel}{self.published.wheel_suffix}".replace("-", "_")

    @property
    def root_variable(self) -> str:
        """The environment variable that names its directory, such as CUDNN_ROOT."""
        return f"{self.name.upper().replace('-', '_')}_ROOT"

    @property
    def dll_stem(self) -> str:
        """The start of the names of its DLLs on Windows."""
        return self.stem.removeprefix("lib")

    @property
    def dll_globs(self) -> tuple[str, ...]:
        """The globs for its main DLL, such as cudnn64_9.dll, nvinfer_10.dll or cutensor.dll."""
        return tuple(f"{self.dll_stem}{suffix}.dll" for suffix in ("64_[0-9]*", "_[0-9]*", ""))

    def make_kind(self) -> Kind:
        sources = ["nvidia"] if self.is_on_nvidias_site else []
        if self.published.conda:
            sources.append("conda-forge")
        if self.published.wheel:
            sources.append("pypi")
        return Kind(
            name=self.name,
            title=self.title,
            sources=tuple(sources),
            published=self.published,
            is_library=True,
            required_toolkit_parts=self._list_toolkit_parts,
            loaded_toolkit_parts=self._list_loaded_parts,
            loads_parts_late=self.loads_parts_late,
            variant_note=self.variant_note,
            marker_globs=(*([f"include/{self.headers}"] if self.headers else []), f"lib*/{self.stem}*"),
            adoptable_paths=_ADOPTABLE_PATHS,
            typical_unpack_ratio=lambda build: 1.5,
            make_path_mapper=self._make_linux_path_mapper,
            make_extra_entries=self._make_extra_entries,
            list_required_files=lambda build: {f"{build.lib_dir}/{self.stem}.so*": f"{self.stem}.so"},
            check_contents=self._check_contents,
            list_binaries=self._list_binaries,
            detect_version=self._detect_version,
            list_trials=self._list_trials,
            make_environment=self._make_environment,
        )

    def read_version(self, include_dir: str, lib_dir: str) -> DetectedVersion | None:
        """Return the version that its headers define, or else the one in its library's file name."""
        headers = glob_in(include_dir, self.version_headers or self.headers) if self.headers else []
        for header in headers:
            if numbers := read_integer_macros(header, self.macros):
                return DetectedVersion(".".join(map(str, numbers)), header)
        for path in glob_in(lib_dir, f"{self.stem}.so*"):
            real_file = real_path(path)
            if match := re.search(r"\.so\.([0-9.]*[0-9])$", real_file):
                return DetectedVersion(match[1], real_file)
        return None

    def make_path_mapper(self, patterns_by_dir: dict[str, str], archive: Archive, build: Build) -> PathMapper:
        """Return the function that sorts an archive's files into the target's directories.

        `patterns_by_dir` has a regular expression for each directory. The last group that matches is the
        file's path inside that directory.
        """
        chosen_cuda = _choose_per_cuda_dir(archive, build.cuda)
        # An archive of cuBLAS or NVRTC is here only to be loaded. Programs must link with their toolkit's.
        toolkit_part = find_toolkit_part(archive.name)
        licence_dir = f"licenses/{toolkit_part or self.name}"

        def map_path(path: str) -> str | None:
            # A directory is skipped: its name would be mistaken for a header's.
            if archive.entries.get(path, Entry()).type == "directory":
                return None
            if per_cuda_dir := re.search(_PER_CUDA_DIR, path):
                if per_cuda_dir[1] != chosen_cuda:
                    return None
                path = re.sub(_PER_CUDA_DIR, "", path)
            if re.search(r"(^|/)(samples|docs?|data|share/src)/", path) or path.endswith(".py"):
                return None
            if licence := re.search(r"(?i)(?:^|/)((?:LICENSE|NVIDIA_SLA)[^/]*\.txt|LICENSE)$", path):
                return f"{licence_dir}/{licence[1]}"
            if toolkit_part and not re.search(r"\.so\.[0-9.]+$|\.dll$", path):
                return None
            for directory, pattern in patterns_by_dir.items():
                if match := re.search(pattern, path):
                    return f"{directory}/{match[match.lastindex or 0]}"
            return None

        return map_path

    def _make_linux_path_mapper(self, archive: Archive, build: Build) -> PathMapper:
        patterns = {
            build.include_dir: _INCLUDE_PATTERN,
            build.lib_dir: _LIB_PATTERN,
            "bin": _BIN_PATTERN,
            "python": _PYTHON_PATTERN,
        }
        return self.make_path_mapper(patterns, archive, build)

    def _list_toolkit_parts(self, version: str) -> tuple[str, ...]:
        parts = [part for part, until in self.header_parts.items() if versions.is_older(version, until)]
        return (*self._list_loaded_parts(version), *parts)

    def _list_loaded_parts(self, version: str) -> tuple[str, ...]:
        return tuple(
            part for part, since in self.runtime_parts.items() if not versions.is_older(version, since)
        )

    def _make_extra_entries(self, tree: Tree, build: Build) -> dict[str, Entry | bytes]:
        """Return the links, and the files for pkg-config and CMake, that a download may omit."""
        own_files = {path: entry for path, entry in tree.items() if not re.search(_TOOLKIT_LIBRARY, path)}
        entries = make_linker_links(own_files, build.lib_dir)
        # A .deb has only cudnn_v9.h. Its cudnn.h comes from the package manager's alternatives.
        for path in tree:
            match = re.fullmatch(r"(.*)_v[0-9]+\.h", path)
            if match and f"{match[1]}.h" not in tree:
                entries[f"{match[1]}.h"] = link_entry(os.path.basename(path))
        if _has_headers(tree, build):
            entries[f"{build.lib_dir}/pkgconfig/{self.name}.pc"] = format_pkg_config(
                self.name, build.version, stem=self.stem, include_dir=build.include_dir, lib_dir=build.lib_dir
            )
            entries |= self._make_cmake_files({*tree, *entries}, build)
        if not build.is_in_toolkit:
            entries["lib64"] = link_entry("lib")
        return entries

    def _make_cmake_files(self, paths: set[str], build: Build) -> dict[str, bytes]:
        """Return the files for find_package, or none if NVIDIA's own are there and will work."""
        name = self.cmake_name or self.name
        directory = f"{build.lib_dir}/cmake/{self.name}"
        targets = self.cmake_targets or {f"{name}::{name}": f"{self.stem}.so"}
        present_targets = {
            target: file for target, file in targets.items() if f"{build.lib_dir}/{file}" in paths
        }
        default_config = f"{directory}/{self.name}-config.cmake"
        shipped_configs = paths & {f"{directory}/{name}Config.cmake", default_config}
        # NVIDIA's files require every target's library. They also expect bin next to lib, which is not so in
        # a toolkit.
        is_bin_elsewhere = build.is_in_toolkit and any(path.startswith("bin/") for path in paths)
        if shipped_configs and present_targets == targets and not is_bin_elsewhere:
            return {}
        # A config file of NVIDIA's would not work here, so it is overwritten.
        config_path = min(shipped_configs, default=default_config)
        version_path = config_path.replace(".cmake", "-version.cmake")
        return {
            config_path: format_cmake_config(name, present_targets, build.include_dir, build.lib_dir),
            version_path: format_cmake_version(versions.truncate(3, build.version)),
        }

    def _check_contents(
        self, archives: Sequence[Archive], tree: Tree, build: Build, selection: PartSelection
    ) -> Iterator[Finding]:
        if not _has_headers(tree, build) and not self.variant_note:
            message = f"this build of {self.title} has no headers, so nothing can be compiled against it"
            yield Finding("warning", message, "Another source or version may have them.")
        for file in self.cmake_targets.values():
            if f"{build.lib_dir}/{file}" not in tree:
                message = f"this build of {self.title} has no {file}, so nothing can be linked with that"
                yield Finding("warning", message, "Another source or version may have it.")

    def _list_binaries(self, build: Build) -> Iterator[BinaryGroup]:
        """Yield the libraries that must load, and then the others whose names begin with the stem."""
        yield BinaryGroup(tuple(f"{build.lib_dir}/{stem}.so" for stem in (self.stem, *self.required_stems)))
        yield BinaryGroup((f"{build.lib_dir}/{self.stem}?*.so",), level="note")

    def _detect_version(self, directory: str, build: Build) -> str:
        """Return the version on disk, and check that the headers, the library and the toolkit agree."""
        lib_dir = f"{directory}/{build.lib_dir}"
        libraries = [path for path in glob_in(lib_dir, f"{self.stem}.so*") if os.path.isfile(path)]
        detected = self.read_version(f"{directory}/{build.include_dir}", lib_dir)
        if not libraries or not detected:
            raise InvalidProductError(f"has no {self.stem}.so")
        # There are no headers in lib_dir, so this reads the version in the library's file name.
        in_file_name = self.read_version(lib_dir, lib_dir)
        if in_file_name and not versions.can_be_same(in_file_name.version, detected.version):
            raise InvalidProductError(
                f"mixes headers of {detected.version} with a library of {in_file_name.version}"
            )
        if self.cuda_version_function and build.cuda:
            built_for = _query_cuda_version(libraries[0], self.cuda_version_function)
            if not is_cuda_compatible(built_for, build.cuda):
                raise InvalidProductError(f"was built for CUDA {built_for}, not {build.cuda}")
        return detected.version

    def _list_trials(self, directory: str, build: Build) -> Iterator[Trial]:
        lib_dir = f"{directory}/{build.lib_dir}"
        return list_library_trials(self.title, glob_in(lib_dir, f"{self.stem}*.so.*"), [lib_dir])

    def _make_environment(self, target: str, build: Build) -> Environment:
        include_dir = f"{target}/{build.include_dir}"
        lib_dir = f"{target}/{build.lib_dir}"
        if build.is_in_toolkit and os.path.isdir(f"{target}/lib64"):
            # These are the paths in the toolkit's own environment, so no directory is listed twice.
            include_dir = f"{target}/include"
            lib_dir = f"{target}/lib64"
        if not build.is_in_toolkit:
            header_paths = {"CPATH": [include_dir]}
        elif target == "/usr":
            # A compiler already searches /usr/include, and the C++ library breaks if it is searched earlier.
            header_paths = header_search_paths([])
        else:
            header_paths = header_search_paths([include_dir])
        paths = {
            "PATH": existing_paths(build, target, "bin"),
            "LD_LIBRARY_PATH": [lib_dir],
            "LIBRARY_PATH": [lib_dir],
            "LD_RUN_PATH": [lib_dir],
            **header_paths,
            "PKG_CONFIG_PATH": existing_paths(build, lib_dir, "pkgconfig"),
            "CMAKE_PREFIX_PATH": [os.path.dirname(f"{target}/{build.lib_dir}")],
        }
        return Environment({self.root_variable: target}, paths)


def find_toolkit_part(archive_name: str) -> str:
    """Return the part of CUDA whose shared libraries an archive has, if it is one that libraries load."""
    match = re.match(_TOOLKIT_ARCHIVE, archive_name)
    return match[1] if match else ""


def find_toolkit_dirs(toolkit: str) -> tuple[str, str]:
    """Return a toolkit's directories of headers and of libraries, relative to it and with links resolved."""
    has_only_lib = os.path.isdir(f"{toolkit}/lib") and not os.path.isdir(f"{toolkit}/lib64")
    include_dir = real_path(f"{toolkit}/include")
    lib_dir = real_path(f"{toolkit}/lib" if has_only_lib else f"{toolkit}/lib64")
    return relative_path(include_dir, toolkit), relative_path(lib_dir, toolkit)


def _has_headers(tree: Tree, build: Build) -> bool:
    return any(path.startswith(f"{build.include_dir}/") for path in tree)


def _choose_per_cuda_dir(archive: Archive, cuda: str) -> str:
    """Return which build to take from an archive that holds several: the best for `cuda`, or else the newest.

    Return an empty string for an archive that holds only one.
    """
    matches = (re.search(_PER_CUDA_DIR, path) for path in archive.entries)
    available = versions.sort(match[1] for match in matches if match)
    compatible = [built_for for built_for in available if cuda and is_cuda_compatible(built_for, cuda)]
    exact = [built_for for built_for in compatible if versions.can_be_same(built_for, cuda)]
    candidates = exact or compatible or available
    return candidates[-1] if candidates else ""


def _query_cuda_version(library: str, function: str) -> str:
    """Return the CUDA version that a library's function reports, or an empty string if the call fails."""
    command = [sys.executable, "-I", "-c", _CALL_FUNCTION_SCRIPT, library, function]
    result = probe(command, {"LD_LIBRARY_PATH": os.path.dirname(library)})
    match = re.search("built for ([0-9]{4,5})$", result.output)
    return cuda_version_from_number(int(match[1])) if match else ""
