"""Test `check`, and the same compatibility check when `apply` makes it."""

import pytest
from support import hosts


@pytest.mark.parametrize(
    ("components", "top", "flags", "expected"),
    [
        (
            {"cuda": "10.0"},
            {"for": "tensorflow 1.12"},
            [],
            "works for TensorFlow 1.12: CUDA 9.0.176, cuDNN 7.",
        ),
        ({"cuda": "10.0"}, {}, ["--driver", "384.81"], "works: CUDA 9.0.176"),
        ({"cuda": "8.0", "cudnn": "7.4.2"}, {}, [], "The newest cuDNN for it is 7.2.1"),
        ({"cuda": "13"}, {}, ["--gpu", "V100"], "works: CUDA 12.9.1"),
        ({"cuda": "12.9", "cudnn": "9"}, {}, ["--gpu", "V100"], "CUDA 12.9.1, cuDNN 9.10.2"),
        ({"nsight-compute": "2025.3"}, {}, ["--gpu", "V100"], "2025.2.1 is the last"),
    ],
)
def test_check_refuses_and_names_what_works(machine, components, top, flags, expected):
    findings = machine("check", machine.plan(components, **top), *flags, "--json", code=1).json["findings"]
    assert expected in " ".join(finding["fix"] for finding in findings if finding["level"] == "error")


def test_apply_checks_this_machine_before_it_downloads(machine, server, toolkit):
    plan = machine.plan({"cuda": toolkit("13.0")})
    assert "note: no NVIDIA GPU or driver" in machine("check", plan).text
    assert "no NVIDIA GPU" not in machine("apply", plan, "-n").err
    hosts.write_sysroot(machine, hosts.gpu_files("V100"), hosts.driver_files("580.95.05"))
    assert "CUDA 13.0 does not support Tesla V100" in machine.refuses("apply", plan)
    assert server.requests == []
    machine("apply", plan, "--skip-checks")
