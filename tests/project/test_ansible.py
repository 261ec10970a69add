"""Test the Ansible collection with the real ansible-core, on three hosts in a network namespace."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import packages
from support.archives import make_tar, random_bytes
from support.machine import AS_USER, REPOSITORY, require_programs, take_snapshot, wait_until, write

PORTS = {"one": 42221, "two": 42222, "three": 42223}
SHARED = "-o ControlMaster=auto -o ControlPersist=20 -o ControlPath=/mnt/%p"  # a login for each task is slow
SSHD_CONFIG = """
ListenAddress 127.0.0.1
HostKey {directory}/host
AuthorizedKeysFile {directory}/user.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
Subsystem sftp internal-sftp
"""


def ansible(machine, program, *arguments):
    env = {
        "PATH": os.environ["PATH"],
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_HOME": str(machine.directory / "ansible"),
    }
    command = [*machine.wrapper, Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(
        command, env=machine.env | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@pytest.mark.thorough
def test_the_module_is_true_to_fact(machine, tool):
    plan = machine.plan({"a": {"kind": "custom", "files": {"${target}/f": "${text}"}}}, vars={"text": ""})

    def module(*flags, **arguments):
        given = {
            "plan": str(plan),
            "executable": str(Path(sys.executable).with_name("gpusetup")),
            **arguments,
        }
        local = (
            "localhost",
            "-e",
            f"ansible_python_interpreter={sys.executable}",
            "-e",
            f"ansible_remote_tmp={machine.directory}/tmp",
        )
        return ansible(
            machine, "ansible", *local, "-m", "gpusetup.fleet.apply", "-a", json.dumps(given), *flags
        ).stdout

    text = {"text": "$HOME; 'x'"}
    preview = module("--check", "--diff", vars=text)
    assert "CHANGED" in preview
    assert f"a: create {machine.prefix}/a" in preview
    assert not (machine.prefix.exists())
    assert '"reboot_required": false' in module(vars=text)
    assert (machine.prefix / "a/f").read_text() == text["text"]
    assert "SUCCESS" in module(vars=text)
    assert "Quote it" in module(vars={"text": 9.10})
    assert "not among the plan's `vars`" in module(vars={"other": "x"})
    assert "CHANGED" in module(state="absent")
    assert not machine.prefix.exists()


@pytest.mark.thorough
def test_the_collection_passes_ansible_lint(machine):
    collection = shutil.copytree(
        REPOSITORY / "src/ansible_collections", machine.directory / "ansible_collections"
    )
    machine.wrapper = ["env", "-C", collection / "gpusetup/fleet"]
    linted = ansible(machine, "ansible-lint", "--offline", "--strict")
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheels")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "-w", directory, REPOSITORY], check=True)
    return directory


@pytest.mark.fleet
def test_the_role_previews_prunes_forces_and_survives_its_own_upgrade(machine, server, wheels):
    directory, node = machine.directory, machine.directory / "node"
    shutil.copytree(wheels, directory / "wheels")
    variables = {
        "ansible_python_interpreter": sys._base_executable,
        "ansible_remote_tmp": str(directory / "tmp"),
        "gpusetup_python": sys._base_executable,
        "gpusetup_folder": str(node),
        "gpusetup_plan": str(directory / "plan.yaml"),
        **{f"gpusetup_{name}": str(directory / name) for name in ("fetched", "wheels")},
    }
    machine.wrapper = ["sh", "-c", 'umask 077; exec "$@"', "sh"]

    def edit(**texts):
        tools = {
            name: {"kind": "custom", "downloads": server.add(f"{text}.tgz", make_tar({"f": text}))}
            for name, text in texts.items()
        }
        machine("fetch", machine.plan(tools), "--to", "fetched")
        machine("cache", "clean")

    def roll_out(*flags, code=0, **more):
        given = ("-i", "localhost,", "-c", "local", "-e", json.dumps(variables | more))
        ran = ansible(machine, "ansible-playbook", *given, "gpusetup.fleet.rollout", *flags)
        assert ran.returncode == code, ran.stdout + ran.stderr
        return ran.stdout

    edit(a="first", b="second")
    assert "cannot tell what the plan would change" in roll_out("--check")
    roll_out()
    private = [path for path in (node, *node.glob("venvs/**/*")) if not path.stat().st_mode & 0o004]
    assert private == []

    edit(a="edited", c="third")
    before = take_snapshot(node / "plans"), machine.snapshot()
    preview = roll_out("--check", "--diff", gpusetup_prune=True)
    for line in (
        f"a: replace {machine.prefix}/a",
        f"b: remove {machine.prefix}/b",
        f"c: create {machine.prefix}/c",
    ):
        assert line in preview
    assert (take_snapshot(node / "plans"), machine.snapshot()) == before
    write(machine.prefix / "a/f", "by hand")
    roll_out(gpusetup_prune=True, gpusetup_force=True)
    assert {path.parent.name: path.read_text() for path in machine.prefix.glob("*/f")} == {
        "a": "edited",
        "c": "third",
    }

    next(directory.glob("wheels/click-*")).unlink()
    roll_out(code=2)
    machine.command = [node / "venv/bin/gpusetup"]
    assert machine.list_installs() == [("a", ""), ("c", "")]


@pytest.mark.fleet
def test_a_rollout_with_a_node_down_and_a_node_full(machine, server, wheels):
    require_programs("ssh", "ssh-keygen", "ip")
    directory = machine.directory
    for deb in packages.download_debs(directory / "apt", "main", "openssh-server", "libwrap0"):
        subprocess.run(["dpkg-deb", "-x", deb, directory / "sshd"], check=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True)
    shutil.copytree(wheels, directory / "wheels")
    content = random_bytes(2_000_000)
    plan = machine.plan(
        {"tool": {"kind": "custom", "downloads": server.add("t.tgz", make_tar({"f": content}))}},
        prefix="~/opt",
    )
    machine("fetch", plan, "--to", directory / "fetched")

    write(directory / "passwd", "root:x:0:0::/mnt:/bin/sh\nnode:x:1000:1000::/mnt:/bin/sh\n")
    write(directory / "sshd_config", SSHD_CONFIG.format(directory=directory))
    write(directory / "known", "* " + (directory / "host.pub").read_text())
    variables = {
        "ansible_host": "127.0.0.1",
        "ansible_user": "node",
        "ansible_ssh_private_key_file": f"{directory}/user",
        "ansible_ssh_args": f"-F /dev/null {SHARED} -o UserKnownHostsFile={directory}/known",
        "ansible_python_interpreter": sys._base_executable,
        "ansible_pipelining": True,
        "gpusetup_python": sys._base_executable,
        "gpusetup_folder": "/mnt/gpusetup",
        "gpusetup_plan": str(plan),
        **{f"gpusetup_{name}": str(directory / name) for name in ("fetched", "wheels")},
    }
    hosts = {name: {"ansible_port": port} for name, port in PORTS.items()}
    inventory = write(
        directory / "inventory.json", json.dumps({"nodes": {"hosts": hosts, "vars": variables}})
    )

    setup = (
        f"ip link set lo up; cd '{directory}'; mount --bind passwd /etc/passwd; mkdir -p one two three/opt"
    )
    with (
        machine.enter_namespace(
            f"{setup}; mount -t tmpfs -o size=4m none three/opt; mount -t tmpfs none /mnt", "-n"
        ) as inside,
        ExitStack() as daemons,
    ):

        def start(name):
            log, home = directory / f"{name}.log", f'mount --rbind "{directory / name}" /mnt && exec "$@"'
            libraries = f"LD_LIBRARY_PATH={next(directory.glob('sshd/usr/lib/*-linux-gnu'))}"
            sshd = [
                "env",
                libraries,
                directory / "sshd/usr/sbin/sshd",
                "-D",
                "-E",
                log,
                "-f",
                directory / "sshd_config",
                "-p",
                str(PORTS[name]),
            ]
            process = daemons.enter_context(
                subprocess.Popen([*machine.wrapper, "unshare", "-m", "sh", "-c", home, "sh", *AS_USER, *sshd])
            )
            daemons.callback(process.terminate)
            wait_until(lambda: log.exists() and "listening" in log.read_text())

        def roll_out(*flags):
            output = ansible(machine, "ansible-playbook", "-i", inventory, "gpusetup.fleet.rollout", *flags)
            recap = re.findall(
                r"(?m)^(\w+) +: ok=\d+ +changed=(\d+) +unreachable=(\d+) +failed=(\d+)", output.stdout
            )
            states = {
                name: "down"
                if down != "0"
                else "failed"
                if failed != "0"
                else "changed"
                if changed != "0"
                else "same"
                for name, changed, down, failed in recap
            }
            return states, output.stdout + output.stderr

        filler = write(inside(directory / "three/opt/filler"), bytes(3_500_000))
        start("one")
        start("three")
        states, output = roll_out()
        assert states == {"one": "changed", "two": "down", "three": "failed"}, output
        assert "not enough disk space" in output, output

        filler.unlink()
        start("two")
        assert roll_out()[0] == {"one": "same", "two": "changed", "three": "changed"}
        assert roll_out()[0] == dict.fromkeys(PORTS, "same")
        assert all(inside(directory / name / "opt/tool/f").read_bytes() == content for name in PORTS)
    assert len(server.requests) == 1
