"""Check a Python environment: its frameworks, NVIDIA's wheels, and the libraries that would be loaded."""

import os
import re
import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from gpusetup.commands.doctor.shell import format_library_path_without
from gpusetup.common import versions, wording
from gpusetup.common.errors import Finding, errors_in
from gpusetup.common.paths import is_inside
from gpusetup.host import loader
from gpusetup.host.products import DetectedInstall
from gpusetup.host.python_env import InstalledFramework, PythonEnv, find_nvidia_dirs, read_pinned_wheels
from gpusetup.installation.suitability.installed_frameworks import (
    check_builds,
    find_wheel_versions,
    make_framework,
)
from gpusetup.products.compat import advice, frameworks, rules
from gpusetup.products.compat.frameworks import Framework
from gpusetup.products.compat.stack import Stack
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.kinds.libraries import LIBRARIES
from gpusetup.system import sysroot
from gpusetup.system.files import real_path
from gpusetup.system.programs import shell_quote

# A stem is a library's file name without ".so" and the version.
_STEMS = {"cuda": "libcudart", "cudnn": "libcudnn"}


def check_environment(
    environment: PythonEnv, host: Stack, installs: list[DetectedInstall], toolkit: DetectedInstall | None
) -> Iterator[Finding]:
    """Run every check of a Python environment.

    `host` has the machine's GPUs and driver. `installs` are those of both the machine and the environment.
    `toolkit` is the one that a build would use.
    """
    yield from check_builds(environment, host)
    for installed in environment.frameworks:
        if not installed.cuda:
            continue
        if installed.name in ("tensorflow", "onnxruntime"):
            yield from _check_cuda_and_cudnn(installed, environment, host, installs)
        elif installed.name == "cupy" and host.gpus:
            yield from _check_cupy_has_cuda(installed, installs)
        elif installed.is_torch:
            yield from _check_pinned_wheels(installed, environment)
            if toolkit:
                yield from _check_extension_toolkit(installed, environment, toolkit)
    yield from _check_shadowed_wheels(environment)
    yield from _check_conflicting_packages(environment)
    yield from _check_jax_plugin(environment)


def _check_cuda_and_cudnn(
    installed: InstalledFramework, environment: PythonEnv, host: Stack, installs: list[DetectedInstall]
) -> Iterator[Finding]:
    """Check TensorFlow or ONNX Runtime against the CUDA and cuDNN that it would load."""
    framework = make_framework(installed)
    python_match = re.search(r"/python([0-9]+\.[0-9]+)", installed.site_dir)
    stack = replace(host, python=python_match[1] if python_match else "", is_runtime_only=True)
    for kind in _STEMS:
        if library := _predict_library(framework, _list_loadable(kind, environment, installs)):
            stack = replace(stack, **{kind: library.version})
            yield Finding("note", f"{framework} would load {kind} {library.version} from {library.path}")

    findings = [
        *rules.check_cuda(stack),
        *rules.check_cudnn(stack),
        *frameworks.check_requirements(framework, stack),
    ]
    problems = [finding for finding in findings if finding.level != "note"]
    errors = errors_in(problems)
    if not stack.cuda and framework.requirement_with_cuda and host.gpus:
        requirement = f"{framework.requirement_with_cuda}=={framework.version}"
        if "tf_nightly" in environment.packages:
            requirement = "tf-nightly[and-cuda]"
        message = f"{framework} finds no CUDA libraries, and so uses only the CPU"
        problems.append(Finding("warning", message, f'pip install "{requirement}"'))
    elif errors or (problems and not stack.cudnn):
        worst = errors[0] if errors else problems[0]
        problems[problems.index(worst)] = _add_install_advice(worst, framework, host)
    yield from problems


def _list_loadable(
    kind: str, environment: PythonEnv, installs: list[DetectedInstall]
) -> list[DetectedInstall]:
    """Return the environment's own installs of CUDA or cuDNN, and then those on the loader's path."""
    same_kind = [install for install in installs if install.kind == kind]
    environment_dirs = (*environment.site_dirs, real_path(environment.root))
    loadable = [install for install in same_kind if install.path in environment_dirs]
    for copies in loader.find_copies(_STEMS[kind]).values():
        library = sysroot.resolve(copies[0])
        containing = [install for install in same_kind if is_inside(library, install.path)]
        if containing:
            # Installs can be nested, as /usr/local/cuda is in /usr. The library belongs to the innermost.
            containing.sort(key=lambda install: len(install.path))
            loadable.append(containing[-1])
    return loadable


def _predict_library(framework: Framework, candidates: list[DetectedInstall]) -> DetectedInstall | None:
    """Return the first install whose version the framework was built for, or else the first of all.

    A framework loads a library by its soname, so a matching version wins wherever it is on the path.
    """
    for candidate in candidates:
        for build in framework.list_builds():
            built_for = build[candidate.kind].removesuffix(".x")
            if candidate.kind == "cuda":
                is_match = is_cuda_compatible(built_for, candidate.version)
            else:
                is_match = versions.matches(versions.truncate(1, built_for), candidate.version)
            if is_match:
                return candidate
    return candidates[0] if candidates else None


def _add_install_advice(finding: Finding, framework: Framework, host: Stack) -> Finding:
    """Add a working CUDA and cuDNN to a finding's fix, with the command that installs them, if any work."""
    any_build = replace(framework, cuda="")
    if not advice.find_working_stack(host, any_build):
        return finding
    combination = advice.suggest_combination(host, any_build)
    command = (
        f'gpusetup init --for "{framework.name} {framework.version}" -o cuda.yaml && gpusetup apply cuda.yaml'
    )
    return replace(finding, fix=f"{finding.fix} {combination}\n{command}".strip())


def _check_cupy_has_cuda(cupy: InstalledFramework, installs: list[DetectedInstall]) -> Iterator[Finding]:
    required_major = versions.truncate(1, cupy.cuda)
    toolkit_versions = [install.version for install in installs if install.kind == "cuda" and install.version]
    installed_majors = versions.sort(versions.truncate(1, version) for version in toolkit_versions)
    if required_major in installed_majors:
        return
    alternatives = [f"Install CUDA {required_major}"]
    if installed_majors:
        alternatives.append(f"Install the CuPy for CUDA {' or '.join(installed_majors)}")
    message = f"{cupy.title} is for CUDA {required_major}, which was not found"
    yield Finding("warning", message, rules.join_alternatives(alternatives))


def _check_pinned_wheels(torch: InstalledFramework, environment: PythonEnv) -> Iterator[Finding]:
    """Check that NVIDIA's wheels that PyTorch pins are installed, and are not older than their pins.

    `pip install --no-deps` leaves them out, and installing another framework can downgrade them.
    """
    # A wheel may have been left out on purpose if a toolkit is on the loader's path.
    has_toolkit = bool(loader.find_copies("libcudart"))
    requirements = []
    for name, pinned_version in read_pinned_wheels(torch).items():
        installed_version = environment.packages.get(name.replace("-", "_"), "")
        is_missing = not installed_version and not has_toolkit
        if is_missing or versions.is_older(installed_version, pinned_version):
            requirements.append(f"{name}=={pinned_version}")
    if requirements:
        listed = wording.format_list(requirements, 3)
        message = f"{torch.title} requires wheels that are missing or too old: {listed}"
        yield Finding("warning", message, shlex.join(["pip", "install", *requirements]))


def _check_extension_toolkit(
    torch: InstalledFramework, environment: PythonEnv, toolkit: DetectedInstall
) -> Iterator[Finding]:
    """Check that the toolkit has PyTorch's major version of CUDA, without which no extension builds."""
    if not versions.can_be_same(versions.truncate(1, torch.cuda), toolkit.version):
        message = (
            f"CUDA {toolkit.version} in {toolkit.path} cannot build extensions for {torch.title}, "
            f"which was built with CUDA {torch.cuda}"
        )
        yield Finding("note", message, f"gpusetup exec --for {shell_quote(environment.root)} -- COMMAND")


def _check_shadowed_wheels(environment: PythonEnv) -> Iterator[Finding]:
    """Check that LD_LIBRARY_PATH has no older copy of a library in NVIDIA's wheels.

    The wheels' libraries find one another by RUNPATH, and the loader searches LD_LIBRARY_PATH before that.
    """
    descriptions_by_dir: dict[str, list[str]] = {}
    for wheel_dir in find_nvidia_dirs(environment, "lib"):
        for wheel_library in loader.find_sonames_in(wheel_dir, "lib*"):
            soname = os.path.basename(wheel_library)
            stem = soname.partition(".so")[0]
            copies = loader.find_copies_in(sysroot.read_search_path("LD_LIBRARY_PATH"), stem).get(soname)
            first_copy = copies[0] if copies else wheel_library
            if is_inside(first_copy, environment.root):
                continue
            first_version = sysroot.resolve(first_copy).rpartition(".so.")[2]
            wheel_version = _find_hidden_version(environment, stem, first_version)
            # A name with only a major version, such as libcudnn.so.9, is too vague to compare.
            if "." in first_version and versions.is_older(first_version, wheel_version):
                description = f"{stem} {first_version} in place of {wheel_version}"
                descriptions_by_dir.setdefault(os.path.dirname(first_copy), []).append(description)
    for directory, descriptions in descriptions_by_dir.items():
        message = (
            f"LD_LIBRARY_PATH has {directory}, whose older libraries hide those of the wheels: "
            f"{', '.join(descriptions)}"
        )
        yield Finding("warning", message, format_library_path_without(directory))


def _find_hidden_version(environment: PythonEnv, stem: str, copy_version: str) -> str:
    """Return the version of the wheel whose library another copy would hide, or "" if that is unknown.

    Only a library with the same major version is hidden, since that is part of the name that is loaded.
    """
    major = versions.truncate(1, copy_version)
    versions_by_cuda = find_wheel_versions(environment, _wheel_name_pattern(stem))
    same_major = {
        cuda: version for cuda, version in versions_by_cuda.items() if versions.matches(major, version)
    }
    # cuDNN 9 has wheels for both CUDA 12 and 13. The one that counts is the one that a framework needs.
    for framework in environment.frameworks:
        if version := same_major.get(versions.truncate(1, framework.cuda)):
            return version
    return min(same_major.values(), key=versions.to_numbers, default="")


def _wheel_name_pattern(stem: str) -> str:
    """Return a regular expression for the name of the wheel that has a shared library."""
    for library in LIBRARIES:
        if library.stem == stem:
            return library.wheel_name
    # Of the toolkit's own libraries, libcublas is in nvidia_cublas and libcudart is in nvidia_cuda_runtime.
    short_name = stem.removeprefix("lib").lower().replace("cudart", "runtime")
    return f"nvidia_(cuda_)?{short_name}"


def _check_conflicting_packages(environment: PythonEnv) -> Iterator[Finding]:
    """Check that only one variant of ONNX Runtime, and one of CuPy, is installed."""
    for pattern in ("onnxruntime(_gpu)?", r"cupy(_cuda\w+)?"):
        names = [name.replace("_", "-") for name in environment.packages if re.fullmatch(pattern, name)]
        if len(names) > 1:
            fix = f"pip uninstall {' '.join(names)}\nThen install only the one that you need."
            yield Finding("warning", f"{' and '.join(names)} overwrite each other's files", fix)


def _check_jax_plugin(environment: PythonEnv) -> Iterator[Finding]:
    """Check that JAX's CUDA plugin has the same version as jaxlib."""
    jaxlib_version = environment.packages.get("jaxlib")
    if not jaxlib_version:
        return
    for name, version in environment.packages.items():
        match = re.fullmatch("jax_(?P<extra>cuda[0-9]+)_plugin", name)
        if match and version != jaxlib_version:
            message = (
                f"JAX's CUDA plugin is {version} and jaxlib is {jaxlib_version}, and they must be the same"
            )
            yield Finding("warning", message, f'pip install "jax[{match["extra"]}]=={jaxlib_version}"')
