"""Test `env --shell github` and `dockerfile`, and SOURCE_DATE_EPOCH."""

import os
import shutil

from support.archives import make_tar
from support.machine import take_snapshot, write

EPOCH = 1_700_000_000


def test_github_gets_each_value_as_text_and_no_private_one(machine, tool):
    variables = {"NOTE": "one\nEND0\nINJECTED=1", "PLAIN": "a<<b $c", "API_TOKEN": "s3cret-value"}
    machine(
        "apply", tool(make_tar({"bin/x": ""}), env=variables | {"PATH": "/one:/two", "CPATH": "/include"})
    )
    assert "GITHUB_ENV is not set" in machine.refuses("env", "tool", "--shell", "github", code=2)
    env_file, path_file = write(machine.directory / "env", "EARLIER=1\n"), machine.directory / "path"
    files = {"GITHUB_ENV": str(env_file), "GITHUB_PATH": str(path_file), "CPATH": "/mine"}
    assert machine("env", "tool", "--shell", "github", env=files).out == ""
    note = "NOTE<<END1\none\nEND0\nINJECTED=1\nEND1\n"
    assert env_file.read_text() == f"EARLIER=1\n{note}PLAIN=a<<b $c\nCPATH=/include:/mine\n"
    assert path_file.read_text().splitlines() == [f"{machine.prefix}/tool/bin", "/two", "/one"]


def test_a_dockerfile_gets_each_value_as_text_and_no_private_one(machine, tool):
    archive = make_tar({"bin/x": ""})
    machine("apply", tool(archive, env={"NOTE": 'a "$b" \\', "API_TOKEN": "s3cret-value"}))
    assert machine("env", "tool", "--shell", "dockerfile").out.splitlines() == [
        'ENV NVIDIA_VISIBLE_DEVICES="all"',
        'ENV NVIDIA_DRIVER_CAPABILITIES="compute,utility"',
        r'ENV NOTE="a \"\$b\" \\"',
        f'ENV PATH="{machine.prefix}/tool/bin${{PATH:+:$PATH}}"',
    ]
    machine("apply", tool(archive, env={"NOTE": "a\nRUN false"}))
    assert "has a line break" in machine.refuses("env", "tool", "--shell", "dockerfile")


def test_two_installs_with_a_source_date_are_the_same_and_an_edit_still_shows(machine, toolkit, cudnn):
    components = {"cuda": toolkit("12.9"), "cudnn": cudnn("9.10.2", "12.9", into="cuda")}
    plan = machine.plan(components)
    assert "SOURCE_DATE_EPOCH is 'x'" in machine.refuses(
        "apply", plan, env={"SOURCE_DATE_EPOCH": "x"}, code=2
    )
    machine.env["SOURCE_DATE_EPOCH"] = str(EPOCH)
    target = machine.prefix / "cuda-12.9"
    machine("apply", plan)
    first = take_snapshot(target), take_snapshot(machine.state)
    shutil.rmtree(machine.prefix)
    machine.delete_state()
    machine("apply", plan)
    assert (take_snapshot(target), take_snapshot(machine.state)) == first
    assert {path.lstat().st_mtime for path in (target, *target.rglob("*"))} == {EPOCH}
    assert not machine("apply", plan, "--json").json["changed"]

    # A run with another state directory changes only the target's receipt, whose time does not show it.
    changed_plan = machine.plan(components | {"cuda": components["cuda"] | {"env": {"NEW": "1"}}})
    machine("apply", changed_plan, env={"GPUSETUP_HOME": str(machine.directory / "other")})
    assert not machine("apply", changed_plan, "--json").json["changed"]

    header = target / "include/cuda.h"
    header.write_bytes(header.read_bytes().swapcase())
    os.utime(header, (EPOCH, EPOCH))
    assert "was changed by hand" in machine.refuses("apply", plan)
