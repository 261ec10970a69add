"""cuDNN, NCCL and TensorRT: headers and shared libraries, built for one CUDA."""

import os
import re
import sys
from collections.abc import Iterator

from msgspec import Struct

from gpusetup import versions
from gpusetup.errors import Finding
from gpusetup.kinds.content import find, linker_names, load_libraries, macros
from gpusetup.kinds.kind import Archive, Build, Environment, Kind, NotTheProduct, Place, Reading
from gpusetup.model.tree import Entry, Tree, link
from gpusetup.system.programs import probe

_MULTIARCH = r"(?:[^/]+-linux-gnu/)?"
_FOLDERS = {
    "include": rf"(?:^|/)include/{_MULTIARCH}(.+)|^(?:[^/]+/)?([^/]+\.h)$",
    "lib": rf"(?:(?:^|/)lib(?:64)?/{_MULTIARCH}|^(?:[^/]+/)?)((?:stubs/)?lib[^/]+\.(?:a|so(?:\.[0-9]+)*))$",
    "bin": r"(?:^|/)bin/([^/.][^/]*)$",
    "python": r"^[^/]+/python/([^/]+\.whl)$",
}
_ASK_CUDNN = "import ctypes, sys; print('built for', ctypes.CDLL(sys.argv[1]).cudnnGetCudartVersion())"


class Library(Struct, frozen=True):
    name: str
    title: str
    stem: str  # of its main shared library
    headers: str  # a glob for those that may hold the version
    macros: tuple[str, ...]
    sources: tuple[str, ...] = ("nvidia", "conda-forge")
    loads: tuple[str, ...] = ()  # parts of the toolkit that it needs when it runs
    loads_since: str = "0"

    def toolkit_parts(self, version: str) -> tuple[str, ...]:
        return () if versions.is_older(version, self.loads_since) else self.loads

    def read_version(self, include: str, lib: str) -> Reading | None:
        for header in find(include, self.headers):
            if numbers := macros(header, self.macros):
                return Reading(".".join(map(str, numbers)), header)
        names = (
            re.search(r"\.so\.([0-9.]*[0-9])$", os.path.realpath(path))
            for path in find(lib, f"{self.stem}.so*")
        )
        return next((Reading(name[1], name.string) for name in names if name), None)

    def layout(self, archive: Archive, build: Build) -> Place:
        folders = {"include": build.include, "lib": build.lib}

        def place(path: str) -> str | None:
            if re.search(r"(^|/)(samples|docs?|data)/", path):
                return None
            if licence := re.search(r"(?i)(?:^|/)((?:LICENSE|NVIDIA_SLA)[^/]*\.txt|LICENSE)$", path):
                return f"licenses/{self.name}/{licence[1]}"
            for folder, pattern in _FOLDERS.items():
                found = re.search(pattern, path)
                if found and not path.endswith(".py"):
                    return f"{folders.get(folder, folder)}/{found[1] or found[2]}"
            return None

        # Files and links only: a folder would be taken for a header's name.
        return lambda path: None if archive.entries.get(path, Entry()).type == "folder" else place(path)

    def additions(self, tree: Tree, build: Build) -> dict[str, Entry | bytes]:
        added = linker_names(tree, build.lib)
        # A .deb has only cudnn_v9.h; its cudnn.h comes from the package manager's alternatives.
        for suffixed in filter(None, (re.fullmatch(r"(.*)_v[0-9]+\.h", key) for key in tree)):
            if f"{suffixed[1]}.h" not in tree:
                added[f"{suffixed[1]}.h"] = link(os.path.basename(suffixed[0]))
        return added if build.guest else added | {"lib64": link("lib")}

    def identify(self, root: str, build: Build) -> str:
        include, lib = f"{root}/{build.include}", f"{root}/{build.lib}"
        libraries = [path for path in find(lib, f"{self.stem}.so*") if os.path.isfile(path)]
        reading = self.read_version(include, lib)
        if not libraries or not reading:
            raise NotTheProduct(f"has no {self.stem}.so")
        named = self.read_version(lib, lib)
        if named and not versions.agree(named.version, reading.version):
            raise NotTheProduct(f"mixes headers of {reading.version} with a library of {named.version}")
        built = _cudnn_built_for(libraries[0]) if self.name == "cudnn" and build.cuda else ""
        if not suits(built, build.cuda):
            raise NotTheProduct(f"was built for CUDA {built}, not {build.cuda}")
        return reading.version

    def exercise(self, target: str, build: Build) -> Iterator[Finding]:
        lib = f"{target}/{build.lib}"
        yield from load_libraries(find(lib, f"{self.stem}*.so.*"), [lib, *build.beside])

    def environment(self, target: str, build: Build) -> Environment:
        include, lib = f"{target}/{build.include}", f"{target}/{build.lib}"
        paths = {"LD_LIBRARY_PATH": [lib], "LIBRARY_PATH": [lib], "CPATH": [include]}
        if build.guest:  # nvcc finds a toolkit's own headers, and CPATH would expose them all
            paths = {"LD_LIBRARY_PATH": [f"{target}/lib64" if os.path.isdir(f"{target}/lib64") else lib]}
        return Environment({f"{self.name.upper()}_ROOT": target}, paths | {"PATH": find(target, "bin")})

    def kind(self) -> Kind:
        return Kind(
            name=self.name,
            title=self.title,
            marks=(f"include/{self.headers}", f"lib*/{self.stem}*"),
            own_paths=r"(?i)(include|lib|lib64|bin|python|targets|samples|data|docs?|(licen|nvidia_sla)[^/]*)(/|$)",
            sources=self.sources,
            library=True,
            toolkit_parts=self.toolkit_parts,
            layout=self.layout,
            additions=self.additions,
            essentials=lambda build: {f"{build.lib}/{self.stem}.so*": f"{self.stem}.so"},
            identify=self.identify,
            exercise=self.exercise,
            environment=self.environment,
        )


def suits(built_for: str, cuda: str) -> bool:
    """Whether a library's build works with a toolkit. From 11 on, any minor of the same major does."""
    if not built_for or not cuda:
        return True
    fields = 1 if versions.fields(cuda) >= (11,) else 2
    return versions.agree(versions.first(fields, built_for), versions.first(fields, cuda))


def cuda_in_name(file_name: str) -> str:
    """The CUDA that one of NVIDIA's file names says it is for."""
    found = re.search(
        r"[-+_.]cu(?:da)?-?([0-9]{1,2}(?:\.[0-9]\b)?)(?![0-9])|^cudnn-([0-9]+\.[0-9])-linux", file_name
    )
    return (found[1] or found[2]) if found else ""


def toolkit_folders(toolkit: str) -> tuple[str, str]:
    """Where a toolkit really keeps headers and libraries, relative to it."""
    lib = "lib" if os.path.isdir(f"{toolkit}/lib") and not os.path.isdir(f"{toolkit}/lib64") else "lib64"
    include, lib = (
        os.path.relpath(os.path.realpath(f"{toolkit}/{name}"), toolkit) for name in ("include", lib)
    )
    return include, lib


def _cudnn_built_for(library: str) -> str:
    ran = probe(
        [sys.executable, "-I", "-c", _ASK_CUDNN, library], {"LD_LIBRARY_PATH": os.path.dirname(library)}
    )
    number = re.search("built for ([0-9]{4,5})$", ran.output)
    return f"{int(number[1]) // 1000}.{int(number[1]) % 1000 // 10}" if number else ""


LIBRARIES = (
    Library(
        "cudnn",
        "cuDNN",
        "libcudnn",
        "cudnn*.h",
        ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"),
        loads=("cublas", "nvrtc"),
        loads_since="8",
    ),
    Library("nccl", "NCCL", "libnccl", "nccl*.h", ("NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH")),
    Library(
        "tensorrt",
        "TensorRT",
        "libnvinfer",
        "NvInfer*.h",
        ("NV_TENSORRT_MAJOR", "NV_TENSORRT_MINOR", "NV_TENSORRT_PATCH"),
        sources=("nvidia",),
    ),
)
