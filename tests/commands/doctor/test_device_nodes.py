"""Test `doctor`'s checks of the driver's files in /dev, and of why CUDA cannot start with them."""

import os
import subprocess

import pytest
from support import hosts, replicas
from support.hosts import format_findings, process_files, run_doctor, write_sysroot
from support.machine import write

pytestmark = pytest.mark.thorough

HOST = hosts.working_host_files() | process_files("self", "doctor", user_id=4321)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def write_failing_libcuda(machine, code):
    """Write a libcuda whose cuInit returns this code, and return the variable that has it loaded."""
    library = replicas.compile_shared_object(f"int cuInit() {{ return {code}; }}")
    return {"LD_LIBRARY_PATH": str(write(machine.directory / "lib/libcuda.so.1", library).parent)}


@pytest.mark.parametrize(
    ("mode", "status", "level", "expected"),
    [
        (0o4755, "", "note", "nvidia-modprobe creates it when CUDA first starts"),
        (0o755, "", "error", "nvidia-modprobe does not get the rights of root"),
        (0o4755, "NoNewPrivs:\t1\n", "error", "nvidia-modprobe does not get the rights of root"),
    ],
    ids=["setuid", "not setuid", "no new privileges"],
)
def test_a_missing_node_is_an_error_if_nvidia_modprobe_cannot_create_it(
    machine, mode, status, level, expected
):
    process = {"proc/self/status": HOST["proc/self/status"] + status}
    root = write_sysroot(machine, HOST, process, {"usr/bin/nvidia-modprobe": "#!/bin/sh\n"})
    (root / "usr/bin/nvidia-modprobe").chmod(mode)
    (root / "dev/nvidia-uvm").unlink()
    assert expected in format_findings(run_doctor(machine), level)


@pytest.mark.parametrize("is_stale", [True, False])
def test_the_node_of_nvidia_uvm_must_have_the_modules_number(machine, is_stale):
    major = os.major(os.stat(os.devnull).st_rdev)
    registered = 510 if is_stale else major
    root = write_sysroot(machine, HOST, {"proc/devices": f"Character devices:\n{registered:3} nvidia-uvm\n"})
    node = root / "dev/nvidia-uvm"
    node.unlink()
    node.symlink_to(os.path.relpath(os.devnull, node.parent))  # Only root could make a real device.
    errors = format_findings(run_doctor(machine), "error")
    expected = f"/dev/nvidia-uvm is device {major}, but the module is now 510, so CUDA fails | sudo rm"
    assert errors.startswith(expected) if is_stale else errors == ""


@needs_root
@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("video:x:44:other\n", "sudo usermod -aG video"),
        ("video:x:44:other,me\n", "You have joined the group video since you logged in"),
        ("", "Join the group 44"),
    ],
)
def test_the_group_that_may_open_a_node_is_named(machine, group, expected):
    node = write_sysroot(machine, HOST, {"etc/group": f"root:x:0:\n{group}"}) / "dev/nvidiactl"
    os.chown(node, 0, 44)
    node.chmod(0o660)
    machine.switch_user(4321)
    assert expected in format_findings(run_doctor(machine, USER="me"), "error")


def test_a_job_whose_control_group_denies_the_gpu_is_told_to_ask_for_one(machine):
    node = write_sysroot(machine, HOST) / "dev/nvidia0"
    variables = write_failing_libcuda(machine, 100)
    # Opening an append-only file fails with EPERM although its mode allows it, as under such a control group.
    if subprocess.run(["sh", "-c", 'chattr +a "$0"', node], capture_output=True).returncode:
        pytest.skip("needs root, and a filesystem with attributes")
    try:
        errors = format_findings(run_doctor(machine, SLURM_JOB_ID="1", **variables), "error")
    finally:
        subprocess.run(["chattr", "-a", node], check=True)
    assert "control group may not open" in errors
    assert "--gres=gpu:1" in errors


@pytest.mark.parametrize("is_hmm_disabled", [False, True])
def test_turning_hmm_off_is_advised_only_while_it_is_on(machine, is_hmm_disabled):
    option = {"sys/module/nvidia_uvm/parameters/uvm_disable_hmm": "Y\n" if is_hmm_disabled else "N\n"}
    write_sysroot(machine, HOST, option)
    errors = format_findings(run_doctor(machine, **write_failing_libcuda(machine, 3)), "error")
    assert "error 3" in errors
    assert ("uvm_disable_hmm=1" in errors) != is_hmm_disabled
