"""Test `doctor`'s checks of the GPU, the driver and the frameworks, on hosts and in containers."""

import os
import re
import shlex
import subprocess

import pytest
from support import hosts, publishers, replicas
from support.archives import Link, prefix_paths, write_tree
from support.hosts import KERNEL, LIBRARIES, format_findings, gpu_files, run_doctor, write_sysroot
from support.machine import require_namespaces, require_programs, write

DRIVER = "570.124.06"
NODES = {f"dev/{name}": "" for name in ("null", "nvidiactl", "nvidia0", "nvidia-uvm")}
LOADER = {"etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n"}
MODULES = {"proc/modules": "nvidia_uvm 1 0 - Live\nnvidia 1 1 nvidia_uvm, Live\n"}
PROGRAMS = ("cc", "make", "ld", "ldconfig", "modprobe", "rmmod", "lsmod", "depmod", "dmesg")
BUILD_TOOLS = {f"usr/bin/{name}": "#!/bin/sh\n" for name in PROGRAMS}
BUILD_TOOLS |= {f"lib/modules/{KERNEL}/build/Makefile": "", "usr/include/stdio.h": ""}
DKMS = f"var/lib/dkms/nvidia-current/{DRIVER}"
PACKAGED = {"var/lib/dpkg/info/libcuda1.list": f"/{LIBRARIES}/libcuda.so.{DRIVER}\n", f"{DKMS}/source": None}
SWITCH = {"sys/bus/pci/devices/s/vendor": "0x10de", "sys/bus/pci/devices/s/class": "0x068000"}
SITE = "lib/python3.11/site-packages"


def smi(name="H100", capability="9.0", modes="Default, Disabled, N/A", version=DRIVER):
    return hosts.nvidia_smi_files(
        f"case $1 in *=name*) echo {name}, {version}, {capability};; *=compute*) echo {modes};; esac"
    )


def fabric_manager(version):
    return {"usr/bin/nv-fabricmanager": f"#!/bin/sh\necho Fabric Manager version is : {version}\n"}


def compat(version):
    directory = "usr/local/cuda/compat"
    return hosts.library_files("libcuda", version, directory) | {"etc/ld.so.conf.d/0.conf": f"/{directory}\n"}


def without(tree, pattern):
    return {path: content for path, content in tree.items() if not re.search(pattern, path)}


def python_env(machine, *packages, files=()):
    tree = {f"{package}.dist-info": None for package in packages} | dict(files)
    return write_tree(machine.root / "env", prefix_paths(SITE, tree))


def torch(machine, version, cuda, targets="", *more, files=()):
    own = {"torch/version.py": f"cuda = {cuda!r}\n", "torch/lib/libtorch_python.so": f"ELF\0{targets}\0"}
    return python_env(machine, f"torch-{version}", *more, files=own | dict(files))


SEEN = gpu_files("H100") | hosts.loaded_driver_files(DRIVER) | NODES | LOADER | MODULES | smi()
HOST = SEEN | hosts.driver_files(DRIVER)
CONTAINER = SEEN | hosts.driver_library_files(DRIVER) | {".dockerenv": ""}
POD = (
    without(SEEN, "nvidia-smi")
    | hosts.driver_library_files(DRIVER, "usr/local/nvidia/lib64")
    | {"proc/1/cgroup": "kubepods"}
)
WINDOWS = (
    {"proc/sys/kernel/osrelease": "5.15-microsoft-standard-WSL2", "dev/null": "", "dev/dxg": ""}
    | LOADER
    | smi()
)
WSL = WINDOWS | {"usr/lib/wsl/lib/libcuda.so.1": "ELF", "etc/ld.so.conf.d/ld.wsl.conf": "/usr/lib/wsl/lib\n"}
UNLOADED = gpu_files("H100") | hosts.kernel_module_files(DRIVER) | hosts.driver_library_files(DRIVER)
CHROOT = {"proc/self/mountinfo": "1 2 0:1 / /proc rw - proc proc rw\n"}
IN_USE = prefix_paths("usr/local/cuda", replicas.cuda_tree("12.9"))

FOR_VFIO = {"sys/bus/pci/devices/0000:02:00.0/driver": Link("vfio-pci")}

HEALTHY = {
    "host runfile": HOST | {"proc/driver/nvidia/params": "RmProfilingAdminOnly: 1\n"},
    "host package": HOST | PACKAGED,
    "host runfile, with NVSwitches": HOST | SWITCH | fabric_manager(DRIVER) | smi(modes="Completed"),
    "host runfile, before CUDA's first start": without(HOST, "dev/nvidia")
    | {"usr/bin/nvidia-modprobe": "#!"},
    "host runfile, RHEL's modules": {
        path.replace("updates/dkms", "extra/drivers/video/nvidia"): content for path, content in HOST.items()
    },
    "container host": CONTAINER,
    "container host, forward": CONTAINER | hosts.library_files("libcuda", "575.57.08") | IN_USE,
    "pod host": POD | {"etc/ld.so.conf.d/a.conf": "/usr/local/nvidia/lib64"},
    "host windows": WSL | {"run/systemd/container": "wsl\n"},
    "container windows": WINDOWS | {".dockerenv": "", f"{LIBRARIES}/libcuda.so.1": "ELF"},
    "chroot package": UNLOADED | PACKAGED | CHROOT,
    "chroot package, on a host with another driver": UNLOADED
    | PACKAGED
    | CHROOT
    | hosts.loaded_driver_files("580.95.05")
    | hosts.nvidia_smi_files("echo Failed to initialize NVML: Driver/library version mismatch; exit 18"),
    "host runfile, with an old card for a virtual machine": HOST | gpu_files("K80", slot=2) | FOR_VFIO,
    "host runfile, with tools, and a toolkit that is not used": HOST
    | prefix_paths("usr/local/cuda-13.0", replicas.cuda_tree("13.0"))
    | prefix_paths("usr/local/cuda-12.8", replicas.cuda_tree("12.8"))
    | prefix_paths("opt/nvidia/nsight-compute/2025.1.1", replicas.nsight_compute_tree("2025.1.1"))
    | hosts.compiler_files("12")
    | {"usr/local/cuda": Link("cuda-12.8")},
    "host runfile, after a crash": HOST | {"etc/ld.so.conf.d/a.conf": "/opt/a\0\0\0"},
    "host nobody": {},
}


@pytest.mark.sampled("host package", "container host")
@pytest.mark.parametrize("setting", HEALTHY)
def test_a_healthy_machine_has_no_error_or_warning(machine, setting):
    write_sysroot(machine, HEALTHY[setting])
    report = run_doctor(machine)
    assert format_findings(report, "error") + format_findings(report, "warning") == ""
    assert f"{report['setting']['place']} {report['setting']['driver_owner']}" == setting.partition(",")[0]
    assert bool(report["driver"] and report["driver"]["on_disk"]) == bool(
        re.search("runfile|package", setting)
    )


NOUVEAU = {"proc/modules": "nouveau 1 0 - Live\n"}
MAKE_LOG = {
    f"{DKMS}/build/make.log": f"DKMS make.log for kernel {KERNEL}\nnv-pci.c:9: error: too few arguments\n"
}
BROKEN = [
    (
        UNLOADED | {"sys/bus/pci/devices/0000:01:00.0/driver": Link("vfio-pci")},
        "set aside for virtual machines",
    ),
    (
        HOST | hosts.nvidia_smi_files("echo Unable to determine the device handle for GPU 1; exit 15"),
        "stopped answering",
    ),
    (UNLOADED | NOUVEAU | {"etc/modprobe.d/n.conf": "blacklist nouveau\n"}, "nouveau drives.*sudo reboot$"),
    (UNLOADED | {"etc/modprobe.d/n.conf": "blacklist nvidia\n"}, "n.conf blacklists"),
    (
        UNLOADED | NOUVEAU | {"etc/modprobe.d/n.conf": "blacklist nvidia\nblacklist nouveau\n"},
        "conf blacklists the",
    ),
    (UNLOADED | CHROOT | {f"{LIBRARIES}/libcuda.so.1": Link("gone")}, "dangling"),
    (HOST | hosts.library_files("libcuda", "580.95.05"), "mismatch.*Install a driver, from NVIDIA's runfile"),
    (
        without(HOST, "lib/modules|libcuda|libnvidia") | hosts.driver_library_files("580.95.05") | PACKAGED,
        "no module is built for the next boot.*linux-headers",
    ),
    (
        without(HOST, "lib/modules")
        | {"proc/sys/kernel/osrelease": "6.0.1-arch1-1", "proc/modules": "nvidia 1 0 - Live\n"},
        "has removed the modules.*sudo reboot$",
    ),
    (without(UNLOADED, "modules") | PACKAGED | {"var/lib/pacman": None}, "pacman -S linux-headers"),
    (
        WSL | hosts.nvidia_smi_files("echo Failed to initialize NVML: GPU access blocked; exit 255"),
        "blocked.*In Windows",
    ),
    (
        HOST
        | {"opt/stubs/libnvidia-ml.so.1": "ELF", "etc/ld.so.conf.d/a.conf": "/opt/stubs"}
        | hosts.nvidia_smi_files("echo Failed to initialize NVML; exit 9"),
        "a stub for linking.*a.conf",
    ),
    (UNLOADED | gpu_files("K80"), "does not support.*branch 470"),
    (UNLOADED | gpu_files("RTX 5090"), "needs the open kernel modules"),
    (without(UNLOADED, "uvm"), "no nvidia-uvm module"),
    (without(UNLOADED, "modules") | PACKAGED | CHROOT, f"headers are missing.*linux-headers-{KERNEL}"),
    (without(UNLOADED, "modules") | PACKAGED | MAKE_LOG, "too few arguments.*make.log"),
    (gpu_files("H100") | {".dockerenv": ""}, "has not loaded.*On the host"),
    (HOST | SWITCH, f"no Fabric Manager.*exactly {DRIVER}"),
    (HOST | SWITCH | fabric_manager("570.86.15"), "570.86.15 does not start"),
    (CONTAINER | smi(modes="In Progress"), "802.*On the host"),
    (without(CONTAINER, "dev/nvidia-uvm"), "no /dev/nvidia-uvm.*On the host"),
    (without(POD, "dev/nvidia|lib64"), "nvidia.com/gpu"),
    (without(HOST, "dev/nvidia-uvm"), "no nvidia-modprobe"),
    (HOST | smi(modes="Default, Enabled"), "MIG is on"),
    (HOST | smi(modes="Prohibited"), "-c DEFAULT"),
    (POD, "export LD_LIBRARY_PATH=.*/usr/local/nvidia/lib64"),
    (without(CONTAINER, "libcuda"), "NVIDIA_DRIVER_CAPABILITIES"),
    (CONTAINER | {f"{LIBRARIES}/libcuda.so.{DRIVER}": ""}, "empty file"),
    (CONTAINER | compat("560.35.05"), "803.*0.conf"),
    (
        CONTAINER
        | gpu_files("RTX 5090")
        | hosts.loaded_driver_files(DRIVER, "open")
        | smi("RTX 5090", "12.0")
        | compat("575.57.08"),
        "804",
    ),
    (HOST | hosts.driver_files("580.95.05") | hosts.loaded_driver_files(DRIVER), "mismatch.*sudo reboot$"),
    (
        WSL | hosts.driver_library_files(DRIVER) | PACKAGED | {"etc/ld.so.conf.d/a.conf": f"/{LIBRARIES}"},
        "remove libcuda1",
    ),
    (
        CONTAINER | hosts.nvidia_smi_files("echo Failed to initialize NVML: Unknown Error; exit 255"),
        "Restart the container",
    ),
    (
        hosts.nvidia_smi_files("echo Failed to initialize NVML: Driver/library version mismatch; exit 18"),
        "mismatch.*reboot",
    ),
]


@pytest.mark.sampled("mismatch.*sudo reboot$", "NVIDIA_DRIVER_CAPABILITIES")
@pytest.mark.parametrize(("tree", "expected"), BROKEN, ids=[expected for _, expected in BROKEN])
def test_the_first_broken_link_is_the_only_error(machine, tree, expected):
    write_sysroot(machine, tree)
    report = run_doctor(machine)
    assert [finding["level"] for finding in report["findings"]].count("error") == 1
    assert re.search(expected, format_findings(report, "error"), re.DOTALL)


def test_the_verdict_and_the_next_step_come_first(machine):
    write_sysroot(machine, UNLOADED)
    lines = machine("doctor", code=1).out.splitlines()
    assert (lines[0][:26], lines[1]) == ("error: the driver's module", "  Next: sudo modprobe nvidia")


@pytest.mark.sampled("-levels0", "0-levels1")
@pytest.mark.parametrize(
    ("value", "levels"), [("", ["error"]), ("0", []), ("1", ["error"]), ("0,7", ["warning"])]
)
def test_hidden_gpus(machine, value, levels):
    write_sysroot(machine, HOST)
    assert [
        finding["level"] for finding in run_doctor(machine, CUDA_VISIBLE_DEVICES=value)["findings"]
    ] == levels


@pytest.mark.parametrize(
    ("new", "old", "flavour"), [("RTX 5090", "GTX 1080 Ti", "open"), ("H100", "K80", "")]
)
def test_of_two_cards_that_share_no_driver_the_newer_is_served(machine, new, old, flavour):
    write_sysroot(machine, gpu_files(old), gpu_files(new, slot=2), BUILD_TOOLS)
    assert "gpusetup init driver" in format_findings(run_doctor(machine), "error")
    assert "version: 580" in machine("init", "driver", "-o", "-").out
    write_sysroot(machine, hosts.driver_files(DRIVER, flavour or "proprietary"))
    report = run_doctor(machine)
    assert format_findings(report, "error") == ""
    assert re.fullmatch(
        f".*{old}.* No driver supports both this GPU and .*{new}.*", format_findings(report, "warning")
    )


def test_a_card_that_the_driver_did_not_take_is_missed_outside_a_job(machine):
    write_sysroot(machine, HOST, gpu_files("H100", slot=2))
    assert "only 1 of the 2 GPUs" in format_findings(run_doctor(machine), "warning")
    assert run_doctor(machine, SLURM_JOB_ID="7")["findings"] == []


def test_a_toolkit_is_judged_by_the_driver_that_a_reboot_brings(machine):
    toolkit = prefix_paths("usr/local/cuda", replicas.cuda_tree("13.0"))
    write_sysroot(
        machine, HOST | hosts.driver_files("580.95.05") | hosts.loaded_driver_files(DRIVER), toolkit
    )
    assert re.fullmatch("driver/library mismatch.*sudo reboot", format_findings(run_doctor(machine), "error"))


def test_in_a_chroot_nothing_is_run_that_would_load_the_images_module(machine):
    require_namespaces()
    trace = machine.directory / "asked"
    program = write(machine.directory / "bin/nvidia-smi", f"#!/bin/sh\ntouch {trace}\n", 0o755)
    script = (
        'for d in /*/; do mkdir "$0$d"; [ $d = /proc/ ] || [ $d = /run/ ] || mount --rbind $d "$0$d"; done'
    )
    machine.wrapper = [
        "unshare",
        "-Urm",
        "sh",
        "-c",
        f'mount -t tmpfs - "$0"; {script}; chroot "$0" "$@"',
        "/mnt",
    ]
    del machine.env["GPUSETUP_SYSROOT"]
    assert run_doctor(machine, PATH=f"{program.parent}:/usr/sbin:/usr/bin")["setting"]["place"] == "chroot"
    assert not trace.exists()


def test_a_pod_that_sees_its_hosts_processes_is_no_chroot(machine):
    files = {"proc/1/root/etc/hostname": "node\n", "run/secrets/kubernetes.io/serviceaccount/token": ""}
    write_sysroot(machine, UNLOADED | files)
    assert run_doctor(machine)["setting"]["place"] == "pod"


def test_a_read_only_container_with_pipes_for_files(machine):
    os.mkfifo(write_sysroot(machine, CONTAINER) / "etc/ld.so.cache")
    env = python_env(machine, "torch-2.6.0", files={"torch/version.py": "cuda = '12.6'", "torch/lib": None})
    os.mkfifo(env / SITE / "torch/lib/libtorch_python.so")
    read_only = "for d in /tmp /var/tmp; do mount --rbind $d $d; mount -o remount,bind,ro $d; done"
    devices = machine.sysroot / "dev"  # real ones stay writable
    with machine.enter_namespace(f"mount --bind {devices} {devices}; {read_only}"):
        report = run_doctor(machine, VIRTUAL_ENV=str(env))
    assert report["findings"] == []
    assert report["gpus"][0]["name"] == "H100"


def test_device_nodes_that_the_user_may_not_open(machine):
    (write_sysroot(machine, HOST) / "dev/nvidiactl").chmod(0)
    machine.drop_privileges()
    assert "no permission to open" in format_findings(run_doctor(machine), "error")


def test_the_loaders_cache_counts_and_not_its_settings(machine):
    require_programs("ldconfig")
    require_namespaces()
    directory = "opt/driver"
    real = {f"{directory}/libcuda.so.1": replicas.compile_shared_object()}
    root = write_sysroot(
        machine, SEEN, hosts.kernel_module_files(DRIVER), real, {"etc/ld.so.conf.d/a.conf": f"/{directory}\n"}
    )
    write(root / "etc/ld.so.cache", b"glibc-ld.so.cache1.1" + bytes(28))
    assert "sudo ldconfig" in format_findings(run_doctor(machine), "error")
    subprocess.run(["unshare", "-Ur", "ldconfig", "-r", root], check=True, capture_output=True)
    (root / "etc/ld.so.conf.d/a.conf").unlink()
    assert format_findings(run_doctor(machine), "error") == ""


@pytest.mark.sampled("return 0;-^$", "return 802;-error 802.*Fabric Manager")
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return 802;", "error 802.*Fabric Manager"),
        ("return 0;", "^$"),
        ("return 999;", "nvidia_uvm"),
        ("return 12345;", "12345, which is not in gpusetup's list"),
        ("__builtin_trap();", "crashes"),
        ("for (;;) sleep(1);", "no answer within 10 seconds"),
    ],
)
def test_the_driver_is_asked_itself(machine, body, expected):
    code = f"unsigned sleep(unsigned); int cuInit(unsigned flags) {{ {body} }}"
    library = write(machine.directory / "lib/libcuda.so.1", replicas.compile_shared_object(code))
    # Where CUDA does start, a node that seems to be missing is no error.
    write_sysroot(machine, without(CONTAINER, "dev/nvidia-uvm") if "return 0" in body else CONTAINER)
    assert re.search(
        expected, format_findings(run_doctor(machine, LD_LIBRARY_PATH=str(library.parent)), "error")
    )


def test_a_cuda_that_starts_makes_a_warning_of_what_else_is_wrong(machine):
    library = write(
        machine.directory / "lib/libcuda.so.1", replicas.compile_shared_object("int cuInit() { return 0; }")
    )
    write_sysroot(
        machine, CONTAINER | hosts.nvidia_smi_files("echo Failed to initialize NVML: Unknown Error; exit 255")
    )
    report = run_doctor(machine, LD_LIBRARY_PATH=str(library.parent))
    assert format_findings(report, "error") == ""
    assert "Unknown Error" in format_findings(report, "warning")


def test_a_build_of_ones_own_for_another_card(machine):
    write_sysroot(machine, HOST)
    assert "TORCH_CUDA_ARCH_LIST=9.0" in format_findings(
        run_doctor(machine, torch(machine, "2.6.0", "12.6", "sm_86")), "error"
    )


def test_wheels_that_pytorch_lacks(machine):
    write_sysroot(machine, HOST)
    needs = ("nvidia-cudnn-cu12==9.1.0.70", "nvidia-nccl-cu12 (==2.21.5)", "nvidia-cublas-cu12==12.4.5.8")
    metadata = "".join(f"Requires-Dist: {need}\n" for need in (*needs, 'nvidia-x==1; os_name == "nt"'))
    files = {"torch-2.5.1.dist-info/METADATA": metadata}
    env = torch(
        machine, "2.5.1", "12.4", "", "nvidia_cudnn_cu12-8.9.2.26", "nvidia_nccl_cu12-2.27.7", files=files
    )
    assert format_findings(run_doctor(machine, env), "warning").endswith(f"pip install {needs[0]} {needs[2]}")


def test_cupy_for_another_cuda(machine):
    write_sysroot(machine, HOST, IN_USE)
    report = run_doctor(machine, python_env(machine, "cupy_cuda11x-13.3.0"))
    assert (
        "is for CUDA 11, which was not found | Install CUDA 11, or install the CuPy for CUDA 12."
        in format_findings(report, "warning")
    )


def test_the_python_on_path_counts_before_a_conda_base(machine):
    write_sysroot(machine, HOST)
    env = torch(machine, "2.9.0", "13.0")
    write(env / "bin/python", "#!/bin/sh\n", 0o755)
    base = write_tree(machine.root / "conda", {SITE: None})
    assert "needs driver 580" in format_findings(
        run_doctor(machine, PATH=f"{env}/bin", CONDA_PREFIX=str(base)), "error"
    )


def test_advice_about_variables_mends_what_it_names(machine):
    toolkits = {f"opt/cuda{minor}": replicas.cuda_tree(f"12.{minor}") for minor in (6, 8)}
    write_sysroot(
        machine,
        *(prefix_paths(directory, tree) for directory, tree in toolkits.items()),
        hosts.compiler_files("12"),
    )
    env = {"CUDA_HOME": "/opt/cuda6", "CUDA_PATH": "/opt/cuda8", "PATH": "/opt/cuda8/bin:/usr/bin"}
    fix = format_findings(run_doctor(machine, **env), "warning").partition(" | ")[2]
    after = subprocess.check_output(["/bin/sh", "-c", f"{fix}; /usr/bin/env"], env=env, text=True)
    assert (
        format_findings(
            run_doctor(machine, **dict(line.split("=", 1) for line in after.splitlines())), "warning"
        )
        == ""
    )
    assert "'~/lib'" in format_findings(run_doctor(machine, LD_LIBRARY_PATH="~/lib"), "warning")


def test_the_installed_build_is_judged_by_its_own_targets(machine):
    write_sysroot(machine, gpu_files("GTX 1080 Ti"), hosts.driver_files(DRIVER))
    env = torch(machine, "2.8.0", "12.9", "sm_70 sm_75 sm_120")
    assert re.fullmatch(
        r"(?s).*not compiled for .*1080 Ti.* \| Take its build for CUDA 12.6.*ARCH_LIST=6.1.*backend cu126.*",
        format_findings(run_doctor(machine, env), "error"),
    )
    assert "not compiled for" in format_findings(run_doctor(machine, VIRTUAL_ENV=str(env)), "error")
    assert "not compiled for" in machine("init", "--for", env, "-o", "-").err


def test_older_libraries_on_the_path_hide_the_wheels_and_newer_ones_do_no_harm(machine):
    write_sysroot(machine, HOST)
    wheel = {"nvidia/nvjitlink/lib/libnvJitLink.so.12": "ELF"}
    env = torch(machine, "2.5.1", "12.4", "", "nvidia_nvjitlink_cu12-12.4.127", files=wheel)
    for version, expected in (("12.2.140", "export LD_LIBRARY_PATH=/mine"), ("12.8.61", "")):
        tree = {f"libnvJitLink.so.{version}": "", "libnvJitLink.so.12": Link(f"libnvJitLink.so.{version}")}
        report = run_doctor(machine, env, LD_LIBRARY_PATH=f"{write_tree(machine.root / version, tree)}:/mine")
        assert format_findings(report, "warning").partition(" | ")[2] == expected


@pytest.mark.parametrize(
    ("version", "expected"),
    [("11.10.3.66", "11.11.3.6"), ("11.11.3.6", ""), ("12.1.3.1", "12.4.5.8"), ("12.4.5.8", "")],
)
def test_a_library_on_the_path_is_compared_with_the_wheel_of_its_own_major(machine, version, expected):
    write_sysroot(machine, HOST)
    wheels = ("nvidia_cublas_cu11-11.11.3.6", "nvidia_cublas_cu12-12.4.5.8")
    files = {f"nvidia/cublas/lib/libcublas.so.{major}": "ELF" for major in (11, 12)}
    env = torch(machine, "2.5.1", "12.4", "", *wheels, files=files)
    tree = {f"libcublas.so.{version}": "", f"libcublas.so.{version[:2]}": Link(f"libcublas.so.{version}")}
    report = run_doctor(machine, env, LD_LIBRARY_PATH=str(write_tree(machine.root / "mine", tree)))
    assert re.findall(r"in place of ([0-9.]+)", format_findings(report, "warning")) == (
        [expected] if expected else []
    )


@pytest.mark.parametrize(("cuda", "is_hidden"), [("12.8", False), ("13.0", True)])
def test_of_two_wheels_with_one_major_that_for_the_frameworks_cuda_counts(machine, cuda, is_hidden):
    write_sysroot(machine, HOST)
    wheels = ("nvidia_cudnn_cu12-9.1.0.70", "nvidia_cudnn_cu13-9.13.0.50")
    env = torch(machine, "2.9.0", cuda, "", *wheels, files={"nvidia/cudnn/lib/libcudnn.so.9": "ELF"})
    tree = {"libcudnn.so.9.5.1": "", "libcudnn.so.9": Link("libcudnn.so.9.5.1")}
    report = run_doctor(machine, env, LD_LIBRARY_PATH=str(write_tree(machine.root / "mine", tree)))
    assert ("9.5.1 in place of 9.13" in format_findings(report, "warning")) is is_hidden


def test_a_framework_without_its_cuda(machine):
    write_sysroot(machine, HOST)
    env = python_env(machine, "jaxlib-0.5.3", "tensorflow-2.18.0")
    assert re.search(
        r"(?s)jax\[cuda12\].*tensorflow\[and-cuda\]", format_findings(run_doctor(machine, env), "warning")
    )


@pytest.mark.parametrize("value", ["/usr/local/cuda/bin", ":/usr/local/cuda", "/usr/local/cuda/bin/nvcc"])
def test_a_mistyped_cuda_home_is_corrected(machine, value):
    write_sysroot(machine, IN_USE)
    assert format_findings(run_doctor(machine, CUDA_HOME=value), "warning").endswith(
        "| export CUDA_HOME=/usr/local/cuda"
    )


def test_debians_stand_ins_are_not_installs(machine):
    nsys = "usr/lib/x86_64-linux-gnu/nsight-systems/target-linux-x64/nsys"
    skeleton = prefix_paths("usr/lib/cuda", {"bin": None, "lib64": None, "nvvm/libdevice": ""})
    links = {
        "usr/bin/nsys": Link(f"/{nsys}"),
        "usr/lib/nsight-systems/target-linux-x64/nsys": Link(f"../../../../{nsys}"),
    }
    write_sysroot(
        machine, skeleton, links, {nsys: "#!/bin/sh\necho NVIDIA Nsight Systems version 2022.4.2.50-0v0"}
    )
    assert [install["kind"] for install in run_doctor(machine)["installs"]] == ["nsight-systems"]


@pytest.mark.parametrize("kind", ["nsight-compute", "nsight-systems"])
def test_check_and_doctor_agree_that_a_profiler_is_too_old(machine, kind):
    write_sysroot(
        machine,
        gpu_files("RTX 5090"),
        hosts.driver_files(DRIVER, "open"),
        {f"opt/nvidia/{kind}/2024.2/ncu.bat": ""},
    )
    write_tree(machine.sysroot, {f"opt/nvidia/{kind}/2024.2/target-windows-x64/nsys.exe": ""})
    assert (
        "is older than GeForce RTX 5090" in machine("check", machine.plan({kind: "2024.2"}), "--offline").out
    )
    assert "is older than GeForce RTX 5090" in format_findings(run_doctor(machine), "note")


ADVISED = {
    "no driver": gpu_files("H100") | BUILD_TOOLS,
    "nouveau on an old card": gpu_files("K80") | NOUVEAU | BUILD_TOOLS,
    "a runfile's wrong modules": UNLOADED | gpu_files("RTX 5090") | BUILD_TOOLS,
    "no compiler": HOST
    | prefix_paths("usr/local/cuda", replicas.cuda_tree("13.0"))
    | hosts.compiler_files("16"),
    "a broken ncu": {"usr/bin/ncu": "#!/bin/sh\nexit 1"},
    "an old driver": HOST | IN_USE | hosts.compiler_files("12"),
}


@pytest.mark.sampled("no driver", "no compiler")
@pytest.mark.parametrize("case", [*ADVISED, "another nvcc", "an old TensorFlow", "PyTorch for the CPU"])
def test_each_command_that_is_advised_is_accepted(machine, server, case):
    machine.env["GPUSETUP_MIRROR"] = server.url
    publishers.publish_gcc_conda(server, "15.2.0")
    publishers.publish_ncu_conda(server, "2025.2.1")
    publishers.publish_toolkit_wheels(server, "13.0.2")
    write_sysroot(
        machine,
        ADVISED.get(
            case, gpu_files("H100") | hosts.driver_files("580.95.05") | IN_USE | hosts.compiler_files("12")
        ),
    )
    environments = {
        "another nvcc": lambda: torch(machine, "2.9.0", "13.0"),
        "an old TensorFlow": lambda: python_env(machine, "tensorflow-2.12.0"),
        "PyTorch for the CPU": lambda: torch(machine, "2.9.0", None),
    }
    findings = run_doctor(machine, *([environments[case]()] if case in environments else []))["findings"]
    commands = [
        command for finding in findings for command in re.findall(r"gpusetup ([^`&\n]+)", finding["fix"])
    ]
    assert commands
    require_namespaces()
    machine.wrapper = ["unshare", "-Ur"]
    for command in map(shlex.split, commands):
        is_from_nvidia = command[0] == "apply" and "--dry-run" not in command
        machine(*(word.replace("COMMAND", "true") for word in command), *["--dry-run"] * is_from_nvidia)


def test_no_runfile_is_advised_where_it_would_be_refused(machine):
    write_sysroot(machine, gpu_files("H100"))
    fix = format_findings(run_doctor(machine), "error")
    assert "gpusetup" not in fix
    assert f"linux-headers-{KERNEL}" in fix


@pytest.mark.thorough
@pytest.mark.parametrize(("repository", "is_wrong"), [("ubuntu2204", True), ("debian12", False)])
def test_nvidias_repository_must_be_the_distributions(machine, repository, is_wrong):
    files = {
        "etc/os-release": "ID=debian\nVERSION_CODENAME=bookworm\n",
        "etc/apt/sources.list.d/cuda.list": f"deb https://mirror.example/cuda/repos/{repository}/x86_64 /\n",
    }
    write_sysroot(machine, HOST, files)
    warnings = format_findings(run_doctor(machine), "warning")
    assert (
        ("repository for ubuntu2204, and this system is debian12" in warnings) if is_wrong else not warnings
    )
