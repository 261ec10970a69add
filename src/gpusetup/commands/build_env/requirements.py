"""Decide which CUDA is required to build extensions for the value of --for.

That value is a Python environment, a project with a .venv or a lock file, or the name and version of a
framework, such as "torch 2.8". A framework decides if there is one, and otherwise the other packages do.
"""

import os
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.commands.build_env import pytorch
from gpusetup.commands.build_env.cuda_packages import list_cuda_versions
from gpusetup.commands.build_env.locked_cuda import LockedCuda, find_locked_cuda
from gpusetup.commands.build_env.project import Project, find_project
from gpusetup.common import versions
from gpusetup.common.errors import Finding, RefusedError, UsageError, errors_in
from gpusetup.common.paths import with_slashes
from gpusetup.common.reporter import Reporter
from gpusetup.host.python_env import PythonEnv, find_nvidia_dirs, read_environment
from gpusetup.model.plan import LATEST
from gpusetup.products.compat import frameworks
from gpusetup.products.compat.stack import Stack
from gpusetup.system.files import expand_home
from gpusetup.system.identity import IS_WINDOWS

_USE_CUDA_BUILD_FIX = "Install the framework's build for CUDA instead."


class BuildRequirements(Struct, frozen=True, kw_only=True):
    """What is required to build extensions for one framework, environment or project."""

    cuda: str  # The major version, with the minor version if that is known, or `latest` if any will do.
    purpose: str  # What messages say that the compiler is for, such as "PyTorch 2.8.0".
    torch_version: str = ""
    python_env: PythonEnv | None = None  # None if there is no environment to build for, or none yet.
    project_dir: str = ""  # Empty unless --for names a project.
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

    @property
    def settings_variables(self) -> dict[str, str]:
        """The variables under which the settings of pip and uv are those of this environment and project."""
        variables = {"UV_PROJECT": self.project_dir} if self.project_dir else {}
        if self.python_env:
            variables["VIRTUAL_ENV"] = self.python_env.root
        return variables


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
    if python_env and _is_decided_by_frameworks(python_env):
        requirements = _find_for_frameworks(python_env)
    elif project and project.lock_file:
        requirements = _find_for_lock_file(project, python_env, reporter)
    elif python_env:
        requirements = _find_for_packages(python_env)
    else:
        raise _make_no_environment_error(for_env)
    return replace(requirements, python_env=python_env, project_dir=project.directory if project else "")


def _make_no_environment_error(for_env: str) -> UsageError:
    fix = (
        "Give a venv, a conda environment or its python; a project that has a .venv, a uv.lock or a "
        'pylock.toml; or a framework, such as "torch 2.8".'
    )
    if os.path.isfile(f"{expand_home(for_env)}/pyproject.toml"):
        fix = "Run `uv lock` there first, or give the environment to build for."
    return UsageError(f"`{for_env}` is not a Python environment, and has no lock file", fix)


def _find_for_lock_file(
    project: Project, python_env: PythonEnv | None, reporter: Reporter
) -> BuildRequirements:
    locked = find_locked_cuda(project, python_env, reporter) or LockedCuda(LATEST)
    purpose = f"PyTorch {locked.torch_version}" if locked.torch_version else project.lock_file
    return BuildRequirements(cuda=locked.cuda, purpose=purpose, torch_version=locked.torch_version)


def _find_for_packages(python_env: PythonEnv) -> BuildRequirements:
    """Return the requirements of an environment that has no framework."""
    root = python_env.root
    cuda_versions = list_cuda_versions(python_env.packages.items()) or [LATEST]
    if len(cuda_versions) > 1:
        message = f"{root} has packages for CUDA {' and '.join(cuda_versions)}, and no nvcc builds for both"
        raise RefusedError(message, "Give each an environment of its own.")
    return BuildRequirements(cuda=cuda_versions[0], purpose=root)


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
        has_libraries=deciding.is_torch or _has_cublas(python_env),
    )


def _has_cublas(python_env: PythonEnv) -> bool:
    return any(os.path.exists(f"{path}/cublas_v2.h") for path in find_nvidia_dirs(python_env, "include"))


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
