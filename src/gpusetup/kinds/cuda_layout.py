"""Where each entry of any CUDA download belongs in a tree like /usr/local/cuda."""

import json
import re

from gpusetup import versions
from gpusetup.kinds.content import linker_names
from gpusetup.kinds.cuda_parts import PART_OF_COMPONENT, part_of_file
from gpusetup.kinds.kind import Archive, Build, Place
from gpusetup.model.tree import FOLDER, Entry, Tree, link

NVCC_WRAPPER = "libexec/nvcc"
_WRAPPER_TEXT = b"""#!/bin/sh
# nvcc looks for its toolkit beside the name that it is called by, so a link to it cannot compile.
exec "$(dirname -- "$(readlink -f -- "$0")")/../bin/nvcc" "$@"
"""

INNER_RUNFILE = r"run_files/cuda-linux[^/]*\.run"
_TOP = "bin|include|lib|lib64|nvvm|nvvmx|targets|extras|share|compute-sanitizer|Sanitizer"
_LICENCE = r"(?:LICENSE|EULA)(?:\.txt)?"
# Each gives NVIDIA's name for the component, where the path tells it, and the path inside a toolkit.
_SHAPES = (
    rf"{INNER_RUNFILE}/()(.+)",  # runfiles up to 10.0
    r"builds/(?:cuda-toolkit|cublas)/()(.+)",  # 10.1 and 10.2
    r"builds/([^/]+)/(.+)",  # from 11.0
    rf"builds/()({_LICENCE})",
    r"(\w+)-linux-[^/]+-archive/(.+)",
    rf"info/licenses/()(?:[^/]+/)?({_LICENCE})",  # conda
    rf"(?!builds/|run_files/|info/)(?:usr/local/[^/]+/|(?:[^/]+/){{0,2}}?)()((?:{_TOP})(?:/.+)?|{_LICENCE}|version\.txt)",
)
_LEFT_OUT = (
    r"bin/(nvvp|computeprof|nsight.*|nv-nsight.*|ncu.*|nsys.*|cuda-uninstaller|uninstall_.*|cuda-install-.*|\..*)"
    r"|include/include|lib/(lib64|pkgconfig(/.*)?)|extras/(demo_suite|CUPTI/(samples?|docs?))(/.*)?"
)


def target_folder(build: Build) -> str:
    return f"targets/{build.platform.removeprefix('linux-')}-linux"


def place(path: str, build: Build, owner: str = "cuda") -> str | None:
    shape = next(filter(None, (re.fullmatch(shape, path) for shape in _SHAPES)), None)
    if not shape:
        return None
    component, inside = shape.groups()
    if re.fullmatch(_LICENCE, inside):
        wanted = not component or PART_OF_COMPONENT.get(component) in build.parts
        return f"licenses/{component or owner}/{inside}" if wanted else None
    from_cupti = inside.startswith("extras/CUPTI")
    inside = re.sub(r"^(?:targets/[^/]+/|extras/CUPTI/)?(include|lib)(?:64)?(?=/|$)", r"\1", inside)
    if not re.match(rf"({_TOP})(/|$)|version\.txt$", inside) or re.fullmatch(_LEFT_OUT, inside):
        return None
    if component in PART_OF_COMPONENT or path.startswith(f"builds/{component}/"):
        part = PART_OF_COMPONENT.get(component)  # a runfile also holds Nsight, samples and launchers
    else:
        part = "cupti" if from_cupti else _part_by_name(inside)
    if part != "" and part not in build.parts:
        return None
    if inside.startswith("lib/libdevice"):  # where conda-forge's runtime packages keep it
        return f"nvvm/libdevice/{inside[4:]}"
    return f"{target_folder(build)}/{inside}" if re.match("(include|lib)(/|$)", inside) else inside


def _part_by_name(inside: str) -> str:
    """Empty for what every part may need, such as the common headers."""
    top, _, rest = inside.partition("/")
    if top in ("compute-sanitizer", "Sanitizer") or rest.startswith("Sanitizer"):
        return "sanitizer"
    if top in ("share", "extras"):
        return "gdb"
    named = part_of_file(rest.removeprefix("stubs/")) if top in ("bin", "include", "lib") else ""
    return named or ("compiler" if top in ("bin", "nvvm", "nvvmx", "targets") else "")


def layout(archive: Archive, build: Build) -> Place:
    owner = re.sub(r"[-_][0-9].*|[^\w.+-]", "", archive.name).lstrip(".") or "cuda"
    return lambda path: place(path, build, owner)


def additions(tree: Tree, build: Build) -> dict[str, Entry | bytes]:
    home = target_folder(build)
    described = {"cuda": {"name": "CUDA SDK", "version": build.version}}
    added: dict[str, Entry | bytes] = {
        "bin": FOLDER,
        f"{home}/include": FOLDER,
        f"{home}/lib": FOLDER,
        "include": link(f"{home}/include"),
        "lib64": link(f"{home}/lib"),
        "version.json": json.dumps(described, indent=3).encode() + b"\n",
    }
    if versions.fields(build.version) < (11, 1) and "version.txt" not in tree:
        added["version.txt"] = f"CUDA Version {build.version}\n".encode()
    if any(key.startswith(f"{home}/lib/libcupti.") for key in tree):  # where old TensorFlow looks
        added["extras/CUPTI/include"] = link(f"../../{home}/include")
        added["extras/CUPTI/lib64"] = link(f"../../{home}/lib")
    if "bin/nvcc" in tree:
        added[NVCC_WRAPPER] = _WRAPPER_TEXT
    return added | linker_names(tree, f"{home}/lib")
