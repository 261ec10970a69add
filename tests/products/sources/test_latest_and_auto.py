"""Test what `version: latest` and `source: auto` choose."""

import json
import socket
from contextlib import suppress

import pytest
from support import hosts, publishers
from support.archives import make_tar
from support.publishers import publish_nccl_conda, publish_nccl_wheel, publish_toolkit_wheels
from support.server import reply_with
from support.stored import store_in_format_1


@pytest.fixture(autouse=True)
def mirror(machine, server):
    machine.env["GPUSETUP_MIRROR"] = server.url
    server.publish("unrelated", "1", b"")


def chosen(machine, components, source="auto"):
    return machine("apply", machine.plan(components, source=source), "-n").out.partition("\n")[0]


def asked_nvidia(server):
    return [path for path, _ in server.requests if path.startswith("/compute/")]


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ([], "13.3.0"),
        ([hosts.gpu_files("H100"), hosts.driver_files("580.95.05")], "13.0.2"),
        ([hosts.gpu_files("V100"), hosts.driver_files("580.95.05")], "12.9.1"),
    ],
)
def test_latest_is_the_newest_that_the_driver_and_gpu_run_in_full(machine, host, expected):
    hosts.write_sysroot(machine, *host)
    assert chosen(machine, {"cuda": "latest"}, "nvidia") == f"cuda {expected}: install from nvidia"


def test_check_chooses_for_the_machine_that_it_is_told_of(machine):
    plan = machine.plan({"cuda": "latest", "cudnn": "latest", "nsight-compute": "latest"})
    output = machine("check", plan, "--gpu", "V100", "--driver", "535.104.05").out
    assert "cuda 12.2.2, cudnn 9.10.2.21, nsight-compute 2025.2.1.3" in output


def test_a_library_without_a_toolkit_gets_the_build_for_the_driver(machine, server):
    for cuda in (12, 13):
        publish_nccl_wheel(server, "2.30.7", cuda)
    hosts.write_sysroot(machine, hosts.gpu_files("H100"), hosts.driver_files("550.54.15"))
    assert "nccl-2.30-cuda12" in machine("apply", machine.plan({"nccl": "latest"}, source="pypi"), "-n").out


def test_a_tie_goes_to_the_wheel_and_a_newer_build_wins_unless_it_cannot_load(machine, server):
    publish_nccl_wheel(server, "2.26.5", 12)
    publish_nccl_conda(server, "2.26.5.1", 12)
    publish_nccl_conda(server, "2.27.3.1", 12)
    publish_nccl_conda(server, "2.28.3.1", 12, "__glibc >=2.99,<3.0.a0")
    publish_nccl_wheel(server, "2.28.9", 12, f"manylinux_2_99_{publishers.PROCESSOR}")
    publish_nccl_conda(server, "2.30.7.1", 12)
    hosts.write_sysroot(machine, {f"{hosts.LIBRARIES}/libstdc++.so.6": "\0CXXABI_1.3.13\0"})
    assert chosen(machine, {"nccl": "2.26"}) == "nccl 2.26.5: install from pypi"
    assert chosen(machine, {"nccl": "latest"}) == "nccl 2.27.3.1: install from conda-forge"
    (machine.sysroot / hosts.LIBRARIES / "libstdc++.so.6").write_text("\0CXXABI_1.3.15\0")
    assert chosen(machine, {"nccl": "latest"}) == "nccl 2.30.7.1: install from conda-forge"
    assert asked_nvidia(server) == []


def test_the_choice_is_pinned_until_an_upgrade(machine, server):
    publish_nccl_conda(server, "2.26.5.1", 12)
    publish_nccl_wheel(server, "2.20.5", 12)
    machine("apply", machine.plan({"nccl": "2.20"}, source="auto"))
    plan = machine.plan({"nccl": "latest"}, source="auto")
    assert "installed from conda-forge" in machine("apply", plan, "--prune").out
    publish_nccl_wheel(server, "2.30.7", 12)
    server.requests.clear()
    assert not machine("apply", plan, "--json").json["changed"]
    machine("lock", plan)
    assert not machine("apply", plan, "--json").json["changed"]
    assert server.requests == []
    machine("apply", plan, "--upgrade", "--prune")
    assert machine.list_installs() == [("nccl", "2.30.7")]


def test_a_toolkit_without_nvcc_is_the_last_choice(machine, server):
    publish_toolkit_wheels(server, "12.9.1")
    assert (
        chosen(machine, {"cuda": {"version": "12", "parts": ["cublas"]}}) == "cuda 12.9.1: install from pypi"
    )
    assert asked_nvidia(server) == []
    assert chosen(machine, {"cuda": "12"}) == "cuda 12.9.1: install from pypi"  # the site has no file
    publishers.publish_toolkit_manifest(server, "12.90.1")
    assert chosen(machine, {"cuda": "12"}) == "cuda 12.90.1: install from nvidia"


def test_an_index_that_is_down_leaves_the_choice_to_the_other(machine, server):
    publish_nccl_conda(server, "2.26.5.1", 12)
    server.add("simple/cuda-toolkit/", b"", reply_with(401))
    preview = machine("apply", machine.plan({"nccl": "latest"}, source="auto"), "-n")
    assert "install from conda-forge" in preview.out
    assert "The choice is made from conda-forge alone" in preview.err


def test_what_only_a_silent_site_has_is_refused_after_one_try(machine):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        machine.env |= {
            "GPUSETUP_MIRROR": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "GPUSETUP_TIMEOUT": "0.3",
        }
        plan = machine.plan({"tensorrt": "latest"}, source="auto")
        assert "only NVIDIA's site has tensorrt" in machine.refuses("apply", plan)
        silent.setblocking(False)
        requests = []
        with suppress(BlockingIOError):
            while True:
                with silent.accept()[0] as connection:
                    requests.append(connection.recv(200))
        assert sum(b" /compute/" in request for request in requests) == 1


def test_latest_needs_a_source(machine, toolkit):
    plan = machine.plan({"cuda": toolkit("12.9") | {"version": "latest"}})
    assert "names its own files, so it cannot be `latest`" in machine.refuses("apply", plan, code=2)


def test_latest_is_pinned_also_when_it_is_what_was_there(machine, server):
    publish_nccl_wheel(server, "2.30.7", 12)
    machine("apply", machine.plan({"nccl": "2.30"}, source="pypi"))
    plan = machine.plan({"nccl": "latest"}, source="pypi")
    machine("apply", plan)
    publish_nccl_wheel(server, "2.31.1", 12)
    assert not machine("apply", plan, "--json").json["changed"]


def test_for_a_custom_component_latest_is_only_a_label(machine, server, tool):
    plan = tool(make_tar({"f": "1"}), pinned=False, version="latest")
    machine("apply", plan)
    for receipt in store_in_format_1(machine):
        stored = json.loads(receipt.read_text())
        del stored["requests"]  # as the first release wrote it
        receipt.write_text(json.dumps(stored))
    server.add("tool.tar.gz", make_tar({"f": "2"}))
    machine("apply", plan)
    assert (machine.prefix / "tool/f").read_text() == "1"


def test_the_latest_toolkit_suits_the_plans_cudnn(machine):
    assert chosen(machine, {"cuda": "latest", "cudnn": "8.9"}, "nvidia").startswith("cuda 12.9")


def test_a_release_whose_wheels_are_incomplete_comes_from_the_site(machine, server):
    publish_toolkit_wheels(server, "13.90.1", yanked=["cuda_nvcc"])
    assert "are incomplete" in machine.refuses("apply", machine.plan({"cuda": "13.90"}, source="auto"))
    publishers.publish_toolkit_manifest(server, "13.90.1")
    assert chosen(machine, {"cuda": "13.90"}) == "cuda 13.90.1: install from nvidia"
