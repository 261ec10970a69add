"""Decide which CUDA is required to build extensions for the value of --for.

That value is a Python environment, a project with a .venv or a lock file, or the name and version of a
framework, such as "torch 2.8". A framework decides if there is one, and otherwise the other packages do.
"""

import os
import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.commands.build_env import pytorch
from gpusetup.commands.build_env.cuda_packages import Packages, list_cuda_versions, normalize_name
from gpusetup.commands.build_env.project import Project, find_project
from gpusetup.common import versions
from gpusetup.common.errors import Finding, RefusedError, UsageError, errors_in
from gpusetup.common.paths import with_slashes
from gpusetup.common.reporter import Reporter
from gpusetup.host.python_env import PythonEnv, read_environment
from gpusetup.host.python_lock import read_locked_packages
from gpusetup.model.plan import LATEST
from gpusetup.products.compat import frameworks
from gpusetup.products.compat.stack import Stack
from gpusetup.system.files import expand_home
from gpusetup.system.identity import IS_WINDOWS, OS_NAME

_USE_CUDA_BUILD_FIX = "Install the framework's build for CUDA instead."
# The frameworks whose wheels need not bring CUDA, by the names of their packages.
_FRAMEWORKS_BY_PACKAGE = {"tensorflow": "tensorflow", "onnxruntime_gpu": "onnxruntime"}


class BuildRequirements(Struct, frozen=True, kw_only=True):
    """What is required to build extensions for one framework, environment or project."""

    cuda: str  # The major version, with the minor version if that is known, or `latest` if any will do.
    purpose: str  # What messages say that the compiler is for, such as "PyTorch 2.8.0".
    torch_version: str = ""
    python_env: PythonEnv | None = None  # None if there is no environment to build for, or none yet.
    has_libraries: bool = False  # An installed framework has brought cuBLAS and the like, with their headers.

    @property
    def oldest_gcc(self) -> int:
        """The oldest major version of gcc that the framework accepts, or 0 for any."""
        return pytorch.find_oldest_gcc(self.torch_version) if self.torch_version else 0

    @property
    def parts(self) -> list[str]:
        """The parts of CUDA to build with."""
        if not self.has_libraries:
            return ["compiler", "headers", "framework-libraries"]
        if self.torch_version and IS_WINDOWS:
            # PyTorch's headers include these libraries' headers, and on Windows no wheel comes with them.
            return ["compiler", "headers", "cublas", "cusparse", "cusolver"]
        return ["compiler", "headers"]


def looks_like_path(for_env: str) -> bool:
    """Return whether the value of --for is a path. A framework is always given with a version number."""
    if os.path.lexists(expand_home(for_env)) or "/" in with_slashes(for_env) or for_env.startswith("."):
        return True
    return not any(character.isdigit() for character in for_env)


def find_build_requirements(
    for_env: str, get_hardware: Callable[[], Stack], reporter: Reporter
) -> BuildRequirements:
    """Return the requirements for the value of --for.

    `get_hardware` returns the GPUs, driver and operating system. It is called only if they are needed.
    """
    if not looks_like_path(for_env):
        return _find_for_framework(for_env, get_hardware(), reporter)
    project = find_project(for_env) if for_env else None
    python_env = read_environment(project.venv if project else for_env) if for_env else None
    lock_file = project.lock_file if project else ""
    if python_env and _is_decided_by_frameworks(python_env):
        return _find_for_frameworks(python_env)
    if project and lock_file:
        requirements = _find_for_lock_file(project, get_hardware, reporter)
        return replace(requirements, python_env=python_env)
    if python_env:
        requirements = _find_for_packages(python_env.packages.items(), python_env.root, reporter)
        return replace(requirements, python_env=python_env)
    fix = (
        "Give a venv, a conda environment or its python; a project that has a .venv, a uv.lock or a "
        'pylock.toml; or a framework, such as "torch 2.8".'
    )
    if os.path.isfile(f"{expand_home(for_env)}/pyproject.toml"):
        fix = "Run `uv lock` there first, or give the environment to build for."
    raise UsageError(f"`{for_env}` is not a Python environment, and has no lock file", fix)


def _find_for_lock_file(
    project: Project, get_hardware: Callable[[], Stack], reporter: Reporter
) -> BuildRequirements:
    locked = read_locked_packages(project.lock_file, project.venv)
    packages = [(normalize_name(package.name), package.version) for package in locked]
    torch_versions = [version for name, version in packages if name == "torch" and version]
    if torch_versions:
        return _find_for_locked_torch(torch_versions, packages, project.lock_file)
    if not list_cuda_versions(packages):
        for name, version in packages:
            if name in _FRAMEWORKS_BY_PACKAGE:
                framework = f"{_FRAMEWORKS_BY_PACKAGE[name]} {versions.truncate(2, version)}"
                return _find_for_framework(framework, get_hardware(), reporter)
    return _find_for_packages(packages, project.lock_file, reporter)


def _find_for_locked_torch(
    torch_versions: list[str], packages: Packages, lock_file: str
) -> BuildRequirements:
    """Return the requirements of a lock file's build of PyTorch for CUDA. It may have one for the CPU too."""
    cuda_by_build = {}
    for version in torch_versions:
        release = re.sub(r"(rc|a|b|\.dev|\.post)[0-9]+", "", version)
        framework = frameworks.parse_framework(f"torch {release}", OS_NAME)
        cuda = framework.cuda
        if not framework.build and not IS_WINDOWS:  # It is PyPI's build, which on Windows is for the CPU.
            in_table = [build["cuda"] for build in framework.list_builds() if build["on_pypi"] == "yes"]
            of_wheels = list_cuda_versions(packages)
            has_one_build = len(torch_versions) == 1 and len(of_wheels) == 1
            cuda = next(iter(of_wheels if has_one_build else in_table + of_wheels), "")
        if cuda:
            cuda_by_build[framework.version, cuda] = f"torch=={framework.version}+cu{cuda.replace('.', '')}"

    if not cuda_by_build:
        message = f"{lock_file} has only builds without CUDA: PyTorch {', '.join(torch_versions)}"
        raise RefusedError(message, "Lock the framework's build for CUDA instead.")
    if len({cuda for _, cuda in cuda_by_build}) > 1:
        choices = " or ".join(f'--for "{spec}"' for spec in cuda_by_build.values())
        message = f"{lock_file} has PyTorch for several versions of CUDA"
        raise RefusedError(message, f"Say which: {choices}. For a Python, `uv python pin` decides too.")
    version, cuda = max(cuda_by_build, key=lambda build: versions.to_numbers(build[0]))
    return BuildRequirements(cuda=cuda, purpose=f"PyTorch {version}", torch_version=version)


def _find_for_packages(packages: Packages, location: str, reporter: Reporter) -> BuildRequirements:
    """Return the requirements of packages among which is no framework. `location` is where they are."""
    cuda_versions = list_cuda_versions(packages)
    if len(cuda_versions) > 1:
        message = f"{location} has packages for CUDA {' and '.join(cuda_versions)}; no nvcc builds for both"
        raise RefusedError(message, "Give each an environment of its own.")
    if cuda_versions:
        return BuildRequirements(cuda=cuda_versions[0], purpose=location)
    message = f"no package in {location} needs a certain CUDA, so the newest toolkit is used"
    fix = "To build for a framework, install that first."
    reporter.finding(Finding("note", message, fix))
    return BuildRequirements(cuda=LATEST, purpose=location)


def _is_decided_by_frameworks(python_env: PythonEnv) -> bool:
    """Return whether an environment has PyTorch, or the build of another framework for CUDA."""
    return any(framework.cuda or framework.is_torch for framework in python_env.frameworks)


def _find_for_frameworks(python_env: PythonEnv) -> BuildRequirements:
    root = python_env.root
    cuda_builds = [framework for framework in python_env.frameworks if framework.cuda]
    if not cuda_builds:
        titles = ", ".join(framework.title for framework in python_env.frameworks)
        raise RefusedError(f"{root} has only builds without CUDA: {titles}", _USE_CUDA_BUILD_FIX)

    # PyTorch decides if it is installed, because it checks nvcc's version against its own build.
    cuda_builds.sort(key=lambda framework: not framework.is_torch)
    deciding = cuda_builds[0]
    major = versions.truncate(1, deciding.cuda)
    if not all(versions.matches(major, framework.cuda) for framework in cuda_builds):
        conflict = " and ".join(f"{framework.title} for CUDA {framework.cuda}" for framework in cuda_builds)
        message = f"{root} has {conflict}, and no nvcc can build for both"
        raise RefusedError(message, "Give each an environment of its own.")

    cuda = deciding.cuda
    if not deciding.is_torch:
        # The other frameworks run on the environment's CUDA wheels, whatever they were built with.
        runtimes = [runtime for runtime in python_env.cuda_runtimes if versions.matches(major, runtime)]
        if runtimes:
            cuda = runtimes[0]
    return BuildRequirements(
        cuda=cuda,
        purpose=deciding.title,
        torch_version=deciding.version if deciding.is_torch else "",
        python_env=python_env,
        has_libraries=True,
    )


def _find_for_framework(name_and_version: str, hardware: Stack, reporter: Reporter) -> BuildRequirements:
    framework = frameworks.parse_supported_framework(name_and_version, hardware.system)
    torch_version = framework.version if framework.name == "pytorch" else ""
    if framework.build and not framework.cuda:  # `build` is the suffix in a version such as 2.8.0+cpu.
        raise RefusedError(f"{framework}+{framework.build} is a build without CUDA", _USE_CUDA_BUILD_FIX)
    if framework.cuda:
        return BuildRequirements(cuda=framework.cuda, purpose=str(framework), torch_version=torch_version)
    builds = framework.list_builds()
    if not builds:
        fix = "Give its environment, or its build as in torch==2.8.0+cu128."
        raise RefusedError(f"{framework} is not in gpusetup's tables", fix)

    def rank_build(build: dict[str, str]) -> tuple[object, ...]:
        """Return a sort key that is highest for the build that the user most likely has."""
        findings = frameworks.check_build(framework, build, replace(hardware, framework=name_and_version))
        runs_here = not errors_in(findings)
        # On other systems, PyPI has the build for the CPU.
        is_from_pypi = build.get("on_pypi") == "yes" and hardware.system == "linux"
        is_stable_default = build.get("default") != "no" and build.get("status", "").lower() in ("", "stable")
        return runs_here, is_from_pypi, is_stable_default, versions.to_numbers(build["cuda"])

    cuda = max(builds, key=rank_build)["cuda"].removesuffix(".x")
    if len(builds) > 1:
        choices = ", ".join(build["cuda"] for build in builds)
        message = f"{framework} has builds for CUDA {choices}; assuming {cuda}"
        fix = "To match your build exactly, give --for the path of its environment."
        reporter.finding(Finding("note", message, fix))
    return BuildRequirements(cuda=cuda, purpose=str(framework), torch_version=torch_version)
