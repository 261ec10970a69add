"""Test a copy that is installed outside the checkout, on the oldest and the newest Python."""

import shutil
import subprocess
import sys

import pytest
from support import packages
from support.machine import REPOSITORY, require_programs


@pytest.mark.real
@pytest.mark.parametrize(("python", "origin"), [("python 3.10.*", "wheel"), ("python", "git")])
def test_an_installed_copy_does_its_main_job(machine, python, origin):
    directory = machine.directory
    if origin == "git":
        require_programs("git")
        requirement = f"gpusetup[fleet] @ git+file://localhost{REPOSITORY}"
    else:
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", directory, REPOSITORY], check=True
        )
        requirement = f"{next(directory.glob('*.whl'))}[fleet]"
    subprocess.run(
        [packages.install_conda_program(directory, python, "python"), "-m", "venv", directory / "venv"],
        check=True,
    )
    subprocess.run([directory / "venv/bin/pip", "install", "-q", "--no-compile", requirement], check=True)
    machine.command = [directory / "venv/bin/gpusetup"]
    del machine.env["GPUSETUP_MIRROR"], machine.env["GPUSETUP_HOME"]
    machine.drop_privileges()

    examples = machine("init", "--list", "--json").json["examples"]
    assert examples.keys() == {path.stem for path in (REPOSITORY / "plans").glob("*.yaml")}
    assert "10.1" in machine("compat", "tensorflow", "2.1").out
    machine("init", "nsight-compute")
    plan = directory / "gpusetup.yaml"
    plan.write_text(plan.read_text().replace("# parts", "parts"))
    machine("apply", timeout=1800)
    assert "2025.3.1" in machine("exec", "nsight-compute", "--", "ncu", "--version").out
    machine("uninstall", "nsight-compute")
    assert {path.name for path in machine.home.glob(".local/*")} == {"state"}

    machine.command, machine.env["LC_ALL"] = [directory / "venv/bin/ansible-doc"], "C.UTF-8"
    assert "Make a machine match" in machine("--list", "gpusetup.fleet").out
    assert list(
        directory.glob(
            "venv/lib/*/site-packages/ansible_collections/gpusetup/fleet/roles/node/tasks/main.yml"
        )
    )
    shutil.rmtree(directory)
