"""Choose the host compiler for an nvcc: the default g++ if nvcc accepts it, or else another installed one.

The host compiler is the C++ compiler that nvcc calls for the code that runs on the CPU.
"""

import os
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import Finding
from gpusetup.common.paths import join_path
from gpusetup.host.loader import has_symbol_version
from gpusetup.model.receipt import Receipt
from gpusetup.products.compat.compilers import explain_gcc_conflict, find_newest_gcc
from gpusetup.products.kinds.gcc import GCC, symbols_required_by_gcc
from gpusetup.system import sysroot
from gpusetup.system.files import glob_in, is_program
from gpusetup.system.identity import IS_WINDOWS
from gpusetup.system.programs import probe

USES_GCC = not IS_WINDOWS  # on Windows, nvcc accepts only MSVC; see `msvc.py`
# NVCC_CCBIN would be simpler than a flag in this variable, but older releases of nvcc do not read it.
_NVCC_FLAGS_VARIABLE = "NVCC_PREPEND_FLAGS"
_CCBIN_FLAG = r"(?:-ccbin|--compiler-bindir)[= ]+(\S+)"
_COMPILER_VARIABLES = ("NVCC_CCBIN", "CUDAHOSTCXX", "CXX")
_VERSIONED_COMPILER_GLOBS = ("/usr/bin/g++-[0-9]*", "/opt/rh/*toolset-*/root/usr/bin/g++")

# Debian and Ubuntu end the name with the version that -dumpversion prints, so `exec` need not wait for that.
_DEBIAN_COMPILER = r"/usr/bin/\w+-linux-gnu-g(?:\+\+|cc)-([0-9]+)"


class Compiler(Struct, frozen=True):
    """A C++ compiler that nvcc could call."""

    path: str
    # This is empty if the user named the compiler and it is not GCC. Such a compiler is accepted unchecked.
    version: str
    # The version of the glibc headers that it uses. This is empty if it has its own headers.
    glibc: str = ""
    # Whether builds use it anyway, so that no variable has to name it.
    is_default: bool = False


def choose_compiler(cuda: str, installs: Iterable[Receipt], oldest: int = 0) -> Compiler | None:
    """Return a compiler that the nvcc of this CUDA version accepts, or None if the machine has none.

    `installs` are gpusetup's, which may include a GCC. `oldest` is the lowest major version of GCC that the
    code to be built accepts.
    """
    if not USES_GCC:
        return None
    defaults = _find_default_compilers()
    if defaults:
        is_unchecked = not defaults[0].version
        if is_unchecked or all(is_accepted_by_nvcc(compiler, cuda, oldest) for compiler in defaults):
            return defaults[0]
    # Some default is not accepted, or there is none. So whichever compiler is chosen must be named in the
    # variables, even if it is another of the defaults.
    candidates = [replace(compiler, is_default=False) for compiler in defaults if compiler.version]
    candidates += _sort_newest_first(_find_system_compilers())
    candidates += _sort_newest_first(_find_gpusetup_compilers(installs))
    return next((compiler for compiler in candidates if is_accepted_by_nvcc(compiler, cuda, oldest)), None)


def find_default_compiler() -> Compiler | None:
    """Return the compiler that a build in this shell would use."""
    defaults = _find_default_compilers()
    return defaults[0] if defaults else None


def query_compiler(path: str) -> Compiler | None:
    """Return a compiler with its version, or None if neither its name nor its output shows it to be GCC."""
    real_file = sysroot.resolve(path)
    if not is_program(real_file) or "clang" in os.path.basename(real_file):
        return None
    if debian_name := re.fullmatch(_DEBIAN_COMPILER, real_file):
        return Compiler(path, debian_name[1], _read_glibc_header_version())
    program = sysroot.locate(path) if is_program(sysroot.locate(path)) else real_file
    result = probe([program, "-dumpversion"], timeout=10)
    version = result.output.strip()
    if not result.ok or not re.fullmatch(r"[0-9]+(\.[0-9]+)*", version):
        return None
    prefix = os.path.dirname(os.path.dirname(real_file))
    # conda's GCC brings its own glibc headers, so the system's do not matter.
    if glob_in(prefix, "*-conda-linux-gnu/sysroot"):
        return Compiler(path, version)
    return Compiler(path, version, _read_glibc_header_version())


def is_accepted_by_nvcc(compiler: Compiler, cuda: str, oldest: int = 0) -> bool:
    """Return whether the nvcc of this CUDA version accepts the compiler, and it is at least GCC `oldest`."""
    return not compiler.version or not explain_gcc_conflict(cuda, compiler.version, compiler.glibc, oldest)


def choose_compiler_to_pass_to_nvcc(
    toolkit: Receipt, related: Iterable[Receipt], all_installs: Iterable[Receipt]
) -> str:
    """Return the g++ that must be named to a toolkit's nvcc, or an empty string if none has to be.

    The plan's `host_compiler` comes first, then a GCC among the `related` installs, which are used together
    with the toolkit, and then any compiler that nvcc accepts.
    """
    if toolkit.host_compiler or "compiler" not in toolkit.package.parts:
        return toolkit.host_compiler
    related_compilers = _find_gpusetup_compilers(related)
    accepted = [compiler for compiler in related_compilers if is_accepted_by_nvcc(compiler, toolkit.version)]
    chosen = accepted[-1] if accepted else choose_compiler(toolkit.version, all_installs)
    if not chosen or chosen.is_default:
        return ""
    return chosen.path


def choose_gcc_if_missing(cuda: str, installs: Iterable[Receipt], oldest: int = 0) -> str:
    """Return the version of GCC to install for this nvcc, or an empty string if none has to be installed."""
    if not USES_GCC or choose_compiler(cuda, installs, oldest):
        return ""
    return choose_gcc_version(cuda)


def choose_gcc_version(cuda: str) -> str:
    """Return the newest major version of GCC that nvcc accepts, and whose programs this system can run."""
    # Count down to GCC 9, starting at 14 if the tables do not have this CUDA.
    majors = [str(major) for major in range(find_newest_gcc(cuda) or 14, 8, -1)]
    if not majors:  # this nvcc accepts only versions before 9
        majors = [str(find_newest_gcc(cuda))]
    return next(major for major in majors if all(map(has_symbol_version, symbols_required_by_gcc(major))))


def make_compiler_variables(path: str) -> dict[str, str]:
    """Return the variables that make nvcc, CMake and setuptools use this g++, keeping the user's flags."""
    other_flags = re.sub(_CCBIN_FLAG, "", os.environ.get(_NVCC_FLAGS_VARIABLE, "")).strip()
    variables = make_static_compiler_variables(path, other_flags)
    directory, name = os.path.split(path)
    c_compiler = join_path(directory, re.sub(r"[gc]\+\+", "gcc", name))
    if c_compiler != path and is_program(c_compiler):
        variables["CC"] = c_compiler
    return variables


def make_static_compiler_variables(path: str, other_flags: str = "") -> dict[str, str]:
    """Return the variables that select this g++, but not CC, without reading the environment or the disk."""
    quoted_path = f'"{path}"' if " " in path else path
    nvcc_flags = f"-ccbin {quoted_path} {other_flags}".strip()
    return {_NVCC_FLAGS_VARIABLE: nvcc_flags, "CUDAHOSTCXX": path, "CXX": path}


def check_overridden_compilers(chosen: str) -> Iterator[Finding]:
    """Yield a note for each compiler that the user's variables name, other than the chosen one."""
    for name in _list_user_named_compilers():
        if _resolve_program(name) != chosen:
            message = f"{chosen} is used with this nvcc, and not {name}"
            yield Finding("note", message, "To choose another, set `host_compiler` in the plan.")


def _list_user_named_compilers() -> list[str]:
    """Return the names or paths of the compilers in the user's environment variables."""
    names = re.findall(_CCBIN_FLAG, os.environ.get(_NVCC_FLAGS_VARIABLE, ""))
    names += [os.environ[variable] for variable in _COMPILER_VARIABLES if os.environ.get(variable)]
    return list(dict.fromkeys(names))


def _find_default_compilers() -> list[Compiler]:
    """Return the compilers that the user's variables name, and then the one on PATH."""
    compilers = []
    for name in _list_user_named_compilers():
        compilers.append(query_compiler(_resolve_program(name)) or Compiler(name, version=""))
    if on_path := query_compiler(_resolve_program("g++")) or query_compiler(_resolve_program("gcc")):
        compilers.append(on_path)
    return [replace(compiler, is_default=True) for compiler in compilers]


def _find_system_compilers() -> Iterator[Compiler]:
    """Yield every GCC on PATH, and those that distributions install next to their default one."""
    paths = sysroot.glob(*_VERSIONED_COMPILER_GLOBS)
    for directory in sysroot.read_search_path("PATH"):
        paths += glob_in(directory, "g++", "g++-[0-9]*")
    by_real_file = {sysroot.resolve(path): path for path in paths}
    for path in by_real_file.values():
        if compiler := query_compiler(path):
            yield compiler


def _find_gpusetup_compilers(installs: Iterable[Receipt]) -> list[Compiler]:
    """Return the g++ of each of these installs that is a GCC."""
    version_by_path = {
        f"{receipt.target}/{GCC.compiler_path}": receipt.version
        for receipt in installs
        if receipt.kind == GCC.name
    }
    return [Compiler(path, version) for path, version in version_by_path.items() if is_program(path)]


def _resolve_program(name: str) -> str:
    """Return the path that a shell would run for this name, or an empty string if it is not on PATH."""
    if "/" in name:
        return name
    paths = sysroot.find_programs(name)
    return paths[0] if paths else ""


def _sort_newest_first(compilers: Iterable[Compiler]) -> list[Compiler]:
    return sorted(compilers, key=lambda compiler: versions.to_numbers(compiler.version), reverse=True)


def _read_glibc_header_version() -> str:
    header = sysroot.read_text("/usr/include/features.h")
    minor = re.search(r"(?m)^#\s*define\s+__GLIBC_MINOR__\s+([0-9]+)", header)
    return f"2.{minor[1]}" if minor else ""
