"""Test `env` and `exec`, which provide the environment variables of an install."""

import os
import shutil
import subprocess

import pytest
from support import packages
from support.machine import require_programs, skip_or_fail, write
from support.publishers import publish_toolkit_wheels

ODD = "a b'c\"$(touch pwned)`touch pwned`[x]{y}\\z*"
SHOW = "printenv CUDA_HOME NOTE LD_LIBRARY_PATH PATH"


@pytest.fixture
def target(machine, toolkit):
    directory = machine.root / ODD
    machine(
        "apply",
        machine.plan({"cuda": toolkit("12.9", target=directory, env={"NOTE": ODD, "PATH": "/extra::$PATH"})}),
    )
    return directory


def modulecmd():
    found = shutil.which("modulecmd") or skip_or_fail("needs environment-modules")
    return f'eval "$({found} sh load ./script)"'


LOADERS = {
    "sh": lambda: ["sh", "-eu", "-c", f". ./script; . ./script; {SHOW}"],
    "fish": lambda: (
        require_programs("fish") or ["fish", "--no-config", "-c", f"source script; source script; {SHOW}"]
    ),
    "modulefile": lambda: ["sh", "-c", f"{modulecmd()}; {modulecmd()}; {SHOW}"],
}


@pytest.mark.parametrize("shell", LOADERS)
@pytest.mark.parametrize("before", [None, "", "/theirs"])
def test_the_environment_is_quoted_and_safe_to_load_twice(machine, target, shell, before):
    write(machine.directory / "script", machine("env", "cuda", "--shell", shell).out)
    env = {"PATH": "/usr/bin:/bin", "HOME": str(machine.directory)} | (
        {} if before is None else {"LD_LIBRARY_PATH": before}
    )
    shown = subprocess.check_output(LOADERS[shell](), cwd=machine.directory, env=env, text=True).splitlines()
    libraries = f"{target}/lib64" + (f":{before}" if before else "")
    assert shown == [str(target), ODD, libraries, f"/extra:{target}/bin:/usr/bin:/bin"]
    assert not (machine.directory / "pwned").exists()


def test_exec_passes_arguments_and_status_on(machine, target):
    assert (
        machine("exec", "cuda", "--", "sh", "-c", 'echo "$CUDA_HOME" "$0"; exit 7', "--json", code=7).out
        == f"{target} --json\n"
    )
    assert "release 12.9" in machine("exec", "cuda", "nvcc", "--version").out
    assert "cannot run no-such" in machine("exec", "cuda", "--", "no-such", code=127).err
    assert "no install matches" in machine("exec", "nccl", "--", "true", code=1).err


def test_a_library_brings_the_environment_of_its_toolkit(machine, toolkit, cudnn):
    machine("apply", machine.plan({"cuda": toolkit("12.9"), "cudnn": cudnn("9.10.2", "12.9")}))
    paths = machine("env", "cudnn", "--json").json["paths"]["LD_LIBRARY_PATH"]
    assert [os.path.relpath(path, machine.prefix) for path in paths] == [
        "cudnn-9.10-cuda12/lib",
        "cuda-12.9/lib64",
    ]


@pytest.mark.real
def test_the_environment_for_powershell_is_text_and_can_be_loaded_twice(machine):
    odd = "a'b \u2019; $(exit 3) `n \"é\U0001f600\nx"
    env = {"ODD": odd, "PATH": "/o'ne $x:/two", "PYTHONPATH": "/é"}
    machine("apply", machine.plan({"a": {"kind": "custom", "files": {"${target}/f": ""}, "env": env}}))
    text = machine("env", "a", "--shell", "powershell").out
    assert text.isascii()
    write(machine.directory / "lines", text)
    shell = packages.install_conda_program(machine.directory, "powershell", "pwsh")
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    script = "$env:PATH = '/usr/bin'; " + "Get-Content lines | Invoke-Expression; " * 2 + "env -0"
    env = machine.env | quiet | {"DOTNET_ROOT": str(shell.parents[1] / "lib/dotnet")}
    shown = subprocess.check_output([shell, "-NoProfile", "-Command", script], cwd=machine.directory, env=env)
    loaded = dict(line.split("=", 1) for line in shown.decode().rstrip("\0\n").split("\0"))
    assert (loaded["ODD"], loaded["PYTHONPATH"]) == (odd, "/é")
    assert loaded["PATH"] == "/o'ne $x:/two:/usr/bin"


@pytest.mark.parametrize("name", ["a;b", "2025-01-01T10:30", "$LIB", "x$ORIGIN"])
def test_a_target_that_the_loader_would_misread_is_refused_before_the_download(machine, server, cudnn, name):
    plan = machine.plan({"cudnn": cudnn("9.1.0", "12.4", target=machine.root / name)})
    assert "cannot be added to " in machine.refuses("apply", plan)
    assert server.requests == []


@pytest.mark.usefixtures("cuda_and_nccl_wheels")
def test_a_plans_environment_has_no_toolkit_that_it_once_named(machine, server):
    publish_toolkit_wheels(server, "13.1.0")
    tool = {"kind": "custom", "files": {"${target}/f": ""}}

    def plan(**components):
        return machine.plan(components, source="pypi")

    machine("apply", plan(cuda="13.0", nccl={"version": "2", "into": "cuda"}, tool=tool | {"needs": "cuda"}))
    assert "cuda-13.0" not in machine("env", plan(tool=tool)).out
    assert "nccl 2 is not installed" in machine.refuses("env", plan(nccl="2"))
    machine("apply", plan(cuda="13.1"))
    assert "cuda-13.0" not in machine("env", plan(cuda="13.1", tool=tool | {"needs": "cuda"})).out
    moved = plan(cuda="13.1", nccl={"version": "2", "into": "cuda"})
    assert "nccl 2 is not installed" in machine.refuses("exec", moved, "--", "true")
    assert "could mean any of" in machine.refuses("env", write(moved, "components: ["))


@pytest.mark.usefixtures("cuda_and_nccl_wheels")
def test_a_plans_environment_is_not_older_than_its_lock(machine, server):
    plan = machine.plan({"cuda": "13"}, source="pypi")
    machine("apply", plan)
    publish_toolkit_wheels(server, "13.1.0")
    machine("lock", plan, "--upgrade")
    assert "cuda 13.1.0 is not installed" in machine.refuses("exec", plan, "--", "nvcc")


def test_a_printed_modulefile_leaves_out_private_values(machine):
    components = {
        "base": {
            "kind": "custom",
            "steps": {"run": "true"},
            "env": {"API_TOKEN": "${env:KEY}", "NOTE": "public"},
        },
        "tool": {
            "kind": "custom",
            "needs": "base",
            "steps": {"run": "true"},
            "env": {"OTHER": "x-${env:WORD}"},
        },
    }
    machine.env |= {"KEY": "s3cret-0123456789", "WORD": "private-word"}
    machine("apply", machine.plan(components))
    assert "s3cret-0123456789" in machine("env", "tool").out
    result = machine("env", "tool", "--shell", "modulefile")
    assert 'setenv NOTE "public"' in result.out
    assert "s3cret" not in result.text
    assert "private-word" not in result.text
    assert "private values of base are left out: API_TOKEN" in result.err


def test_exec_refuses_a_set_value_that_was_not_applied(machine):
    tool = {
        "kind": "custom",
        "steps": {"run": "true"},
        "env": {"FLAG": "${flag}", "OTHER": "${target}/${other}"},
    }
    plan = machine.plan({"tool": tool}, vars={"flag": "abc", "other": "1"})
    machine("apply", plan, "--set", "other=2")
    show = ("--", "printenv", "FLAG")
    assert "another value for FLAG" in machine.refuses("exec", plan, "--set", "flag=z", *show)
    assert machine("exec", plan, "--set", "other=2", *show).out == "abc\n"
    assert machine("exec", plan, "--set", "flag=abc", *show).out == "abc\n"
