"""Test that an install is refused if its libraries would not load on this machine."""

import pytest
from support import publishers, replicas
from support.archives import write_download, write_tree
from support.machine import require_programs
from support.replicas import compile_dependent_library


def nccl(machine, content, **keys):
    return {
        "version": "2.30.7",
        "downloads": [write_download(machine, replicas.nccl_tree("2.30.7", content))],
        **keys,
    }


def test_a_build_for_a_newer_system_is_refused_with_one_that_works(machine, server):
    machine.env["GPUSETUP_MIRROR"] = server.url
    publishers.publish_nccl_conda(
        server, "2.30.7.1", 12, content=compile_dependent_library("libstdc++.so.6", "CXXABI_9.9")
    )
    publishers.publish_nccl_wheel(server, "2.30.7", 12)
    publishers.publish_nccl_wheel(server, "2.32.3", 12)
    plan = machine.plan({"nccl": "2.30"}, source="conda-forge")
    output = machine.refuses("apply", plan)
    assert (
        "libnccl.so cannot be loaded here: it needs CXXABI_9.9, which libstdc++.so.6 is too old to have"
        in output
    )
    assert "Try `source: pypi` with `version: 2.30.7`" in output

    machine("apply", plan, "--skip-checks")
    (machine.prefix / "nccl-2.30-cuda12/include/nccl.h").unlink()
    machine("apply", plan)  # a repair is not refused
    (finding,) = machine("verify", "--json", code=1).json["findings"]
    assert "CXXABI_9.9" in finding["message"]


@pytest.mark.parametrize(
    ("soname", "fix"),
    [
        ("libnot_there.so.3", "apt-get install libnot-there3"),
        ("libcusolver.so.99", "Add `cusolver` to a `cuda`"),
        ("libcudnn.so.99", "Add cudnn to the plan"),
    ],
)
def test_a_library_that_is_lacking_is_named_with_the_way_to_get_it(machine, soname, fix):
    output = machine.refuses(
        "apply", machine.plan({"nccl": nccl(machine, compile_dependent_library(soname))})
    )
    assert f"it needs {soname}" in output
    assert fix in output


def test_a_build_for_another_processor_is_refused(machine):
    elf = replicas.compile_shared_object()
    plan = machine.plan({"nccl": nccl(machine, elf[:18] + b"\x15\0" + elf[20:])})
    assert "it is built for linux-ppc64le" in machine.refuses("apply", plan)


@pytest.mark.parametrize("steps", [[], [{"run": "true"}]], ids=["at once", "after steps"])
@pytest.mark.parametrize("keys", [{}, {"into": "cuda"}], ids=["beside", "into"])
def test_the_plans_toolkit_supplies_it_even_before_it_is_in_place(machine, toolkit, keys, steps):
    library = nccl(machine, compile_dependent_library("libcublas.so.12.9.1"), **keys)
    machine("apply", machine.plan({"cuda": toolkit("12.9", steps=steps), "nccl": library}))
    assert [
        finding for finding in machine("verify", "--json").json["findings"] if finding["level"] == "error"
    ] == []


@pytest.mark.parametrize("way", ["driver", "caller", "env", "step"])
def test_what_may_come_from_elsewhere_refuses_nothing(machine, way):
    directory = str(
        write_tree(machine.directory / "module", {"libmodule.so.1": replicas.compile_shared_object()})
    )
    keys = {"env": {"env": {"LD_LIBRARY_PATH": directory}}, "step": {"steps": [{"run": "true"}]}}.get(way, {})
    library = nccl(
        machine, compile_dependent_library("libcuda.so.1" if way == "driver" else "libmodule.so.1"), **keys
    )
    machine("apply", machine.plan({"nccl": library}), env={"LD_LIBRARY_PATH": directory * (way == "caller")})
    assert machine.list_installs() == [("nccl", "2.30.7")]


def test_a_truncated_library_is_refused(machine):
    plan = machine.plan({"nccl": nccl(machine, replicas.compile_shared_object()[:600])})
    assert "libnccl.so cannot be loaded here: the loader" in machine.refuses("apply", plan)


def test_a_toolkit_that_only_leaves_out_still_supplies_it(machine, toolkit):
    plan = machine.plan(
        {"cuda": toolkit("12.9"), "nccl": nccl(machine, compile_dependent_library("libcublas.so.12.9.1"))}
    )
    machine("apply", plan, "--only", "cuda")
    assert "cannot be loaded" not in machine("apply", plan, "--only", "nccl").err


def test_a_later_component_may_supply_it_after_steps(machine, cudnn):
    first = {"kind": "custom", "steps": [{"run": "true"}]}
    library = nccl(machine, compile_dependent_library("libcudnn.so.9.10.2"))
    machine("apply", machine.plan({"first": first, "nccl": library, "cudnn": cudnn("9.10.2", "12.9")}))
    assert "cannot be loaded" not in machine("verify").text


def test_a_library_that_exceeds_ulimit_is_installed_with_a_warning_that_names_the_limit(machine):
    require_programs("prlimit")
    large = replicas.compile_shared_object("char table[1500 << 20];")
    plan = machine.plan({"nccl": nccl(machine, large)})
    machine.wrapper = ["prlimit", f"--as={1 << 30}"]
    for output in (machine("apply", plan).text, machine("verify", code=1).text):
        assert "libnccl.so cannot be loaded here: it needs more address space" in output
        assert "ulimit -v" in output
        assert "damaged" not in output
