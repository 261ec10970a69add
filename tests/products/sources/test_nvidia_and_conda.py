"""Test resolving versions from the sources `nvidia` and `conda-forge`."""

import os
import re

import pytest
from support import archives, publishers, replicas
from support.archives import make_tar
from support.machine import REPOSITORY, write

from gpusetup import load_plan

x86_only = pytest.mark.skipif(os.uname().machine != "x86_64", reason="names the files for x86_64")
PLANS = sorted((REPOSITORY / "plans").glob("*.yaml"))
MANIFESTS = REPOSITORY.parent / "shared/data/downloads/redist"


def resolved(machine, components, *flags, **top):
    result = machine("apply", machine.plan(components, **top), "-n", "--json", "--skip-checks", *flags).json
    assert all(re.fullmatch("[0-9a-f]{64}", download["sha256"]) for download in result["downloads"])
    return [download["name"] for download in result["downloads"]]


@x86_only
@pytest.mark.parametrize(
    ("components", "names"),
    [
        (
            {version: {"kind": "cuda", "version": version} for version in ("9.0", "9.2", "10.0")},
            ["cuda_9.0.176_384.81_linux-run", "cuda_9.2.148_396.37_linux", "cuda_10.0.130_410.48_linux"],
        ),
        (
            {"cuda": "10.1.243", "cudnn": {"version": "7.6.5.32", "into": "cuda"}},
            ["cuda_10.1.243_418.87.00_linux.run", "cudnn-10.1-linux-x64-v7.6.5.32.tgz"],
        ),
        (
            {"cudnn": "8.0.5.39", "cuda": "11.1.1"},
            ["cuda_11.1.1_455.32.00_linux.run", "cudnn-11.1-linux-x64-v8.0.5.39.tgz"],
        ),
        ({"cuda": "13"}, ["cuda_13.3.0_610.43.02_linux.run"]),
        ({"cuda": {"version": "12.3.2", "source": "runfile"}}, ["cuda_12.3.2_545.23.08_linux.run"]),
        ({"nsight-compute": "2023.3.1"}, ["nsight_compute-linux-x86_64-2023.3.1.1-archive.tar.xz"]),
        ({"cudnn": {"version": "9.1", "cuda": "12"}}, ["cudnn-linux-x86_64-9.1.1.17_cuda12-archive.tar.xz"]),
        ({"cudnn": {"version": "9", "cuda": "11.8"}}, ["cudnn-linux-x86_64-9.10.2.21_cuda11-archive.tar.xz"]),
        ({"cudnn": {"version": "8.0.5", "cuda": "11.0"}}, ["cudnn-11.0-linux-x64-v8.0.5.39.tgz"]),
        ({"cudnn": {"version": "8.0.5", "cuda": "11.4"}}, ["cudnn-11.1-linux-x64-v8.0.5.39.tgz"]),
        (
            {"cudss": {"version": "0.7", "cuda": "13"}},
            ["libcudss-linux-x86_64-0.7.1.4_cuda13-archive.tar.xz"],
        ),
        ({"cutensor": "2.0.2"}, ["libcutensor-linux-x86_64-2.0.2.5-archive.tar.xz"]),
        ({"cusparselt": "0.6"}, ["libcusparse_lt-linux-x86_64-0.6.3.2-archive.tar.xz"]),
        ({"nccl": {"version": "2.28", "cuda": "13.0"}}, ["nccl_2.28.3-1+cuda13.0_x86_64.txz"]),
    ],
)
def test_the_catalog_resolves_without_a_network(machine, components, names):
    assert resolved(machine, components) == names


@x86_only
def test_a_release_of_archives_takes_its_own_components_and_no_driver(machine):
    names = resolved(machine, {"cuda": {"version": "12.3.2", "parts": ["compiler", "cusparse"]}})
    assert sorted(re.sub("-linux-x86_64|-archive.*", "", name) for name in names) == [
        "cuda_cccl-12.3.101",
        "cuda_cudart-12.3.101",
        "cuda_nvcc-12.3.107",
        "cuda_nvml_dev-12.3.101",
        "cuda_nvtx-12.3.101",
        "cuda_profiler_api-12.3.101",
        "libcusparse-12.2.0.103",
        "libnvjitlink-12.3.101",
    ]
    default = {name.partition("-")[0] for name in resolved(machine, {"cuda": "13.0"})}
    assert {"cuda_cupti", "cuda_crt", "libnvvm", "libcublas"} < default
    assert not {"nvidia_driver", "nsight_compute", "cuda_nsight"} & default


@x86_only
def test_the_profilers_header_comes_from_nvprof_before_11_8(machine):
    for version, component in (("11.7.1", "cuda_nvprof"), ("11.8.0", "cuda_profiler_api")):
        names = resolved(machine, {"cuda": {"version": version, "parts": ["profiler-api"]}})
        assert [name.partition("-")[0] for name in names] == [component]


@x86_only
@pytest.mark.parametrize(
    ("components", "expected"),
    [
        ({"cuda": "12.7"}, "The nearest are 12.6.1, 12.6.2, 12.6.3, 12.8.0"),
        ({"cudnn": {"version": "7.4.2", "cuda": "8.0"}}, "only for CUDA 9.0, 9.2, 10.0, not for 8.0"),
        ({"cudnn": "9.10"}, "builds for CUDA 11, 12, and the plan does not choose"),
        ({"tensorrt": {"version": "8.5", "cuda": "11.8"}}, "downloads: [{path: TensorRT-8.5.3.1"),
        ({"cuda": {"version": "11.8", "parts": ["nvfatbin"]}}, "without: nvfatbin"),
        ({"tensorrt": {"version": "10", "source": "conda-forge"}}, "`source: nvidia`"),
        ({"nccl": {"version": "2.28", "cuda": "13.0"}}, "--mirror URL, --source auto"),
    ],
)
def test_what_cannot_be_had_names_the_way_out(machine, components, expected):
    assert expected in machine.refuses("apply", machine.plan(components))


if MANIFESTS.is_dir():

    @x86_only
    @pytest.mark.parametrize(("kind", "label"), [("cuda", "11.8.0"), ("cuda", "13.0.2"), ("cudnn", "9.10.2")])
    def test_real_manifests_resolve_as_the_catalog_does(machine, server, kind, label):
        data = (MANIFESTS / kind / f"redistrib_{label}.json").read_bytes()
        server.add(f"compute/{kind}/redist/redistrib_99.0.0.json", data.replace(b'"9.10.2.21"', b'"99.0.0"'))
        keys = {"cuda": "12"} if kind == "cudnn" else {}
        looked_up = resolved(machine, {kind: {"version": "99.0.0", **keys}}, "--mirror", server.url)
        assert sorted(looked_up) == sorted(resolved(machine, {kind: {"version": label, **keys}}))


def publish_cuda(server):
    """Release 12.9.1 by the catalog's component versions, beside a later cuBLAS that is not part of it."""
    subdir = "linux-64"
    packages = {
        "12.9.86": ("cuda-nvcc-tools", f"cuda-nvcc-dev_{subdir}"),
        "12.9.79": (
            f"cuda-cudart_{subdir}",
            f"cuda-cudart-dev_{subdir}",
            f"cuda-cudart-static_{subdir}",
            "cuda-cupti",
        ),
        "12.9.27": (f"cuda-cccl_{subdir}",),
        "12.9.1.4": ("libcublas", "libcublas-dev"),
        "12.9.2.10": ("libcublas", "libcublas-dev"),
        "10.1.243": ("cudatoolkit",),
    }
    for version, names in packages.items():
        for name in names:
            server.publish(name, version, f"{name} {version}".encode())


@x86_only
def test_conda_forge_never_mixes_releases_and_says_what_it_lacks(machine, server):
    publish_cuda(server)
    machine.env["GPUSETUP_MIRROR"] = server.url
    names = resolved(machine, {"cuda": {"version": "12", "parts": ["cublas"]}}, "--source", "conda-forge")
    assert names == ["libcublas-12.9.1.4-0.conda", "libcublas-dev-12.9.1.4-0.conda"]

    def preview(component, code=0):
        return machine("apply", machine.plan({"cuda": component}, source="conda-forge"), "-n", code=code).err

    assert "lacks these parts of CUDA 12.9.1: cupti" in preview("12.9")
    assert "without: cupti" in preview({"version": "12.9", "parts": ["cupti"]}, code=1)
    assert "only the runtime libraries of CUDA 10.1.243" in preview("10.1")
    listed = machine("versions", "cuda", "--source", "conda-forge", "--json").json["versions"]
    assert [(release["version"], release["note"]) for release in listed] == [
        ("10.1.243", "runtime only"),
        ("12.9.1", ""),
    ]


@x86_only
def test_conda_forge_adds_static_libraries_and_takes_a_debugger_that_needs_no_python(machine, server):
    publish_cuda(server)
    server.publish("cuda-gdb", "12.9.79", b"plain")
    server.publish("cuda-gdb", "12.9.79", b"python", ["python >=3.11,<3.12"], "py311")
    plan = {"cuda": {"version": "12.9", "parts": ["cublas", "static", "gdb"], "source": "conda-forge"}}
    assert "without: static" in machine.refuses("apply", machine.plan(plan), "--mirror", server.url)
    server.publish("libcublas-static", "12.9.1.4", b"static")
    machine("cache", "clean")
    names = resolved(machine, plan, "--mirror", server.url)
    assert {"libcublas-static-12.9.1.4-0.conda", "cuda-gdb-12.9.79-0.conda"} < set(names)


@pytest.mark.parametrize("order", [("sbsa", "tegra"), ("tegra", "sbsa")])
def test_conda_forges_builds_for_jetson_are_never_taken(machine, server, order):
    for number, variant in enumerate(order):
        publishers.publish_nccl_conda(
            server, "2.26.5", 12, f"arm-variant * {variant}", build=f"{number}{variant}"
        )
    (name,) = resolved(machine, {"nccl": "2.26"}, "--mirror", server.url, source="conda-forge")
    assert "sbsa" in name


def publish_cudnn(server, version, cuda):
    bound = f"cuda-version >={cuda},<{cuda + 1}.0a0"
    tree, build = replicas.cudnn_tree(version, f"{cuda}.0"), f"cuda{cuda}"
    files = {
        top: {path: data for path, data in tree.items() if path.startswith(top)} for top in ("lib", "include")
    }
    server.publish("cudnn", version, b"empty", [bound, f"libcudnn-dev {version} {build}"], build)
    server.publish("libcudnn", version, archives.make_conda_package(files["lib"]), [bound], build)
    server.publish(
        "libcudnn-dev",
        version,
        archives.make_conda_package(files["include"]),
        [bound, f"libcudnn {version} {build}"],
        build,
    )


def test_a_lock_pins_before_the_source_and_must_fit(machine, server):
    machine.env["GPUSETUP_MIRROR"] = server.url
    for version, cuda in (("9.10.1", 11), ("9.10.1", 12), ("9.12.0", 13)):
        publish_cudnn(server, version, cuda)
    unpinned = {
        "kind": "custom",
        "downloads": [{"url": server.add("t.tgz", make_tar({"f": "1"}))["url"] + "?token=SECRET"}],
    }

    def plan(version="9"):
        return machine.plan(
            {"cudnn": {"version": version, "cuda": "12.9"}, "tool": unpinned}, source="conda-forge"
        )

    machine("lock", plan())
    lock = (machine.directory / "plan.yaml.lock").read_text()
    assert "conda-forge:noarch/libcudnn-9.10.1-cuda12.conda" in lock
    assert "SECRET" not in lock
    assert not machine("lock", plan(), "--json").json["changed"]

    publish_cudnn(server, "9.11.0", 12)
    server.add("t.tgz", make_tar({"f": "2"}))
    machine("cache", "clean")
    assert "checksum mismatch" in machine("apply", plan(), code=1).err
    assert machine.list_installs() == [("cudnn", "9.10.1")]
    assert "no longer fits the plan, for: cudnn" in machine.refuses("apply", plan("9.11"), code=2)
    assert "no longer fits" in machine.refuses("apply", plan(), "--source", "nvidia", code=2)
    machine("lock", plan(), "--upgrade")
    machine("apply", plan(), "--prune")
    assert machine.list_installs() == [("cudnn", "9.11.0"), ("tool", "")]

    write(machine.directory / "plan.yaml.lock", "<<<<<<< HEAD")
    assert "is damaged" in machine.refuses("apply", plan(), code=2)


def uses_conda_forge(path):
    return load_plan(path).source == "conda-forge"


@x86_only
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.real] * uses_conda_forge(path), id=path.stem)
        for path in PLANS
        # tests/installation/backends/test_system_packages.py applies these two.
        if path.stem not in ("gpu-node", "driver-packages")
    ],
)
def test_every_shipped_plan_previews(machine, path):
    if uses_conda_forge(path):
        del machine.env["GPUSETUP_MIRROR"]
    machine.drop_privileges()
    given = {"installer": "https://example.com/ncu.run", "root": machine.root, "link": machine.root / "link"}
    flags = [f"--set={name}={value}" for name, value in given.items() if name in load_plan(path).vars]
    # A driver's blockers are part of its preview.
    code = int(any(component.kind == "driver" for component in load_plan(path).components))
    assert machine("apply", path, "-n", "--json", *flags, code=code).json["changed"]
    assert machine.snapshot().keys() == {"home"}
