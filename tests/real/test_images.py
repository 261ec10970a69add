"""Test the guide's Dockerfile with buildah, on a base of Debian's packages that has no Python."""

import os
import re
import shutil
import subprocess

import pytest
from support.machine import REPOSITORY, Machine, require_programs, skip_or_fail, write

pytestmark = pytest.mark.images

GUIDE = (REPOSITORY / "docs/guides/docker-ci-hpc.md").read_text()
DOCKERFILE = re.search(r"(?s)```dockerfile\n(.*?)```", GUIDE)[1]
PLAN = re.search(r"(?s)```yaml\n(.*?)```", GUIDE)[1]
EPOCH = 1_700_000_000
PROGRAM = """#include <cuda.h>
#include <curand.h>
#include <cstdio>
__global__ void fill(int *value) { *value = 1; }
int main() { int version; curandGetVersion(&version); printf("%d\\n", version / 1000); }
"""
APPLICATION = """
FROM devel AS build
COPY program.cu .
RUN nvcc program.cu -cudart shared -lcurand -o /program
RUN printf '#include <cuda.h>\\nint main() { return cuInit(0); }' > d.c && gcc -I$CUDA_HOME/include d.c -lcuda
FROM runtime AS application
COPY --from=build /program /program
"""
AWKWARD_VALUE = """a "b" 'c' $HOME ${HOME} \\n `d` #e \\"""


class Buildah:
    """buildah, with its images in a directory of the test's."""

    def __init__(self, directory):
        self.directory = directory
        self.context = directory / "context"

    def __call__(self, *arguments):
        storage = ["--root", self.directory / "storage", "--runroot", self.directory / "run"]
        env = {"PATH": os.environ["PATH"], "BUILDAH_ISOLATION": "chroot", "TMPDIR": str(self.directory)}
        # In a namespace of its own, a failed build leaves no mounts behind.
        command = ["unshare", "--mount", "buildah", *storage, *arguments]
        process = subprocess.run(command, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout.strip()

    def build(self, stage, dockerfile, *flags):
        write(self.context / "Dockerfile", dockerfile)
        variables = ("BUILDER=localhost/builder", "BASE=localhost/base", f"SOURCE_DATE_EPOCH={EPOCH}")
        flags = [*flags, *(f"--build-arg={variable}" for variable in variables)]
        self("build", "--pull-never", "--layers", "--target", stage, "-t", stage, *flags, self.context)

    def run(self, image, script):
        """Run a script in a new container, which gets no entry point."""
        return self("run", self("from", "--pull-never", image), "--", "sh", "-ec", script)


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    require_programs("buildah", "mmdebstrap")
    if os.geteuid() != 0:
        skip_or_fail("needs root")
    directory = tmp_path_factory.mktemp("images")
    buildah = Buildah(directory)
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Release: bookworm"]
    mirror = subprocess.check_output(query, text=True).split()[0]
    # The base has this machine's certificates, as a site's own base would.
    certificates = "copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs"
    options = ["--variant=apt", "--include=ca-certificates", '--aptopt=Acquire::Check-Valid-Until "false"']
    hooks = [f"--customize-hook={certificates}"]
    base = directory / "base.tar"
    subprocess.run(["mmdebstrap", "--quiet", *options, *hooks, "bookworm", base, mirror], check=True)
    container = buildah("from", "scratch")
    buildah("add", container, base, "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    buildah("commit", container, "base")

    install_pip = "apt-get update && apt-get install -y --no-install-recommends python3-pip"
    python = f"FROM base AS builder\nRUN {install_pip} && rm /usr/lib/python3*/EXTERNALLY-MANAGED\n"
    buildah.build("builder", python)
    for name in ("src", "plans"):
        shutil.copytree(REPOSITORY / name, buildah.context / "gpusetup" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, buildah.context / "gpusetup")
    machine = Machine(directory / "machine")
    del machine.env["GPUSETUP_MIRROR"]
    machine("lock", write(buildah.context / "gpusetup.yaml", PLAN))
    write(buildah.context / "program.cu", PROGRAM)
    yield buildah
    shutil.rmtree(directory, ignore_errors=True)


def test_a_later_run_compiles_and_the_last_stage_has_only_shared_libraries(buildah):
    buildah.build("application", DOCKERFILE + APPLICATION)
    assert buildah.run("application", "/program") == "10"
    assert buildah.run("application", "command -v python3 gpusetup nvcc || true") == ""
    files = buildah.run("application", "find /usr/local/cuda ! -type d").splitlines()
    assert "/usr/local/cuda/lib64/libcudart.so.13" in files
    assert [path for path in files if ".so." not in path or "libcuda.so" in path] == []
    hook_variables = buildah.run("application", "echo $NVIDIA_VISIBLE_DEVICES $NVIDIA_DRIVER_CAPABILITIES")
    assert hook_variables == "all compute,utility"


def test_the_printed_lines_include_the_guides_and_keep_values_as_text(buildah):
    buildah.build("toolkit", DOCKERFILE)
    lines = buildah.run("toolkit", "gpusetup env /etc/gpu/gpusetup.yaml --shell dockerfile")
    assert set(re.findall("(?m)^ENV .*", DOCKERFILE)) <= set(lines.splitlines())

    machine = Machine(buildah.directory / "values")
    component = {
        "kind": "custom",
        "files": {"${target}/f": ""},
        "env": {"AWKWARD": AWKWARD_VALUE.replace("${", "$${")},
    }
    machine("apply", machine.plan({"tool": component}))
    awkward = machine("env", "tool", "--shell", "dockerfile").out
    buildah.build("printed", f"FROM base AS printed\n{awkward}\n{lines}\n")
    assert buildah.run("printed", "printenv AWKWARD") == AWKWARD_VALUE
    assert buildah.run("printed", "printenv LD_LIBRARY_PATH") == "/usr/local/cuda/lib64"
    assert buildah.run("printed", "printenv PATH").startswith("/usr/local/cuda/bin:/")


def test_two_builds_from_one_lock_have_the_same_files(buildah):
    paths = "/usr/local/cuda /var/lib/gpusetup/installs /var/lib/gpusetup/listings"
    script = f"find {paths} -type f | sort | xargs sha256sum; find /usr/local/cuda -printf '%T@\\n' | sort -u"
    listings = []
    for number in range(2):
        # A changed instruction keeps buildah from reusing the layers after it.
        buildah.build("toolkit", DOCKERFILE.replace("ARG SOURCE", f"RUN echo {number}\nARG SOURCE"))
        listings.append(buildah.run("toolkit", script))
    assert listings[0] == listings[1]
    assert re.findall(r"(?m)^([0-9]+)\.0+$", listings[0]) == [str(EPOCH)]
    assert "/usr/local/cuda/.gpusetup/cuda.json" in listings[0]
