"""Find out what a Linux program or shared library is missing, by running glibc's loader on it.

`pe.py` is the counterpart for Windows.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from gpusetup.products.kinds.inspection import DRIVER_SONAME_PATTERN
from gpusetup.system.identity import current_platform
from gpusetup.system.limits import UNLIMITED, available_address_space
from gpusetup.system.programs import probe

_LOADERS = {"linux-x86_64": "/lib64/ld-linux-x86-64.so.2", "linux-sbsa": "/lib/ld-linux-aarch64.so.1"}
_STATUS_NOT_DYNAMIC = 1  # the loader's exit status when --verify is given a static program
_OUT_OF_MEMORY = "failed to map segment|cannot map zero-fill pages|Cannot allocate memory"
_PLATFORMS = {62: "linux-x86_64", 183: "linux-sbsa", 21: "linux-ppc64le"}  # by the header's e_machine


class LoaderTrace(Struct, frozen=True):
    """What the loader reports about one file and its dependencies."""

    failure: str = ""  # how the loader failed, if it could not process the file
    exceeds_ulimit: bool = False  # whether that was for lack of address space, which is limited here
    missing_sonames: Sequence[str] = ()  # such as libz.so.1; the driver's libraries are not counted
    # Each soname that is too old, with the symbol version that it does not define, such as GLIBC_2.38.
    missing_versions: Sequence[tuple[str, str]] = ()


def read_platform(path: str) -> str:
    """Return the platform that an ELF file is built for, or an empty string for any other file."""
    with suppress(OSError), open(path, "rb") as file:
        header = file.read(20)
        if header.startswith(b"\x7fELF") and len(header) == 20:
            return _PLATFORMS.get(int.from_bytes(header[18:], "little"), "another processor")
    return ""


def has_glibc_loader() -> bool:
    return os.path.exists(_LOADERS.get(current_platform(), ""))


def trace_dependencies(path: str, search_dirs: Sequence[str]) -> LoaderTrace:
    """Resolve a file's dependencies as ldd does, looking in `search_dirs` first.

    Unlike a real load, this continues after a missing library, and runs none of the file's code.
    """
    loader = _LOADERS[current_platform()]
    verified = probe([loader, "--verify", path])
    if verified.exit_status == _STATUS_NOT_DYNAMIC and ".so" not in os.path.basename(path):
        # The loader would start a static program instead of tracing it.
        return LoaderTrace()
    user_dirs = [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry.startswith("/")]
    library_path = ":".join([*search_dirs, *user_dirs])
    result = probe(["env", "LD_TRACE_LOADED_OBJECTS=1", loader, "--library-path", library_path, path])
    not_found = re.findall(r"(?m)^\s+(\S+) => not found$", result.output)
    is_out_of_memory = not result.ok and bool(re.search(_OUT_OF_MEMORY, result.output))
    return LoaderTrace(
        failure="" if result.ok else result.failure_text,
        exceeds_ulimit=is_out_of_memory and available_address_space() != UNLIMITED,
        missing_sonames=[soname for soname in not_found if not re.fullmatch(DRIVER_SONAME_PATTERN, soname)],
        missing_versions=re.findall(r"([^/ ]+): version `(\S+)' not found", result.output),
    )
