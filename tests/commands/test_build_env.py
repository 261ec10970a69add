"""Test `--for`, which sets up a build for a Python environment, and the choice of host compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import hosts, publishers, replicas
from support.archives import prefix_paths, write_download, write_tree
from support.machine import take_snapshot, write

SITE = "lib/python3.11/site-packages"


def package(name, version, files=()):
    return {f"{name}-{version}.dist-info/METADATA": "", **dict(files)}


def torch(cuda):
    return package("torch", "2.14.1", {"torch/version.py": f"cuda: Optional[str] = {cuda!r}\n"})


def venv(machine, *packages):
    files = {path: content for package_files in packages for path, content in package_files.items()}
    write_tree(
        machine.directory / ".venv",
        prefix_paths(SITE, files | {"pip/__init__.py": ""}) | {"bin/python": "#!/bin/false"},
    )
    return ".venv"


@pytest.fixture(autouse=True)
def sources(machine, server):
    machine.env |= {"GPUSETUP_MIRROR": server.url, "GPUSETUP_PREFIX": str(machine.prefix)}
    machine.env["GPUSETUP_BIN_DIR"] = str(machine.home / "bin")
    publishers.publish_toolkit_wheels(server, "13.0.2")
    publishers.publish_gcc_conda(server, "15.2.0")


def variables(machine, *what, **options):
    lines = machine("exec", *what, "--", "env", **options).out.splitlines()
    return dict(line.split("=", 1) for line in lines)


def test_one_line_installs_the_compiler_and_offers_the_wheels(machine, server):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    wheels = {
        "nvidia/nccl/include/nccl.h": "#define WHEEL 0\n",
        "nvidia/nccl/lib/libnccl.so.2": replicas.compile_shared_object(),
        "nvidia/cu13/lib/libcudart.so.13": replicas.compile_shared_object("int from_the_wheel;"),
        "nvidia/cu13/include/cuda.h": "#error the toolkit's own comes first",
    }
    env = venv(machine, torch("13.0"), wheels)
    before = take_snapshot(machine.directory / env, times=True)
    assert "gpusetup install --for .venv" in machine.refuses("env", "--for", env)

    write(machine.directory / "x.c", "#include <cuda.h>\n#include <nccl.h>\nint main() { return WHEEL; }")
    script = 'gcc x.c -L"$CUDA_HOME/lib64" -lcudart -l:libnccl.so && nvcc x.c -o k && echo built'
    assert machine("exec", "--for", env, "--", "sh", "-c", script).out == "built\n"
    assert machine.list_installs() == [("cuda", "13.0.2")]
    assert not (machine.prefix / "cuda-13.0/include/cublas.h").exists()

    server.requests.clear()
    given = variables(machine, "--for", f"{env}/bin/python", env={"LD_LIBRARY_PATH": "/mine"})
    assert given["LD_LIBRARY_PATH"] == "/mine"
    assert os.path.realpath(f"{given['CUDA_HOME']}/lib64/libcudart.so").endswith("cu13/lib/libcudart.so.13")
    assert given["FORCE_CUDA"] == "1"
    assert given["TORCH_CUDA_ARCH_LIST"] == "7.5;8.0;8.6;9.0;10.0;12.0+PTX"
    assert "CXX" not in given
    assert (server.requests, take_snapshot(machine.directory / env, times=True)) == ([], before)


def test_what_was_built_loads_for_as_long_as_its_libraries_are_there(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    env = venv(machine, torch("13.0"), {"nvidia/nccl/lib/libnccl.so.2": replicas.compile_shared_object()})
    source = "#include <dlfcn.h>\nint main(int n, char **names) { return !dlopen(names[1], RTLD_NOW); }"
    write(machine.directory / "load.c", source)
    machine("exec", "--for", env, "--", "gcc", "load.c", "-ldl", "-o", "load")
    view = Path(variables(machine, "--for", env)["CUDA_HOME"])

    def loads(library):
        output = subprocess.run(
            [machine.directory / "load", library], env={"LD_DEBUG": "libs"}, capture_output=True
        )
        return f"calling init: {view}" in output.stderr.decode()

    shutil.rmtree(machine.cache)
    assert loads("libcudart.so.13")
    machine("uninstall", "cuda")
    assert loads("libnccl.so.2")
    machine("install", "nvcc@13.0")
    shutil.rmtree(machine.directory / env)
    machine("uninstall", "cuda")
    assert not view.exists()


@pytest.mark.parametrize(
    ("mark", "variable"), [("pyvenv.cfg", "VIRTUAL_ENV"), ("conda-meta/history", "CONDA_PREFIX")]
)
def test_no_other_environment_is_installed_into(machine, mark, variable):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    root, other = machine.directory / venv(machine, torch("13.0")), machine.directory / "other"
    write(root / mark)
    for name in ("pip", "pip3.9"):
        write(other / "bin" / name, "#!/bin/sh\necho other\n", 0o755)
    machine.env |= {"VIRTUAL_ENV": str(other), "PATH": f"{other}/bin:{machine.env['PATH']}"}
    assert "uv pip" in machine.refuses("exec", "--for", root, "--", "pip", "install", ".")
    assert machine.list_installs() == []

    machine.env |= {"UV_SYSTEM_PYTHON": "1", "UV_PYTHON": str(other), "PIP_PREFIX": str(other)}
    given = variables(machine, "--for", root)
    assert [given[name] for name in ("UV_SYSTEM_PYTHON", "UV_PYTHON", "PIP_PREFIX")] == ["0", str(root), ""]
    assert {"VIRTUAL_ENV": "", variable: str(root)}.items() <= given.items()
    for name in ("pip", "pip3.9"):
        result = machine("exec", "--for", root, "--", "sh", "-c", f"{name} install .", code=127)
        assert result.out == ""
        assert f"has no {name}" in result.err
    write(root / "bin/pip", "#!/bin/sh\necho own\n", 0o755)
    assert machine("exec", "--for", root, "--", "pip").out == "own\n"


def test_a_named_source_replaces_a_compiler_from_another(machine, server):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    publishers.publish_toolkit_manifest(server, "13.0.99")
    framework = ["--for", "torch==2.14.1+cu130"]
    variables(machine, *framework)
    assert "system has no cuda" in machine.refuses("exec", *framework, "--source", "system", "--", "true")
    variables(machine, *framework, "--source", "nvidia")
    assert machine.list_installs() == [("cuda", "13.0.99")]


def test_a_compiler_that_came_for_a_build_does_not_limit_a_later_install(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    variables(machine, "--for", "torch==2.14.1+cu130")
    assert not (machine.home / "bin").exists()
    machine("install", "cuda@13.0")
    assert (machine.home / "bin/nvcc").exists()
    assert (machine.prefix / "cuda-13.0/include/cublas.h").exists()


def test_the_architectures_are_the_users_else_the_gpus(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("12"), hosts.gpu_files("H100"))
    framework = ["--for", "torch==2.14.1+cu130"]
    assert variables(machine, *framework)["TORCH_CUDA_ARCH_LIST"] == "9.0+PTX"
    assert (
        variables(machine, *framework, env={"TORCH_CUDA_ARCH_LIST": "8.0"})["TORCH_CUDA_ARCH_LIST"] == "8.0"
    )


@pytest.mark.parametrize(
    ("accepted", "expected"), [("'9.0', '10.0', '10.3'", "10.3"), ("'8.7', '10.0', '10.3a'", "10.0")]
)
def test_only_an_architecture_that_this_pytorch_accepts_is_named(machine, accepted, expected):
    hosts.write_sysroot(machine, hosts.compiler_files("12"), hosts.gpu_files("3182"))
    source = {"torch/utils/cpp_extension.py": f"    supported_arches = [{accepted}]\n"}
    given = variables(machine, "--for", venv(machine, torch("13.0"), source), env={"FORCE_CUDA": "0"})
    assert (given["TORCH_CUDA_ARCH_LIST"], given["FORCE_CUDA"]) == (f"{expected}+PTX", "0")


@pytest.mark.parametrize(("version", "needs_gcc"), [("2.11.0", False), ("2.12.0", True)])
def test_a_pytorch_that_needs_cpp20_gets_a_compiler_for_it(machine, version, needs_gcc):
    hosts.write_sysroot(machine, hosts.compiler_files("10"))
    assert ("CXX" in variables(machine, "--for", f"torch=={version}+cu130")) == needs_gcc


def uv_lock(*packages, extra=(), needs={}):  # noqa: B006
    """Return a project's uv.lock. Each package is "NAME VERSION", and then any marker.

    `extra` are the packages of an extra, and `needs` has the dependencies of some packages.
    """

    def format_dependencies(texts):
        fields = [zip(("name", "version", "marker"), text.split(" ", 2), strict=False) for text in texts]
        tables = [", ".join(f'{key} = "{value}"' for key, value in pairs) for pairs in fields]
        return "[" + ", ".join(f"{{{table}}}" for table in tables) + "]"

    lock = 'version = 1\nrequires-python = ">=3.9"\n[[package]]\nname = "app"\nsource = {virtual = "."}\n'
    lock += f"dependencies = {format_dependencies(packages)}\n"
    lock += f"optional-dependencies.more = {format_dependencies(extra)}\n"
    for text in (*packages, *extra, *(text for texts in needs.values() for text in texts)):
        name, version, *_marker = text.split(" ", 2)
        lock += f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        lock += f"dependencies = {format_dependencies(needs.get(text, ()))}\n"
    return lock


def test_a_project_with_only_a_lock_file_gets_the_maths_headers_too(machine, server):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    variables(machine, "--for", venv(machine, torch("13.0")))
    shutil.rmtree(machine.directory / ".venv")
    write(machine.directory / "uv.lock", uv_lock("torch 2.14.1", "nvidia-cuda-runtime 13.0.96"))
    assert "lacks nvrtc" in machine("env", "--for", ".").err
    assert "could not be added" in machine("exec", "--for", ".", "--offline", "--", "true").err
    for name in (".", ".venv", "uv.lock"):
        assert Path(variables(machine, "--for", name)["CUDA_HOME"], "include/cublas.h").exists()
    assert machine.list_installs() == [("cuda", "13.0.2")]
    assert not (machine.directory / ".venv").exists()


def test_the_index_of_the_project_or_venv_that_is_named_is_used(machine, server):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    # Nothing listens at this proxy, so a request for a public index would fail.
    machine.env |= {"GPUSETUP_MIRROR": "", "https_proxy": "http://127.0.0.1:1"}
    index = f"{server.url}/simple"
    project = {"uv.lock": uv_lock("torch 2.14.1"), "uv.toml": f'index-url = "{index}"'}
    write_tree(machine.directory / "project", project)
    write(machine.directory / venv(machine, torch("13.0")) / "pip.conf", f"[global]\nindex-url = {index}")
    for name in ("project", ".venv"):
        assert "cuda 13.0.2: install from pypi" in machine("install", "--for", name, "-n").out


def test_a_workspaces_member_has_its_roots_lock_and_an_extras_pytorch_is_mentioned(machine):
    lock = uv_lock("nvidia-nccl-cu12 2.27.7", extra=["torch 2.9.0+cu130"])
    files = {"uv.lock": lock, "pyproject.toml": "[tool.uv.workspace]", "member/pyproject.toml": ""}
    write_tree(machine.directory, files)
    result = machine("init", "--for", "member", "-o", "-")
    assert "version: 12\n" in result.out
    assert 'use --for "torch==2.9.0+cu130"' in result.err


def test_a_plans_toolkit_is_used_as_it_is(machine, server):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    machine("apply", machine.plan({"cuda": {"version": "13.0", "parts": ["compiler"]}}, source="pypi"))
    server.requests.clear()
    framework = ["--for", "torch==2.14.1+cu130"]
    assert "framework-libraries to its `parts`" in machine("exec", *framework, "--", "true").err
    assert server.requests == []
    machine("install", *framework)
    assert (machine.home / "bin/nvcc").exists()


def test_a_framework_that_brought_no_libraries_gets_them(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    given = variables(machine, "--for", venv(machine, package("cupy_cuda13x", "14.0.0")))
    assert Path(given["CUDA_HOME"], "include/cublas.h").exists()


BY_PYTHON = {
    "torch 2.8.0 python_full_version < '3.10'": ["nvidia-cuda-runtime-cu12 12.8.90"],
    "torch 2.99.0 python_full_version >= '3.10'": ["cuda-toolkit 13.2.2"],
}
FORKED_LOCK = uv_lock(*BY_PYTHON, needs=BY_PYTHON)
# uv writes such a marker for extras that conflict.
ON_MACOS = "(sys_platform == 'darwin' and extra == 'cpu') or (extra == 'cpu' and extra == 'cu130')"


@pytest.mark.parametrize(
    ("files", "cuda"),
    [
        ({"uv.lock": uv_lock("torch 2.8.0+cu126", "torch 2.8.0 sys_platform == 'darwin'")}, "12.6"),
        ({"uv.lock": uv_lock("torch 2.8.0+cpu", "torch 2.8.0+cu129")}, "12.9"),
        ({"uv.lock": FORKED_LOCK, ".python-version": "python3.9\r\n"}, "12.8"),
        ({"uv.lock": FORKED_LOCK, ".python-version": "3.12"}, "13.2"),
        ({"uv.lock": uv_lock("cupy-cuda13x 14.0", extra=["torch 2.6.0"])}, "13"),
        ({"uv.lock": uv_lock(extra=[f"torch 2.9.0 {ON_MACOS}", "torch 2.9.0+cu130"])}, "13.0"),
        ({"uv.lock": uv_lock("pycuda 1", extra=["torch 2.9.0+cpu"])}, "latest"),
        ({"uv.lock": uv_lock("six 1", extra=["torch 2.6.0"])}, "12.4"),
        ({"uv.lock": uv_lock("jax-cuda12-plugin 0.6.2", "nvidia-cuda-nvcc-cu12 12.9.86")}, "12.9"),
        ({"uv.lock": uv_lock("torch 2.1.0+cu121.with.pypi.cudnn")}, "12.1"),
        ({"uv.lock": uv_lock("torch 2.8.0+cpu", "cupy-cuda12x 14.0")}, "12"),
        ({"uv.lock": uv_lock("pycuda 1"), "pyvenv.cfg": "", **prefix_paths(SITE, torch("13.0"))}, "13.0"),
        ({"uv.lock": uv_lock("tensorflow 2.19.0")}, "12.5"),
        ({"uv.lock": uv_lock("pycuda 2026.1")}, "latest"),
        ({"pylock.toml": "\ufeff[[packages]]\r\nname = 'cupy-cuda13x'\r\nversion = '14.0.0'\r\n"}, "13"),
    ],
)
def test_each_lock_file_tells_its_cuda(machine, files, cuda):
    write_tree(machine.directory, files)
    assert f"    version: {cuda}\n" in machine("init", "--for", ".", "-o", "-").out


@pytest.mark.parametrize(
    ("lock", "code", "expected"),
    [
        (FORKED_LOCK, 1, "`uv python pin`"),
        (uv_lock(extra=["torch 2.9.0+cu130", "torch 2.9.0+cu126"]), 1, 'or --for "torch==2.9.0+cu130"'),
        (uv_lock("torch 2.8.0+cpu"), 1, "no PyTorch that is known to be for CUDA"),
        (uv_lock("cupy-cuda12x 14.0", "cupy-cuda13x 14.0"), 1, "Sync the extra that you want"),
        ("<<<<<<< HEAD\n", 2, "uv.lock cannot be read as a lock file"),
    ],
    ids=["two Pythons", "two builds", "for the CPU", "extras", "damaged"],
)
def test_a_lock_file_that_decides_nothing_says_why(machine, lock, code, expected):
    write(machine.directory / "uv.lock", lock)
    assert expected in machine.refuses("exec", "--for", ".", "--", "true", code=code)


TENSORFLOW = {
    "tensorflow/python/platform/build_info.py": "build_info = OrderedDict([('cuda_version', '12.5.1')])"
}
ONNX = {"onnxruntime/capi/build_and_package_info.py": "cuda_version = '12.2'"}
RUNTIME = package("nvidia_cuda_runtime_cu12", "12.8.90")


@pytest.mark.parametrize(
    ("packages", "cuda"),
    [
        ([torch("12.1"), RUNTIME, package("jaxlib", "0.6.2")], "12.1"),
        ([package("jaxlib", "0.6.2"), package("jax_cuda12_plugin", "0.6.2"), RUNTIME], "12.8"),
        ([package("tensorflow", "2.19.0", TENSORFLOW)], "12.5"),
        ([package("cupy_cuda13x", "14.0.0"), torch(None)], "13"),
        ([package("onnxruntime_gpu", "1.22.0", ONNX)], "12.2"),
        ([package("numba_cuda", "0.20.0"), RUNTIME], "12.8"),
        ([package("numba_cuda", "0.20.0"), package("cuda_bindings", "13.1.1")], "13"),
        ([package("pycuda", "2026.1")], "latest"),
    ],
)
def test_each_framework_tells_its_cuda(machine, packages, cuda):
    assert f"    version: {cuda}\n" in machine("init", "--for", venv(machine, *packages), "-o", "-").out


@pytest.mark.parametrize(
    ("packages", "expected"),
    [
        ([torch(None)], "only builds without CUDA: PyTorch 2.14.1"),
        (
            [torch("13.0"), package("cupy_cuda12x", "13.4.1")],
            "PyTorch 2.14.1 for CUDA 13.0 and CuPy 13.4.1 for CUDA 12",
        ),
    ],
)
def test_an_environment_that_decides_nothing_says_why(machine, packages, expected):
    assert expected in machine.refuses("exec", "--for", venv(machine, *packages), "--", "true")


def test_a_mistyped_environment_is_not_taken_for_a_framework(machine):
    assert "is not a Python environment" in machine.refuses("exec", "--for", ".venv3", "true", code=2)


def test_the_plan_for_a_pytorch_installs_its_compiler(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    machine("init", "--for", "torch 2.14.1+cu130")
    machine("apply")
    assert "release 13.0" in machine("exec", "--", "nvcc", "--version").out


@pytest.mark.parametrize("default", ["16", "5"], ids=["too new", "too old"])
def test_an_installed_compiler_stands_in_for_an_unsuitable_default(machine, default):
    hosts.write_sysroot(
        machine,
        hosts.compiler_files(default),
        hosts.compiler_files("11", "g++-11"),
        hosts.compiler_files("13", "g++-13"),
    )
    assert "Compile with `gpusetup exec cuda@13.0.2 -- nvcc" in machine("install", "nvcc@13.0").err
    assert machine.list_installs() == [("cuda", "13.0.2")]
    own = {"CXX": "clang++", "CC": "clang", "NVCC_PREPEND_FLAGS": "-ccbin clang++"}
    assert own.items() < variables(machine, "cuda", env=own).items()
    given, chosen = (
        variables(machine, "cuda", env={"NVCC_PREPEND_FLAGS": "-O2"}),
        machine.sysroot / "usr/bin/g++-13",
    )
    assert given["NVCC_PREPEND_FLAGS"] == f"-ccbin {chosen} -O2"
    assert (given["CXX"], given["CUDAHOSTCXX"]) == (str(chosen), str(chosen))
    assert given["CC"].endswith("/gcc-13")


def test_gcc_comes_along_when_nothing_suits_and_a_plan_is_told_to_add_it(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("16"))
    plan = machine.plan({"cuda": "13.0"}, source="pypi")
    assert "add `gcc: 15` to the plan" in machine("check", plan).out
    assert "gcc up to" not in machine("check", machine.plan({"cuda": "13.0", "gcc": "15"}, source="pypi")).out

    assert variables(machine, "--for", "torch 2.14.1+cu130")["CXX"] == f"{machine.prefix}/gcc-15.2/bin/g++"
    assert machine.list_installs() == [("cuda", "13.0.2"), ("gcc", "15.2.0")]
    assert list(machine.prefix.rglob("specs")) == []


def test_cuda_12_needs_older_headers_than_those_of_glibc_2_41(machine, toolkit):
    hosts.write_sysroot(
        machine, hosts.compiler_files("14"), {"usr/include/features.h": "#define\t__GLIBC_MINOR__\t41\n"}
    )
    assert "glibc 2.41" in machine("check", machine.plan({"cuda": toolkit("12.9")})).out
    assert "glibc" not in machine("check", machine.plan({"cuda": toolkit("13.0")})).out


def test_a_plan_names_its_host_compiler(machine, toolkit):
    hosts.write_sysroot(machine, hosts.compiler_files("12"), hosts.compiler_files("16", "g++-16"))
    too_new = machine.plan({"cuda": toolkit("13.0", host_compiler="/usr/bin/g++-16")})
    assert "gcc is 16" in machine("check", too_new).out
    absent = machine.plan({"cuda": toolkit("13.0", host_compiler="/usr/bin/g++-9")})
    assert "/usr/bin/g++-9, is not a program" in machine.refuses("apply", absent)

    step = {"run": 'echo "$CUDAHOSTCXX" > "$target/told"', "creates": "${target}/told"}
    machine("apply", machine.plan({"cuda": toolkit("13.0", host_compiler="gcc", steps=[step]), "gcc": "15"}))
    compiler = f"{machine.prefix}/gcc-15.2/bin/g++"
    assert variables(machine, "cuda")["NVCC_PREPEND_FLAGS"] == f"-ccbin {compiler}"
    assert (machine.prefix / "cuda-13.0/told").read_text() == f"{compiler}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files away")
def test_root_never_compiles_with_another_users_gcc(machine):
    hosts.write_sysroot(machine, hosts.compiler_files("16"))
    told = machine.directory / "told"
    nvcc = replicas.nvcc_script("13.0").replace("\n", f'\necho "$@" >> {told}\n', 1)
    download = write_download(machine, replicas.cuda_tree("13.0") | {"bin/nvcc": nvcc})
    plan = machine.plan({"cuda": {"version": "13.0", "downloads": [download]}, "gcc": "15"})
    machine("apply", plan)
    machine("verify", plan)
    assert "gcc-15.2" in told.read_text()
    told.unlink()
    machine.delete_state()
    for path in (machine.prefix / "gcc-15.2", *(machine.prefix / "gcc-15.2").rglob("*")):
        os.lchown(path, 1000, 1000)
    machine("verify", plan)
    assert "k.cu" in told.read_text()
    assert "gcc-15.2" not in told.read_text()


@pytest.mark.parametrize(("version", "cuda"), [("2.4", "12.1"), ("2.9", "12.8"), ("2.14.1", "13.0")])
def test_a_bare_version_of_pytorch_means_the_build_that_pip_gives(machine, version, cuda):
    assert f"    version: {cuda}\n" in machine("init", "--for", f"torch {version}", "-o", "-").out


def test_a_host_compiler_that_is_not_applied_yet_is_said_to_be_so(machine, toolkit):
    hosts.write_sysroot(machine, hosts.compiler_files("12"), hosts.compiler_files("13", "g++-13"))
    plan = machine.plan({"cuda": toolkit("13.0")})
    machine("apply", plan)
    machine.plan({"cuda": toolkit("13.0", host_compiler="/usr/bin/g++-13")})
    assert "is not in use yet" in machine("env", plan).err
    machine("apply", plan)
    assert "is not in use yet" not in machine("env", plan).err


def test_the_version_of_debians_compiler_is_known_without_running_it():
    if "-linux-gnu-g++-" not in os.path.realpath("/usr/bin/g++"):
        pytest.skip("needs the g++ of Debian or Ubuntu")
    code = (
        "import sys; from gpusetup.host.compilers import query_compiler; "
        "print(query_compiler('/usr/bin/g++').version, 'subprocess' in sys.modules)"
    )
    version, has_run_a_program = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert version == subprocess.check_output(["/usr/bin/g++", "-dumpversion"], text=True).strip()
    assert has_run_a_program == "False"
