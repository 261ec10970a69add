"""Faults of the search paths: which copy wins, and why that may be the wrong one."""

import os
import re
import shlex
from collections.abc import Iterator

from msgspec import Struct

from gpusetup.errors import Finding
from gpusetup.host import loader, sysroot
from gpusetup.host.products import Product
from gpusetup.system.programs import probe

DEFAULT_LINK = "/usr/local/cuda"
_PROGRAMS = ("nvcc", "ncu", "nsys")
_LIBRARIES = ("libcuda", "libcudart", "libcudnn", "libcupti", "libnccl", "libnvinfer")


class Winner(Struct, frozen=True):
    name: str
    path: str
    shadowed: list[str]


def winners() -> list[Winner]:
    search = loader.folders()
    found = {name: sysroot.programs_named(name) for name in _PROGRAMS}
    for stem in _LIBRARIES:
        for soname, copies in loader.copies(stem, search).items():
            found[soname] = list({sysroot.real(copy): copy for copy in copies[::-1]}.values())[::-1]
    return [Winner(name, copies[0], copies[1:]) for name, copies in found.items() if copies]


def check(found: list[Winner], installs: list[Product]) -> Iterator[Finding]:
    for variable in ("PATH", "LD_LIBRARY_PATH"):
        entries = os.environ.get(variable, "").split(":")
        if len(entries) > 1 and "" in entries:
            squeezed = f"printf %s \"${variable}\" | tr -s : | sed 's/^://; s/:$//'"
            fix = f'export {variable}="$({squeezed})"'
            yield Finding("warning", f"{variable} has an empty entry, which means the current folder", fix)
    for winner in found:
        if winner.name == "libcuda.so.1" and "/stubs/" in winner.path:
            fix = "It is for linking only: take its folder off LD_LIBRARY_PATH and /etc/ld.so.conf.d."
            yield Finding("error", f"{winner.path} is a stub, and is loaded in place of the driver", fix)
        elif winner.shadowed:
            yield _shadowing(winner)
        if winner.name in _PROGRAMS:
            yield from _check_program(winner)
    yield from _check_toolkits(found, [product for product in installs if product.kind == "cuda"])


def _shadowing(winner: Winner) -> Finding:
    variable = "PATH" if winner.name in _PROGRAMS else "LD_LIBRARY_PATH"
    hidden = ", ".join(map(_with_real_name, winner.shadowed))
    fix = f"To use the other: {_prepend(variable, os.path.dirname(winner.shadowed[0]))}"
    return Finding("warning", f"{_with_real_name(winner.path)} wins over {hidden}", fix)


def _with_real_name(path: str) -> str:
    real = os.path.basename(sysroot.real(path))
    return path if real == os.path.basename(path) else f"{path} ({real})"


def _check_program(winner: Winner) -> Iterator[Finding]:
    real = sysroot.real(winner.path)
    ran = probe([real, "--version"], timeout=10)
    if not ran.ok or re.search("not found|not installed", ran.output):
        fix = "Remove it, or install the product that it looks for: gpusetup init nsight-compute"
        fix = fix if winner.name == "ncu" else "Install it again, or take it off PATH."
        yield Finding("error", f"{winner.path} is on PATH but does not work: it {ran.failure}", fix)
    elif os.path.exists(f"{real}.profile") and not sysroot.exists(f"{winner.path}.profile"):
        message = f"{winner.path} is a link to nvcc, and through it nvcc cannot find its headers"
        yield Finding("error", message, _prepend("PATH", os.path.dirname(real)))


def _check_toolkits(found: list[Winner], toolkits: list[Product]) -> Iterator[Finding]:
    """PATH, CUDA_HOME and the default link are three routes that should lead to one toolkit."""
    routes = {f"{winner.name} on PATH": winner.path for winner in found if winner.name == "nvcc"}
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        value = os.environ.get(variable)
        if value and sysroot.exists(value):
            routes[variable] = value
        elif value:
            yield Finding("warning", f"{variable} is {value}, which does not exist", f"unset {variable}")
    routes[DEFAULT_LINK] = DEFAULT_LINK
    roots = {route: sysroot.real(path).removesuffix("/bin/nvcc") for route, path in routes.items()}
    reached = {
        route: toolkit for route, root in roots.items() for toolkit in toolkits if toolkit.path == root
    }
    if len({toolkit.path for toolkit in reached.values()}) > 1:
        ways = "; ".join(f"{route} is CUDA {one.version} in {one.path}" for route, one in reached.items())
        chosen = list(reached.values())[-1].path
        fix = f"export CUDA_HOME={shlex.quote(chosen)}; {_prepend('PATH', f'{chosen}/bin')}"
        yield Finding("warning", f"builds may mix toolkits: {ways}", fix)
    for toolkit in [] if "nvcc on PATH" in routes else list(reached.values())[:1]:
        if os.path.exists(f"{toolkit.path}/bin/nvcc"):
            yield Finding(
                "note",
                f"the nvcc of CUDA {toolkit.version} is not on PATH",
                _prepend("PATH", f"{toolkit.path}/bin"),
            )


def _prepend(variable: str, folder: str) -> str:
    return f'export {variable}={shlex.quote(folder)}"${{{variable}:+:${variable}}}"'
