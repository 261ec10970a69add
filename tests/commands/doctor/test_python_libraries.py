"""Test how `doctor` follows the loader through a Python environment, with real shared libraries."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
from support import hosts
from support.archives import Link, write_tree
from support.hosts import LIBRARIES, format_findings, run_doctor, write_sysroot
from support.machine import REPOSITORY
from support.native import SITE, Library, compile_tree, package_files, write_environment

OLD_ABI = "_ZN3c105ErrorC2ESs"
NEW_ABI = "_ZN3c105ErrorC2ENSt7__cxx1112basic_stringIcEE"
CUDART = Library("libcudart.so.12", ("cudaMalloc",))
NCCL = Library("libnccl.so.2", ("ncclCommInit", "ncclCommResume"))
OLD_NCCL = replace(NCCL, defines=("ncclCommInit",))
C10 = Library("libc10.so", (OLD_ABI,))
CUDNN = Library("libcudnn.so.9", ("cudnnCreate",), runpath="$ORIGIN", text="libcudnn_ops.so")
CUDNN_OPS = Library("libcudnn_ops.so.9")
CXX = Library("libstdc++.so.6", ("newer",), version="GLIBCXX_3.4.32")
WHEEL_DIRS = "$ORIGIN:$ORIGIN/../../nvidia/cuda_runtime/lib:$ORIGIN/../../nvidia/nccl/lib"
TORCH_CUDA = Library(
    "libtorch_cuda.so", calls=("cudaMalloc", "ncclCommResume"), links=(CUDART, NCCL, C10), runpath=WHEEL_DIRS
)


def wheel(name, version, *libraries):
    directory = f"nvidia/{name.replace('-', '_')}/lib"
    files = {f"{directory}/{library.soname}": library for library in libraries}
    return package_files(f"nvidia-{name}-cu12", version, files)


def torch(library=TORCH_CUDA):
    files = {
        "torch/version.py": "cuda = '12.8'\n",
        "torch/lib/libtorch_cuda.so": library,
        "torch/lib/libc10.so": C10,
        "torch/lib/libtorch.so": Library("libtorch.so"),
    }
    return package_files("torch", "2.8.0", files, "nvidia-nccl-cu12==2.27.3")


def extension(*requirements, **keys):
    return package_files("fast", "1.0", {"fast/_C.so": Library("_C.so", **keys)}, *requirements)


RUNTIME = wheel("cuda-runtime", "12.8.90", CUDART)
HEALTHY = RUNTIME | wheel("nccl", "2.27.3", NCCL) | torch()
# Each case has the packages, the libraries in a directory on LD_LIBRARY_PATH, and what doctor must say.
FAULTS = {
    "a wheel that is too old": (
        RUNTIME | wheel("nccl", "2.20.5", OLD_NCCL) | torch(),
        [],
        r"torch 2.8.0 cannot load .*nccl-cu12 2.20.5 lacks ncclCommResume \| .*nvidia-nccl-cu12==2.27.3",
    ),
    "a missing wheel": (
        RUNTIME | torch(),
        [],
        r"does not find libnccl.so.2 \| .*pip install nvidia-nccl-cu12==2.27.3",
    ),
    "a shadowed library": (
        HEALTHY,
        [OLD_NCCL],
        r"other/libnccl.so.2 \(found through LD_LIBRARY_PATH\) lacks ncclCommResume \| unset LD_LIBRARY_PATH",
    ),
    "another C++ ABI": (
        HEALTHY | extension(calls=(NEW_ABI,), links=(C10,)),
        [],
        r"fast 1.0 cannot load _C.so: libc10.so of torch 2.8.0 lacks .*another C\+\+ ABI",
    ),
    "another CUDA": (
        HEALTHY | extension(links=(C10, replace(CUDART, soname="libcudart.so.13"))),
        [],
        r"fast 1.0 .*libcudart.so.13. It is built for CUDA 13, and the environment for CUDA 12.8",
    ),
    "an old libstdc++": (
        HEALTHY | extension("torch", calls=("newer",), links=(CXX,)),
        [replace(CXX, version="GLIBCXX_3.4.29")],
        r"fast 1.0 .*/other/libstdc\+\+.so.6 .* lacks GLIBCXX_3.4.32",
    ),
    "a library that is opened by name": (
        extension(text="libcublas.so.12"),
        [],
        r"fast 1.0 opens libcublas.so.12 at first use.*pip install 'nvidia-cublas-cu12==12.\*'",
    ),
    "a mixed cuDNN": (
        HEALTHY | wheel("cudnn", "9.10.2.21", CUDNN, CUDNN_OPS),
        [CUDNN_OPS],
        r"two releases .* nvidia-cudnn-cu12 9.10.2.21 takes \S+/other/libcudnn_ops.so.9",
    ),
    "a bundled cuDNN without its parts": (
        package_files(
            "fast", "1.0", {"fast.libs/libcudnn.so.9": CUDNN, "fast/_C.so": Library("_C.so", links=(CUDNN,))}
        ),
        [],
        "fast 1.0 opens libcudnn_ops.so.9 at first use",
    ),
}
HARMLESS = {
    "an extension that fits": (
        HEALTHY | extension(calls=(OLD_ABI, "PyLong_FromLong"), links=(C10, CUDART)),
        [],
    ),
    "an older library behind an RPATH": (
        HEALTHY | torch(replace(TORCH_CUDA, runpath="", rpath=WHEEL_DIRS)),
        [OLD_NCCL],
    ),
    "a plug-in for a missing MPI": (
        HEALTHY
        | package_files(
            "fast",
            "1.0",
            {
                "fast/_C.so": Library("_C.so", links=(C10,)),
                "fast/ops.so": Library("ops.so", links=(C10,)),
                "fast/mpi.so": Library("mpi.so", links=(C10, Library("libmpi.so.40"))),
            },
        ),
        [],
    ),
    "builds for two versions of CUDA": (
        HEALTHY
        | package_files(
            "fast",
            "1.0",
            {
                f"fast/cuda{major}.so": Library(
                    "x.so", links=(replace(CUDART, soname=f"libcudart.so.{major}"),)
                )
                for major in (11, 12)
            },
            "torch",
        ),
        [],
    ),
    "a requirement for another Python": (extension("nvidia-cufft-cu12; python_version > '3.11'"), []),
    "a package that conda has rearranged": (
        HEALTHY
        | {"torch-2.8.0.dist-info/INSTALLER": "conda", "torch-2.8.0.dist-info/RECORD": "torch/a.so,,9"},
        [],
    ),
    "a broken package without CUDA": (HEALTHY | extension(links=(Library("libgone.so.1"),)), []),
    "files that are not libraries": (
        HEALTHY
        | package_files(
            "fast", "1.0", {"fast/a.so": b"\x7fELF\x02\x01" + b"\xff" * 99, "fast/b.so": Link("b.so")}
        ),
        [],
    ),
}


def check(machine, packages, other_libraries=(), *arguments):
    write_sysroot(machine, hosts.working_host_files())
    environment = write_environment(machine.root / "env", packages)
    other_dir = write_tree(
        machine.root / "other", compile_tree({library.soname: library for library in other_libraries})
    )
    variables = {"LD_LIBRARY_PATH": str(other_dir)} if other_libraries else {}
    return run_doctor(machine, environment, *arguments, **variables)


@pytest.mark.sampled("a shadowed library", "another C++ ABI")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_package_and_its_fix(machine, fault):
    packages, other_libraries, expected = FAULTS[fault]
    findings = format_findings(check(machine, packages, other_libraries), "error", "warning")
    assert re.search(expected, findings, re.DOTALL), findings
    assert findings.count(" | ") == 1, findings


@pytest.mark.sampled("an extension that fits")
@pytest.mark.parametrize("case", HARMLESS)
def test_what_works_raises_no_alarm(machine, case):
    assert format_findings(check(machine, *HARMLESS[case]), "error", "warning") == ""


@pytest.mark.thorough
@pytest.mark.parametrize("search_path", ["runpath", "rpath"])
def test_doctor_agrees_with_the_real_loader(machine, search_path):
    library = replace(TORCH_CUDA, **{"runpath": "", search_path: WHEEL_DIRS})
    errors = format_findings(check(machine, HEALTHY | torch(library), [OLD_NCCL]), "error")
    load = f"import ctypes; ctypes.CDLL('{machine.root}/env/{SITE}/torch/lib/libtorch_cuda.so')"
    env = {"LD_LIBRARY_PATH": str(machine.root / "other")}
    loader = subprocess.run([sys.executable, "-c", load], env=env, capture_output=True, text=True)
    assert ("ncclCommResume" in errors) == ("ncclCommResume" in loader.stderr) == (search_path == "runpath")


@pytest.mark.thorough
def test_an_optional_part_is_reported_when_an_error_names_it(machine):
    (machine.directory / "log").write_text("ImportError: libmpi.so.40: cannot open shared object file")
    report = check(machine, *HARMLESS["a plug-in for a missing MPI"], "--error", "log")
    assert "fast 1.0 cannot load mpi.so" in format_findings(report, "error")


def test_the_advice_is_for_uv_if_it_made_the_environment_and_no_code_is_run(machine):
    run_marker = machine.directory / "was-run"
    code = f"import os; os.mkdir('{run_marker}')\n"
    own_files = {
        "pyvenv.cfg": "uv = 0.9.0\n",
        "bin/python": f"#!{sys.executable}\n{code}",
        f"{SITE}/a.pth": code,
    }
    environment = write_tree(machine.root / "env", own_files)
    errors = format_findings(check(machine, RUNTIME | torch() | {"torch/__init__.py": code}), "error")
    assert f"uv pip install --python {environment}/bin/python nvidia-nccl-cu12==2.27.3" in errors
    assert not run_marker.exists()


@pytest.mark.thorough
def test_onnx_runtime_is_judged_by_the_cuda_that_its_wheel_records(machine):
    info = {"onnxruntime/capi/build_and_package_info.py": "cuda_version = '12.2'\n"}
    packages = package_files("onnxruntime-gpu", "1.22.0", info) | wheel("cuda-runtime", "12.6.77", CUDART)
    report = check(machine, packages | wheel("cudnn", "9.5.1.17", CUDNN, CUDNN_OPS))
    assert format_findings(report, "error", "warning") == ""


@pytest.mark.thorough
def test_a_wheel_for_another_cuda_has_overwritten_a_required_one(machine):
    def nccl(name, version, library):
        return package_files(name, version, {"nvidia/nccl/lib/libnccl.so.2": library}, records_sizes=True)

    longer = replace(NCCL, text="x" * 9000)
    packages = HEALTHY | nccl("nvidia-nccl-cu12", "2.27.3", NCCL) | nccl("nvidia-nccl-cu13", "2.30.7", longer)
    warnings = format_findings(check(machine, packages), "warning")
    assert re.fullmatch(
        r"nvidia-nccl-cu13 2.30.7 has overwritten .* --no-deps nvidia-nccl-cu12==2.27.3", warnings
    )


@pytest.mark.thorough
def test_packages_that_a_pth_file_adds_count(machine):
    base = write_environment(machine.root / "base", HEALTHY)
    packages = extension("torch", links=(Library("libtorch.so"), C10, CUDART))
    assert format_findings(check(machine, packages), "error").endswith("pip install torch")
    layered = write_environment(machine.root / "env", {"base.pth": f"{base}/{SITE}\n"})
    assert format_findings(run_doctor(machine, layered), "error", "warning") == ""


@pytest.mark.thorough
def test_another_environments_library_is_not_advised(machine):
    files = {"conda-meta": None, "lib/libcudnn.so.9": CUDNN, f"{SITE}/a": ""}
    other = write_tree(machine.root / "conda", compile_tree(files))
    write_tree(machine.home, {".conda/environments.txt": f"{other}\n"})
    errors = format_findings(check(machine, extension(links=(CUDNN, CUDART)) | RUNTIME), "error")
    assert "libcudnn.so.9" in errors
    assert str(other) not in errors
    in_use = run_doctor(machine, machine.root / "env", CONDA_PREFIX=str(other))
    assert f"LD_LIBRARY_PATH={other}/lib" in format_findings(in_use, "error")


@pytest.mark.thorough
def test_pythonpath_is_named_when_it_hides_a_wheel(machine):
    check(machine, HEALTHY)
    added = write_tree(
        machine.root / "python3.10/site-packages", compile_tree(wheel("nccl", "2.20.5", OLD_NCCL))
    )
    warnings = format_findings(run_doctor(machine, machine.root / "env", PYTHONPATH=str(added)), "warning")
    assert f"PYTHONPATH has {added}, with nvidia-nccl-cu12 2.20.5" in warnings


@pytest.mark.thorough
def test_a_local_project_is_built_from_its_directory_and_not_from_the_index(machine):
    origin = {
        "fast-1.0.dist-info/direct_url.json": '{"url": "file:///my%20src", "dir_info": {"editable": true}}'
    }
    report = check(machine, HEALTHY | extension(calls=(NEW_ABI,), links=(C10,)) | origin)
    assert format_findings(report, "error").endswith("--no-build-isolation -e '/my src'")


@pytest.mark.thorough
def test_a_path_stays_text_in_the_advice(machine):
    write_sysroot(machine, hosts.working_host_files())
    packages = extension(links=(CUDART,)) | RUNTIME
    environment = write_environment(machine.root / "pip install;mkdir was-run;'", packages)
    fix = run_doctor(machine, environment)["findings"][0]["fix"]
    script = f'{fix}; echo "$LD_LIBRARY_PATH"'
    output = subprocess.check_output(["/bin/sh", "-c", script], env={}, cwd=machine.directory, text=True)
    assert output == f"{environment}/{SITE}/nvidia/cuda_runtime/lib\n"


@pytest.mark.thorough
def test_the_libraries_that_conda_has_moved_still_belong_to_their_package(machine):
    write_tree(machine.root / "env", compile_tree({"lib/libc10.so": C10}))
    of_conda = {
        "torch-2.8.0.dist-info/INSTALLER": "conda",
        "torch/lib/libc10.so": Link("../../../../libc10.so"),
    }
    packages = HEALTHY | of_conda | extension(calls=(NEW_ABI,), links=(C10,), rpath="$ORIGIN/../../..")
    assert "libc10.so of torch 2.8.0 lacks" in format_findings(check(machine, packages), "error")


TRITON = package_files(
    "triton",
    "2.0.0",
    {
        "triton/compiler.py": "command = [cc, '-lcuda']",
        "triton/third_party/cuda/bin/ptxas": "tools, release 12.0",
    },
)
TRITONS_NEEDS = hosts.compiler_files("12") | {f"{LIBRARIES}/libcuda.so": Link("libcuda.so.1")}


@pytest.mark.sampled("Python.h")
@pytest.mark.parametrize("missing", ["nothing", "Python.h", "gcc", "libcuda.so", "ptxas"])
def test_what_triton_needs(machine, missing):
    gpu = ("RTX 5090", "12.0") if missing == "ptxas" else ("H100", "9.0")
    needs = {path: content for path, content in TRITONS_NEEDS.items() if not path.endswith(missing)}
    write_sysroot(machine, hosts.working_host_files(*gpu), needs)
    environment = write_environment(machine.root / "env", TRITON)
    if missing != "Python.h":
        write_tree(environment, {"include/python3.11/Python.h": ""})
    notes = [
        line
        for line in format_findings(run_doctor(machine, environment), "note").splitlines()
        if "Triton" in line
    ]
    assert [missing in line for line in notes] == ([] if missing == "nothing" else [True]), notes


JAX = package_files("jaxlib", "0.6.2", {}) | package_files("jax-cuda12-plugin", "0.6.2", {})
NUMBA = package_files("numba-cuda", "0.19.0", {}) | RUNTIME


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("packages", "missing", "path"),
    [
        (JAX, "libdevice", "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"),
        (NUMBA, "libnvvm.so", "nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so"),
    ],
    ids=["XLA", "Numba"],
)
def test_the_wheel_that_is_advised_for_compiling_at_run_time_mends_the_fault(
    machine, packages, missing, path
):
    notes = format_findings(check(machine, packages), "note")
    assert re.search(rf"does not find {missing} \| .*install nvidia-cuda-nvcc-cu12", notes), notes
    nvcc_wheel = package_files("nvidia-cuda-nvcc-cu12", "12.8.93", {path: ""})
    environment = write_environment(machine.root / "env", nvcc_wheel)
    assert "does not find" not in format_findings(run_doctor(machine, environment), "note")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("gpu", "capability", "has_code"),
    [("H100", "9.0", False), ("2684", "8.9", True)],
    ids=["H100", "RTX 4090"],
)
def test_a_package_must_have_code_for_the_gpu(machine, gpu, capability, has_code):
    write_sysroot(machine, hosts.working_host_files(gpu, capability))
    package = extension(calls=("cudaMalloc",), links=(CUDART,), runpath="$ORIGIN/../nvidia/cuda_runtime/lib")
    environment = write_environment(machine.root / "env", RUNTIME, package)
    # nvcc 13.0 made this of an empty kernel, with `-fatbin -gencode arch=compute_86,code=sm_86`.
    gpu_code = REPOSITORY / "tests/fixtures/empty-kernel-sm_86.fatbin"
    library = environment / SITE / "fast/_C.so"
    subprocess.run(["objcopy", f"--add-section=.nv_fatbin={gpu_code}", library], check=True)
    warnings = format_findings(run_doctor(machine, environment), "warning")
    assert (
        warnings == "" if has_code else re.search("fast 1.0 has no code for .*H100.*only for 8.6", warnings)
    )
