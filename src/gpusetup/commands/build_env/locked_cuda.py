"""Decide which CUDA a project's lock file is for."""

import re

from msgspec import Struct

from gpusetup.commands.build_env.cuda_packages import list_cuda_versions
from gpusetup.commands.build_env.project import Project
from gpusetup.common import versions
from gpusetup.common.errors import Finding, RefusedError
from gpusetup.common.reporter import Reporter
from gpusetup.host.python_env import PythonEnv
from gpusetup.host.python_lock import LockedPackage, read_locked_packages
from gpusetup.products.compat.frameworks import Framework
from gpusetup.system.identity import IS_WINDOWS, OS_NAME

# The frameworks whose wheels need not bring CUDA, by the names of their packages.
_FRAMEWORK_OF_PACKAGE = {"tensorflow": "tensorflow", "onnxruntime-gpu": "onnxruntime"}
_FIRST_TORCH_ON_WHEELS = "1.13"  # From this version on, a build for CUDA on PyPI depends on NVIDIA's wheels.


class LockedCuda(Struct, frozen=True):
    cuda: str
    torch_version: str = ""  # empty if other packages than PyTorch decide


def find_locked_cuda(project: Project, python_env: PythonEnv | None, reporter: Reporter) -> LockedCuda | None:
    """Return the CUDA of a lock file, or None if any will do. Raise RefusedError if it has several."""
    selections = read_locked_packages(project.lock_file, project.venv)
    choices_by_python = {tuple(_list_choices(packages)) for packages in selections}
    choices = sorted(
        {choice for choices in choices_by_python for choice in choices},
        key=lambda choice: versions.to_numbers(choice.cuda),
    )
    if not choices:
        _check_has_no_torch(selections[-1], project.lock_file)
        return None
    # The venv may show which of the extras was chosen.
    installed = list_cuda_versions(python_env.packages.items()) if python_env else []
    choices = [choice for choice in choices if _has_major_of(choice, installed)] or choices

    if len({versions.truncate(1, choice.cuda) for choice in choices}) > 1:
        raise _make_ambiguous_error(choices, project.lock_file, differ_by_python=len(choices_by_python) > 1)
    # Within a major version, what the oldest nvcc builds runs with them all.
    if len(cuda_versions := versions.sort(choice.cuda for choice in choices)) > 1:
        message = f"{project.lock_file} has builds for CUDA {', '.join(cuda_versions)}; assuming the oldest"
        reporter.finding(Finding("note", message, "Once its .venv has the framework, that decides."))
    _warn_of_other_torch(selections[-1], choices[0].cuda, project.lock_file, reporter)
    torch_versions = versions.sort(choice.torch_version for choice in choices)
    return LockedCuda(choices[0].cuda, torch_versions[-1])


def _list_choices(packages: list[LockedPackage]) -> list[LockedCuda]:
    """Return what one Python's packages may be for. Extras count only if the other packages need no CUDA."""
    default_packages = [package for package in packages if not package.is_optional]
    return _list_cuda_of(default_packages) or _list_cuda_of(packages)


def _list_cuda_of(packages: list[LockedPackage]) -> list[LockedCuda]:
    of_wheels = list_cuda_versions((package.name, package.version) for package in packages)
    torch_builds = []
    for package in packages:
        if package.name == "torch" and (cuda := _find_cuda_of_torch(package, of_wheels)):
            release = re.split(r"\.?[^0-9.]", package.version)[0]
            torch_builds.append(LockedCuda(cuda, release))
    if torch_builds or of_wheels:
        return torch_builds or [LockedCuda(cuda) for cuda in of_wheels]
    for package in packages:
        if name := _FRAMEWORK_OF_PACKAGE.get(package.name):
            rows = Framework(name, versions.truncate(2, package.version), system=OS_NAME).list_builds()
            defaults = [row for row in rows if row.get("default") != "no"]
            return [LockedCuda(row["cuda"].removesuffix(".x")) for row in defaults[:1]]
    return []


def _find_cuda_of_torch(torch: LockedPackage, of_all_wheels: list[str]) -> str:
    """Return the CUDA of a locked PyTorch, or an empty string if it is for the CPU or that is unknown."""
    if "+" in torch.version:
        return versions.cuda_in_suffix(torch.version)
    if IS_WINDOWS:  # There, PyPI's build is for the CPU.
        return ""
    of_wheels = list_cuda_versions(torch.dependencies) if torch.dependencies else of_all_wheels
    if len(of_wheels) == 1:
        return of_wheels[0]
    if torch.dependencies and not of_wheels and not versions.is_older(torch.version, _FIRST_TORCH_ON_WHEELS):
        return ""
    rows = Framework("pytorch", versions.truncate(2, torch.version)).list_builds()
    return next((row["cuda"] for row in rows if row["on_pypi"] == "yes"), "")


def _warn_of_other_torch(
    packages: list[LockedPackage], cuda: str, lock_file: str, reporter: Reporter
) -> None:
    """Warn if only an extra has PyTorch, for another major version of CUDA than the one that was chosen."""
    builds = [choice for choice in _list_cuda_of(packages) if choice.torch_version]
    if builds and not any(_has_major_of(build, [cuda]) for build in builds):
        message = f"{lock_file} is taken to be for CUDA {cuda}, but an extra has PyTorch for {builds[0].cuda}"
        reporter.warn(message, f"To build for that, use {_format_for_option(builds[0])}.")


def _format_for_option(choice: LockedCuda) -> str:
    return f'--for "torch=={choice.torch_version}+cu{choice.cuda.replace(".", "")}"'


def _has_major_of(choice: LockedCuda, cuda_versions: list[str]) -> bool:
    return any(versions.matches(versions.truncate(1, cuda), choice.cuda) for cuda in cuda_versions)


def _check_has_no_torch(packages: list[LockedPackage], lock_file: str) -> None:
    builds = [package.version for package in packages if package.name == "torch" and not package.is_optional]
    if builds:
        message = f"{lock_file} has no PyTorch that is known to be for CUDA, only {', '.join(builds)}"
        raise RefusedError(message, 'Lock a build for CUDA, or name it, as in --for "torch==2.8.0+cu128".')


def _make_ambiguous_error(
    choices: list[LockedCuda], lock_file: str, *, differ_by_python: bool
) -> RefusedError:
    cuda_versions = ", ".join(versions.sort(choice.cuda for choice in choices))
    if differ_by_python:
        fix = "Say which Python the project uses, with `uv python pin` or UV_PYTHON."
    elif all(choice.torch_version for choice in choices):
        fix = f"Say which: {' or '.join(map(_format_for_option, choices))}."
    else:
        fix = "Sync the extra that you want first, with --no-install-package for what needs nvcc."
    return RefusedError(f"{lock_file} has packages for CUDA {cuda_versions}", fix)
