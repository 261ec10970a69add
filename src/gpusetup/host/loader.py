"""Where the dynamic loader looks for a library that has no RPATH."""

import os
import re

from gpusetup.host import sysroot
from gpusetup.kinds.content import find

_DEFAULTS = ("/lib/*-linux-gnu", "/usr/lib/*-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


def folders() -> list[str]:
    """In order of search, each once."""
    ordered = [*sysroot.search_path("LD_LIBRARY_PATH"), *configured(), *sysroot.find(*_DEFAULTS)]
    return list(dict.fromkeys(map(sysroot.real, ordered)))


def configured(path: str = "/etc/ld.so.conf", depth: int = 0) -> list[str]:
    found: list[str] = []
    for line in re.sub("#.*", "", sysroot.read(path)).splitlines():
        if line.startswith("include") and depth < 4:
            patterns = (os.path.join("/etc", pattern) for pattern in line.split()[1:])
            found += [
                folder for included in sysroot.find(*patterns) for folder in configured(included, depth + 1)
            ]
        elif line.strip().startswith("/"):
            found.append(sysroot.at(line.strip()))
    return found


def copies(stem: str, search: list[str]) -> dict[str, list[str]]:
    """For each soname of a library, every copy that the loader could take; the winner first."""
    found: dict[str, list[str]] = {}
    for folder in search:
        names = [os.path.basename(path) for path in find(folder, f"{stem}.so.*") if sysroot.exists(path)]
        # A soname is the shortest name of its chain: libcudnn.so.9, libcudart.so.10.1.
        for name in (name for name in names if not any(name.startswith(f"{other}.") for other in names)):
            found.setdefault(name, []).append(f"{folder}/{name}")
    return found
