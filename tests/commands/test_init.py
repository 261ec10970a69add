"""Test `init`, which writes a new plan."""

import pytest
from support import hosts
from support.machine import write


@pytest.mark.parametrize(
    ("framework", "gpu", "expected"),
    [
        ("tensorflow 2.1", "GTX 1080 Ti", ["version: 10.1.243", "version: 7.6.5", "Python 2.7, 3.5 to 3.7"]),
        ("tensorflow 2.20", "V100", ["version: 12.5.1", "version: 9.3.0", "tensorflow[and-cuda]"]),
    ],
)
def test_init_writes_a_plan_that_passes_check(machine, framework, gpu, expected):
    hosts.write_sysroot(machine, hosts.gpu_files(gpu))
    machine("init", "--for", framework)
    assert [text for text in expected if text not in (machine.directory / "gpusetup.yaml").read_text()] == []
    machine("check")


@pytest.mark.parametrize(("gpu", "driver", "cuda"), [("H100", "580", "12.8"), ("GTX 1080 Ti", "580", "12.6")])
def test_init_for_pytorch_names_the_compiler_of_a_build_that_suits(machine, gpu, driver, cuda):
    written = machine("init", "--for", "torch==2.9", "--gpu", gpu, "--driver", driver, "-o", "-").out
    assert f"version: {cuda}\n    source: auto\n    parts: [compiler, " in written


def test_init_never_overwrites_and_refuses_what_cannot_work(machine):
    write(machine.directory / "plan.yaml", "mine")
    assert "would take a new gpusetup.yaml in its place" in machine("init", code=1).err
    mine = (machine.directory / "plan.yaml").rename(machine.directory / "gpusetup.yaml")
    assert "never overwrites" in machine("init", code=1).err
    assert mine.read_text() == "mine"
    assert (
        "does not support"
        in machine("init", "--for", "tensorflow 2.20", "--gpu", "K80", "-o", "k.yaml", code=1).err
    )
    assert not (machine.directory / "k.yaml").exists()
