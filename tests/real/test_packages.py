"""Test building other people's packages from PyPI's source distributions, each with one `exec --for` line.

No system toolkit is in sight. A large package builds only a few of its files.
"""

import os
import shlex
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from pypi_simple import PyPISimple
from support.machine import Machine, require_namespaces, require_programs, write

pytestmark = pytest.mark.packages

TORCH = "torch==2.14.1"
HIDE_TOOLKITS = (
    'for path in /usr/local/cuda*/; do [ ! -d "$path" ] || mount -t tmpfs none "$path"; done; exec "$@"'
)
# With these, scikit-build-core keeps the objects that it is told to build, and installs none.
SCIKIT_BUILD = "-Cbuild-dir=build -Cinstall.components=none"
PIP = "pip install --no-build-isolation --no-deps --target out {source}"
UV_PIP = "uv pip install --no-build-isolation --no-deps --target out {source}"
# A file with code for the GPU has this section. One that only calls the driver has the stub's soname.
GPU_CODE = b".nv_fatbin"
DRIVER = b"libcuda.so.1"


@dataclass
class Build:
    package: str
    version: str
    for_env: str  # "torch" and "empty" are venvs, "lock" is a uv project, and anything else is given to --for
    command: str
    product: str  # a glob for a file that the build makes
    content: bytes = GPU_CODE
    left_out: tuple[str, ...] = ()  # globs for the sources to delete, where the build takes what it finds


BUILDS = [
    Build("pycuda", "2026.1", "lock", "uv sync", ".venv/**/pycuda/_driver*.so", DRIVER),
    Build(
        "torch-scatter",
        "2.1.2",
        "torch",
        PIP,
        "out/torch_scatter/_scatter_cuda*.so",
        left_out=("csrc/segment_*.cpp", "csrc/version.cpp"),
    ),
    Build(
        "llama-cpp-python",
        "0.3.38",
        "torch",
        f"CMAKE_ARGS=-DGGML_CUDA=ON uv build --wheel {{source}} {SCIKIT_BUILD} "
        "-Ccmake.targets=vendor/llama.cpp/ggml/src/ggml-cuda/CMakeFiles/ggml-cuda.dir/acc.cu.o",
        "**/acc.cu.o",
    ),
    Build(
        "lightgbm",
        "4.7.0",
        "torch",
        # By default it asks for a static NCCL, which the wheel does not have.
        "CMAKE_ARGS='-DUSE_CUDA=ON -DBUILD_WITH_SHARED_NCCL=ON' "
        f"pip wheel --no-deps {{source}} {SCIKIT_BUILD} "
        "-Cbuild.targets=CMakeFiles/lightgbm_objs.dir/src/io/cuda/cuda_tree.cu.o",
        "**/cuda_tree.cu.o",
        b"__nv_relfatbin",
    ),
    Build("torchsort", "0.1.10", "torch", UV_PIP, "out/torchsort/isotonic_cuda*.so"),
    Build(
        "pyvkfft",
        "2025.1.1",
        "empty",
        "VKFFT_BACKEND=cuda uv pip install --no-deps {source}",
        ".venv/**/_vkfft_cuda*.so",
        DRIVER,
    ),
    Build(
        "pyscamp",
        "4.0.3",
        "torch 2.14",
        "BUILDING_PYSCAMP=ON cmake -S {source} -B build -G Ninja -DBUILD_PYTHON_MODULE=ON && "
        "ninja -C build $(ninja -C build -t targets all | grep -oE '^[^:]*/qt_kernels[.]cu[.]o')",
        "build/**/qt_kernels.cu.o",
    ),
    Build(
        "nerfacc",
        "0.5.3",
        "torch",
        PIP,
        "out/nerfacc/csrc*.so",
        left_out=("nerfacc/cuda/csrc/[cgp]*.cu", "nerfacc/cuda/csrc/*.cpp"),
    ),
]


def make_venv(path, *packages):
    subprocess.run([sys.executable, "-m", "venv", path], check=True)
    subprocess.run([path / "bin/pip", "install", "-q", "--no-compile", *packages], check=True)
    return path


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """Return a directory with uv, CMake and Ninja, and no Python."""
    venv = make_venv(tmp_path_factory.mktemp("tools") / "venv", "uv", "cmake", "ninja")
    (venv.parent / "bin").mkdir()
    for name in ("uv", "cmake", "ninja"):
        (venv.parent / "bin" / name).symlink_to(venv / "bin" / name)
    return venv.parent / "bin"


@pytest.fixture(scope="module")
def torch_venv(tmp_path_factory):
    """Return a venv with PyTorch. TORCH_VENV may name one that has it already, with setuptools and wheel."""
    if os.environ.get("TORCH_VENV"):
        return Path(os.environ["TORCH_VENV"])
    return make_venv(tmp_path_factory.mktemp("torch") / "venv", TORCH, "setuptools", "wheel", "numpy")


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def download_source(build, directory):
    with PyPISimple() as index:
        files = index.get_project_page(build.package).packages
        [file] = [file for file in files if file.package_type == "sdist" and file.version == build.version]
        index.download_package(file, directory / file.filename)
    with tarfile.open(directory / file.filename) as archive:
        archive.extractall(directory, filter="data")
    source = directory / file.filename.removesuffix(".tar.gz")
    for pattern in build.left_out:
        for path in source.glob(pattern):
            path.unlink()
    return source


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.package)
def test_a_package_compiles_its_cuda_sources(tmp_path, request, tools, shared_cache, build):
    require_programs("g++", "make")
    require_namespaces()
    machine = Machine(tmp_path)
    machine.cache.parent.mkdir()
    machine.cache.symlink_to(shared_cache)
    del machine.env["GPUSETUP_MIRROR"], machine.env["GPUSETUP_SYSROOT"]
    machine.env |= {
        "PATH": f"{tools}:{os.defpath}",
        "TORCH_CUDA_ARCH_LIST": "8.0",
        "CUDAARCHS": "80",
        "UV_PYTHON": sys.executable,
    }
    machine.wrapper = ["unshare", "-Urm", "sh", "-c", HIDE_TOOLKITS, "sh"]

    def run_uv(*arguments):
        subprocess.run([tools / "uv", *arguments], env=machine.env, cwd=machine.directory, check=True)

    for_env = build.for_env
    if for_env == "torch":
        for_env = request.getfixturevalue("torch_venv")
    elif for_env == "empty":
        run_uv("venv")
        for_env = ".venv"
    elif for_env == "lock":
        requirement = f"{build.package}=={build.version}"
        project = f'[project]\nname = "app"\nversion = "1"\ndependencies = ["{requirement}"]\n'
        write(machine.directory / "pyproject.toml", project)
        run_uv("lock")
        for_env = "."

    command = build.command.replace("{source}", shlex.quote(str(download_source(build, machine.directory))))
    machine("exec", "--for", for_env, "--", "sh", "-c", command, timeout=3600)
    [product] = machine.directory.glob(build.product)
    assert build.content in product.read_bytes()
