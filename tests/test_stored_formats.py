"""What a release stored opens whole in every later one. Never change or remove a fixture."""

import os
import subprocess

import pytest
from support.machine import REPOSITORY, need
from support.stored import at_mnt

PLAN = "/mnt/plans/plan.yaml"


@pytest.fixture(params=sorted((REPOSITORY / "tests/fixtures").glob("*.tar.gz")), ids=lambda path: path.name)
def mnt(request, machine):
    need("tar")
    with at_mnt(machine) as folder:
        subprocess.run(["tar", "--no-same-owner", "-C", folder, "-xpf", request.param], check=True)
        yield folder


def test_it_is_recovered_listed_verified_and_uninstalled(machine, mnt):
    assert (mnt / "killed/f").exists()
    assert "Recovering" in machine("apply", PLAN, "--exit-code").err
    assert not (mnt / "killed").exists()
    assert machine.installs() == [("job", ""), ("newer", "2024.1.1"), ("nsight-compute", "2023.3.1")]
    machine("verify")
    assert machine("exec", "job", "--", "printenv", "NOTE").out == "kept\n"

    machine("uninstall", "stored")
    assert os.readlink(mnt / "bin/ncu") == "theirs"
    assert (mnt / "etc/rc").read_text() == "theirs"
    assert (mnt / "undone").exists()
    assert not ((mnt / "opt").exists())
    machine("apply", PLAN, "--offline", "--from", "/mnt/fetched", "--only", "newer")
    assert machine.installs() == [("newer", "2024.1.1")]


@pytest.mark.parametrize(
    "pattern", ["own/state/installs/nsight*", "own/state/journal.open", "plans/plan.yaml.lock"]
)
def test_a_newer_format_is_refused(machine, mnt, pattern):
    path = next(mnt.glob(pattern))
    path.write_text('{"format": 99, "all else": "differs"}')
    assert f"{path.name} has format 99, from a newer gpusetup" in machine("apply", PLAN, code=1).err
