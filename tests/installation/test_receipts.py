"""Test that a receipt records the request, and is enough to verify and remove an install."""

import json
import os

import pytest
from support import replicas
from support.archives import custom_component, make_conda_package, make_tar, prefix_paths, write_download
from support.machine import write

import gpusetup

DATA = make_tar({"bin/run": "1"})


def test_a_receipt_keeps_its_request_without_secrets_and_it_can_be_applied(machine, server, in_process):
    download = server.add("t.tgz", DATA)
    signed = download["url"].replace("//", "//me:hunter22@") + "?token=hunter33"
    component = custom_component(download | {"url": signed}, version="1", target="opt/$${odd}-${version}")
    component |= {"links": {"~/run": "${target}/bin/run"}, "env": {"API_TOKEN": "${env:API_TOKEN}"}}
    machine("apply", machine.plan({"tool": component}), env={"API_TOKEN": "hunter44"})
    listed = machine("list", "--json")
    stored = "".join(path.read_text() for path in machine.directory.rglob("*.json"))
    assert "hunter" not in listed.out + stored

    [request] = listed.json["installs"][0]["requests"]
    assert request["components"]["tool"]["target"] == f"{machine.directory}/opt/$${{odd}}-${{version}}"
    os.environ["API_TOKEN"] = "hunter44"
    outcome = gpusetup.apply(gpusetup.parse_plan(request))
    assert [operation.verb for operation in outcome.operations] == ["unchanged"]


def test_the_request_has_the_version_as_asked_and_other_words_for_it_change_nothing(machine, server):
    server.publish(
        "nsight-compute",
        "2024.1.1",
        make_conda_package(prefix_paths("nsight-compute", replicas.nsight_compute_tree("2024.1.1"))),
    )
    flags = ("--mirror", server.url, "--source", "conda-forge")
    machine("apply", machine.plan({"nsight-compute": "2024"}), *flags)
    [request] = machine("list", "--json").json["installs"][0]["requests"]
    asked = request["components"]["nsight-compute"]
    assert asked == {"kind": "nsight-compute", "version": "2024", "source": "conda-forge"}
    machine("apply", machine.plan({"nsight-compute": "2024.1"}), *flags, "--exit-code")


def test_an_install_of_a_kind_that_is_no_longer_known_is_verified_and_removed(machine):
    before = machine.snapshot()
    profiler = write_download(
        machine, make_tar(prefix_paths("pkg", replicas.nsight_compute_tree("2024.1.1")))
    )
    step = {"run": "true", "undo": ["touch", machine.directory / "undone"]}
    machine(
        "apply",
        machine.plan({"nsight-compute": {"version": "2024.1.1", "downloads": profiler, "steps": step}}),
    )
    for path in list(machine.directory.rglob("*.private")) + list(
        machine.directory.rglob("nsight-compute*.json")
    ):
        receipt = json.loads(path.read_text()) | {"kind": "retired"}
        path.unlink()
        write(path.with_name(path.name.replace("nsight-compute", "retired")), json.dumps(receipt))
    assert machine("list", "--json").json["installs"][0]["kind"] == "retired"
    machine("verify")
    machine("uninstall", "nsight-compute")
    assert (machine.directory / "undone").exists()
    assert machine.snapshot() == before


@pytest.mark.parametrize("name", ["{}_backup.json", "{} (1).json", "old-{}.json"])
def test_a_copy_of_an_earlier_receipt_in_the_state_directory_is_ignored(machine, tool, name):
    machine("apply", tool(DATA))
    (receipt,) = (machine.state / "installs").glob("*.json")
    earlier = receipt.read_bytes()
    log = machine.directory / "log"
    plan = tool(DATA, steps=[{"run": f"echo run >> {log}", "undo": f"echo undo >> {log}"}])
    machine("apply", plan)
    write(receipt.with_name(name.format(receipt.stem)), earlier)
    machine("apply", plan)
    machine("uninstall", "tool")
    assert log.read_text().split() == ["run", "undo"]
    assert machine.list_installs() == []
