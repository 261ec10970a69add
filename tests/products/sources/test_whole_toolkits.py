"""Test that a toolkit gets what one index lacks from the other, and a library what it loads."""

import ctypes
import json
import shutil
import subprocess

import pytest
from support import archives, hosts, publishers, replicas
from support.machine import write
from support.publishers import publish_toolkit_wheels
from support.server import reply_with

SUBDIR = "linux-64" if publishers.PROCESSOR == "x86_64" else f"linux-{publishers.PROCESSOR}"


@pytest.fixture(autouse=True)
def mirror(machine, server):
    machine.env |= {"GPUSETUP_MIRROR": server.url, "GPUSETUP_PREFIX": str(machine.prefix)}
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    server.publish("unrelated", "1", b"")


def publish_conda_tools(server, release, *tools):
    """Publish the stub and these tools, and a metapackage that pins them and one more that is missing."""
    pins = [f"cuda-{name} {release}.*" for name in ("cudart", "cuobjdump", "nvdisasm", "nvprune", "gdb")]
    server.publish("cuda-toolkit", release, b"", pins)
    stub = archives.make_conda_package({"lib/stubs/libcuda.so": release})
    server.publish(f"cuda-driver-dev_{SUBDIR}", release, stub)
    for tool in tools:
        program = {f"bin/{tool}": f"#!/bin/sh\necho {release}\n"}
        server.publish(f"cuda-{tool.removeprefix('cuda-')}", release, archives.make_conda_package(program))


def test_one_index_fills_the_other_within_a_release_and_each_file_is_pinned(machine, server):
    publish_toolkit_wheels(server, "13.90.2")
    for release in ("13.89.0", "13.90.1", "13.90.3"):
        publish_conda_tools(server, release, "cuobjdump", "cuda-gdb")
    publish_conda_tools(server, "13.89.1", "nvdisasm")
    plan = machine.plan({"cuda": {"version": "13.90", "parts": ["default", "gdb"]}}, source="auto")
    before = machine.snapshot()
    machine("lock", plan)
    lock = (machine.directory / "plan.yaml.lock").read_text()
    assert "pypi:nvidia-cuda-nvcc/" in lock
    assert "conda-forge:noarch/cuda-cuobjdump-13.90.1" in lock
    machine("fetch", plan, "--to", "fetched")
    machine.delete_state()
    result = machine("apply", plan, "--from", "fetched", "--offline")
    assert "installed from pypi and conda-forge" in result.out
    assert "nvdisasm, nvprune" in result.err
    target = machine.prefix / "cuda-13.90"
    assert (target / "lib64/stubs/libcuda.so").read_text() == "13.90.1"
    for tool in ("cuobjdump", "cuda-gdb"):
        assert subprocess.check_output([target / "bin" / tool], text=True) == "13.90.1\n"
    server.requests.clear()
    assert not machine("apply", plan, "--json").json["changed"]
    assert server.requests == []
    assert "no longer fits" in machine.refuses("apply", plan, "--source", "pypi", code=2)
    machine("uninstall", plan)
    assert machine.snapshot() == before


def test_a_tool_is_added_to_an_install_without_its_missing_neighbour(machine, server):
    publish_toolkit_wheels(server, "13.90.2")
    publish_conda_tools(server, "13.90.2", "cuobjdump")
    machine("install", "nvcc@13.90")
    machine("install", "cuobjdump")
    assert machine.list_installs() == [("cuda", "13.90.2")]
    assert sorted(path.name for path in (machine.home / ".local/bin").iterdir()) == ["cuobjdump", "nvcc"]
    assert "without: nvdisasm" in machine.refuses("install", "nvdisasm@13.90")


def test_an_upgrade_drops_no_tool_because_its_index_is_down(machine, server):
    publish_toolkit_wheels(server, "13.90.2")
    publish_conda_tools(server, "13.90.2", "cuobjdump")
    machine("install", "cuda@13.90")
    shutil.rmtree(machine.cache)
    for subdir in (SUBDIR, "noarch"):
        server.add(f"conda-forge/{subdir}/repodata.json", b"", *[reply_with(401)] * 9)
    assert "cannot read the index of conda-forge" in machine.refuses("upgrade")


def test_wheels_alone_get_a_stub_that_links_and_loads(machine, server):
    publish_toolkit_wheels(server, "13.0.2", "nvidia-nvml-dev==13.0.2")
    server.upload("nvidia-nvml-dev", "13.0.2", publishers.make_wheel("nvidia/cu13", {"include/nvml.h": ""}))
    machine("install", "nvcc@13.0", "--source", "pypi")
    source = "int cuInit(int), nvmlInit_v2(); int main() { return cuInit(0) + nvmlInit_v2(); }"
    write(machine.directory / "x.c", source)
    machine("exec", "cuda", "--", "gcc", "x.c", "-lcuda", "-lnvidia-ml", "-o", "x")
    assert b"libnvidia-ml.so.1\0" in (machine.directory / "x").read_bytes()
    assert b"libcuda.so.1\0" in (machine.directory / "x").read_bytes()
    stub = ctypes.CDLL(machine.prefix / "cuda-13.0/lib64/stubs/libcuda.so")
    assert [stub.cuInit(0), stub.cuMemAlloc_v2(), stub.cuWaitExternalSemaphoresAsync_ptsz()] == [34] * 3
    assert not hasattr(stub, "cuStreamGetDevResource")  # It came with CUDA 13.1.


def test_a_lock_from_before_the_compiler_had_its_headers_still_holds(machine, server):
    publish_toolkit_wheels(server, "13.0.2")
    plan = machine.plan({"cuda": {"version": "13.0", "parts": ["compiler"]}}, source="pypi")
    machine("lock", plan)
    lock_file = machine.directory / "plan.yaml.lock"
    lock = json.loads(lock_file.read_text())
    assert lock["components"]["cuda"]["release"].pop("lacking") == ["nvtx", "nvml", "profiler-api"]
    lock_file.write_text(json.dumps(lock))
    assert machine("apply", plan).out.startswith("cuda 13.0.2: installed")


def test_the_names_that_workflows_use_choose_parts(machine, server):
    publish_toolkit_wheels(server, "13.0.2")
    machine("install", "cuda@13.0", "--parts", "cudart-dev,libcublas-dev,cuda-nvrtc-devel,cupti_dev")
    libraries = {path.name for path in (machine.prefix / "cuda-13.0/lib64").glob("*.so")}
    assert libraries == {"libcudart.so", "libcublas.so", "libnvrtc.so", "libcupti.so"}


def publish_cudss(server):
    macros = [f"CUDSS_VERSION_{field}" for field in ("MAJOR", "MINOR", "PATCH")]
    tree = replicas.library_tree("libcudss", "cudss.h", macros, "1.0.0")
    server.upload("nvidia-cudss-cu13", "1.0.0", publishers.make_wheel("nvidia/cu13", tree), publishers.TAG)


def test_a_library_alone_brings_what_it_loads_but_nothing_to_link_with(machine, server):
    publish_toolkit_wheels(server, "13.0.2")
    publish_cudss(server)
    machine("install", "cudss")
    target = machine.prefix / "cudss-1.0-cuda13"
    libraries = {path.name for path in target.glob("lib/lib*")}
    assert libraries == {"libcudss.so", "libcudss.so.1", "libcublas.so.13", "libnvrtc.so.13"}
    assert [path.name for path in target.glob("include/*")] == ["cudss.h"]
    assert not machine("install", "cudss", "--json").json["changed"]


def test_a_locked_library_gives_up_its_own_cublas_once_it_has_a_toolkit(machine, server):
    publish_toolkit_wheels(server, "13.0.2")
    publish_cudss(server)
    machine("lock", machine.plan({"cudss": "1.0"}, source="auto"))
    plan = machine.plan({"cuda": "13.0", "cudss": {"version": "1.0", "into": "cuda"}}, source="auto")
    machine("lock", plan)
    machine("apply", plan)
    assert not (machine.prefix / "cuda-13.0/licenses/cublas").exists()


def test_a_library_keeps_its_cublas_beside_a_toolkit_without_one_and_misses_one_that_goes(machine, server):
    publish_toolkit_wheels(server, "13.0.2")
    publish_cudss(server)
    own_cublas = machine.prefix / "cudss-1.0-cuda13/lib/libcublas.so.13"

    def apply(**toolkit):
        return machine("apply", machine.plan({"cudss": "1.0", **toolkit}, source="auto"), "--prune").err

    assert "needs cublas" not in apply() + apply(cuda={"version": "13.0", "parts": ["compiler"]})
    assert own_cublas.exists()
    apply(cuda="13.0")
    assert not own_cublas.exists()
    assert "has no toolkit to load that from" in apply()


def test_a_toolkit_on_the_line_gets_what_a_library_loads(machine, server):
    publish_toolkit_wheels(server, "13.0.2")
    publish_cudss(server)
    assert "cudss needs cublas and nvrtc" in machine("install", "nvcc@13.0", "cudss").err
    assert (machine.prefix / "cuda-13.0/include/cublas.h").exists()
    assert not machine("install", "nvcc@13.0", "cudss", "--json").json["changed"]


def test_a_variant_of_tensorrt_is_named_and_never_stands_in(machine, server):
    def publish(project, stem):
        wheel = archives.make_zip({f"libs/{stem}.so.11": replicas.compile_shared_object()})
        server.upload(project, "11.4.0.1", wheel, publishers.TAG)

    publish("tensorrt-lean-cu13-libs", "libnvinfer_lean")
    assert "as `tensorrt-lean`" in machine.refuses("install", "tensorrt@11.4")
    assert "this is TensorRT's lean runtime" in machine("install", "tensorrt-lean").err
    publish("tensorrt-cu13-libs", "libnvinfer")
    assert "has no headers" in machine("install", "tensorrt@11.4").err
    assert machine.list_installs() == [("tensorrt", "11.4.0.1"), ("tensorrt-lean", "11.4.0.1")]


def test_having_no_gpu_is_mentioned_only_where_one_could_change_the_choice(machine, server):
    for release in ("13.0.2", "13.1.1"):
        publish_toolkit_wheels(server, release)
    assert "no NVIDIA GPU" not in machine("install", "nvcc@13.0").err
    notes = machine("install", "nvcc", "--prefix", "other").err
    assert "no NVIDIA GPU or driver was found here, so the newest build was chosen" in notes
    assert "plan" not in notes
