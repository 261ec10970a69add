"""The parts of a CUDA toolkit: NVIDIA's components for each, and its files where they come mixed."""

import re

from msgspec import Struct


class Part(Struct, frozen=True):
    components: tuple[str, ...]
    files: str = ""  # how names directly in bin, include and lib begin; a regular expression
    needs: tuple[str, ...] = ()


PARTS = {
    "compiler": Part(("cuda_nvcc", "cuda_crt", "libnvvm", "libnvptxcompiler"), needs=("runtime",)),
    "runtime": Part(("cuda_cudart", "cuda_cccl", "cccl", "cuda_culibos")),
    "cupti": Part(("cuda_cupti",), "(lib)?(cupti|nvperf|pcsampling|checkpoint)"),
    "nvrtc": Part(("cuda_nvrtc",), "(lib)?nvrtc"),
    "nvtx": Part(("cuda_nvtx",), "(lib)?(nvToolsExt|nvtx)"),
    "nvml": Part(("cuda_nvml_dev",), "nvml|libnvidia-ml"),
    "profiler-api": Part(("cuda_profiler_api",)),
    "nvjitlink": Part(("libnvjitlink",), "(lib)?nvJitLink"),
    "nvfatbin": Part(("libnvfatbin",), "libnvfatbin|nvFatbin"),
    "cufile": Part(("libcufile",), "(lib)?cufile"),
    "cublas": Part(("libcublas",), "(lib)?(cublas|nvblas)"),
    "cufft": Part(("libcufft",), "(lib)?cufft|cudalibxt"),
    "curand": Part(("libcurand",), "(lib)?curand"),
    "cusolver": Part(("libcusolver",), "(lib)?cusolver|lib(lapack|metis)_static", ("cublas", "cusparse")),
    "cusparse": Part(("libcusparse",), "(lib)?cusparse", ("nvjitlink",)),
    "npp": Part(("libnpp",), "(lib)?npp"),
    "nvjpeg": Part(("libnvjpeg",), "(lib)?nvjpeg"),
    "binutils": Part(
        ("cuda_cuobjdump", "cuda_cuxxfilt", "cuda_nvdisasm", "cuda_nvprune"),
        r"cuobjdump|cu\+\+filt|nvdisasm|nvprune",
    ),
    "sanitizer": Part(("cuda_sanitizer_api", "cuda_memcheck"), "compute-sanitizer|cuda-memcheck"),
    "gdb": Part(("cuda_gdb",), "cuda-gdb"),
    "nvprof": Part(("cuda_nvprof",), "nvprof|lib(acc|cu)inj", ("cupti",)),
}
GROUPS = {
    "math": ("cublas", "cufft", "curand", "cusolver", "cusparse", "npp", "nvjpeg"),
    "tools": ("binutils", "sanitizer", "gdb", "nvprof"),
}
_NOT_BY_DEFAULT = ("sanitizer", "gdb", "nvprof")

PART_OF_COMPONENT = {component: name for name, part in PARTS.items() for component in part.components}


def choose_parts(named: tuple[str, ...]) -> tuple[str, ...]:
    chosen = {part for name in named for part in GROUPS.get(name, (name,))} or PARTS.keys() - _NOT_BY_DEFAULT
    while more := {need for part in chosen for need in PARTS[part].needs} - chosen:
        chosen |= more
    return tuple(part for part in PARTS if part in chosen)


def part_of_file(name: str) -> str:
    return next((part for part, facts in PARTS.items() if facts.files and re.match(facts.files, name)), "")
