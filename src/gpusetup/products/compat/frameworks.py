"""Check a stack against the requirements of TensorFlow, PyTorch, JAX or ONNX Runtime.

Each framework has a table in data/compat. One row of it is a build: a version of the framework that was
compiled for one CUDA. The wheels of PyTorch and JAX bundle CUDA and cuDNN, and so require only a driver.
The other frameworks load the CUDA and cuDNN that are installed.
"""

import re
from collections.abc import Iterator
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.common.errors import Finding, Level, RefusedError, UsageError, errors_in, suggest_closest
from gpusetup.common.versions import is_older, to_numbers
from gpusetup.products.compat import facts, rules
from gpusetup.products.compat.stack import Gpu, Stack, check_each_gpu, describe_gpu
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.tables import Row

FRAMEWORK_TITLES = {
    "tensorflow": "TensorFlow",
    "pytorch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}
_ALIASES = {"tf": "tensorflow", "torch": "pytorch", "jaxlib": "jax", "onnx": "onnxruntime"}
_FIRST_TENSORFLOW_WITH_CUDA_EXTRA = "2.14"
_LAST_TENSORFLOW_WITH_CUDA_ON_WINDOWS = "2.10"
# This matches "tensorflow 2.1" as well as pip's "torch==2.6.0.dev2024+cu121".
_FRAMEWORK_PATTERN = (
    r"\s*(?P<name>[A-Za-z][\w-]*?)[ =@]*"
    r"(?P<version>[0-9]{1,9}(?:\.[0-9]{1,9})*)(?:\.dev[0-9]+)?"
    r"(?:\+(?P<build>[\w.]+))?\s*"
)


class Framework(Struct, frozen=True):
    """One version of a framework, on one operating system."""

    name: str  # a key of FRAMEWORK_TITLES
    version: str
    build: str = ""  # what the user wrote after the version's "+", such as cu121, cuda12 or cpu
    system: str = "linux"
    cuda: str = ""  # the CUDA that it was built for; empty if that is unknown, or for a CPU build

    def __str__(self) -> str:
        return f"{FRAMEWORK_TITLES[self.name]} {self.version}"

    def list_builds(self) -> list[Row]:
        """Return the GPU builds of this version, narrowed to those for its CUDA if the table has any."""
        gpu_builds = [row for row in read_builds(self.name, self.system) if row["cuda"]]
        builds = [row for row in gpu_builds if versions.can_be_same(row["version"], self.version)]
        if not builds:
            # A patch release that has no row of its own gets the rows of its minor version.
            minor = versions.truncate(2, self.version)
            builds = [row for row in gpu_builds if versions.can_be_same(row["version"], minor)]
        if not builds:
            return []

        # A short version, such as "2", means the newest release that begins with it.
        newest_minor = max((versions.truncate(2, row["version"]) for row in builds), key=to_numbers)
        builds = [row for row in builds if versions.matches(newest_minor, row["version"])]
        if self.cuda:
            # Narrow to the major version and then to the minor, each only if that leaves a build.
            for cuda in (versions.truncate(1, self.cuda), versions.truncate(2, self.cuda)):
                if narrowed := [row for row in builds if versions.can_be_same(cuda, row["cuda"])]:
                    builds = narrowed
        if self.name == "onnxruntime":
            # Its wheels record their CUDA, and some are for an older one than its manual says.
            recorded = {"cuda": self.cuda, "cuda_min": versions.truncate(1, self.cuda)}
            return [row | recorded if _is_older_minor(self.cuda, row["cuda"]) else row for row in builds]
        newest_patch = builds[-1]["version"]
        return [row for row in builds if row["version"] == newest_patch]

    @property
    def bundles_cuda(self) -> bool:
        """Whether the framework's wheels always bundle CUDA and cuDNN."""
        return self.name in ("pytorch", "jax")

    @property
    def requirement_with_cuda(self) -> str:
        """The pip requirement that adds CUDA and cuDNN, where these are an optional extra. Else empty."""
        if self.name == "tensorflow" and not is_older(self.version, _FIRST_TENSORFLOW_WITH_CUDA_EXTRA):
            return "tensorflow[and-cuda]"
        return ""

    def check_system(self) -> Finding | None:
        """Return an error if this version has no CUDA build for its operating system."""
        if self.system != "windows":
            return None
        message = f"{self} has no build for CUDA on Windows"
        if self.name == "jax":
            return Finding("error", message, "Use it inside WSL2.")
        last_version = _LAST_TENSORFLOW_WITH_CUDA_ON_WINDOWS
        if self.name == "tensorflow" and is_older(last_version, self.version):
            return Finding("error", message, f"Use it inside WSL2, or take TensorFlow {last_version}.")
        return None


def _is_older_minor(cuda: str, other: str) -> bool:
    return is_older(cuda, other) and versions.matches(versions.truncate(1, cuda), other)


@cache
def read_builds(name: str, system: str) -> list[Row]:
    """Return the rows of a framework's table that apply to one operating system.

    A cell in a column for that system, such as cudnn_windows, replaces the cell in the general column.
    """
    # A row without an `os` applies to every system, except that JAX's table is for Linux only.
    default_system = "linux" if name == "jax" else system
    builds = []
    for row in facts.read_rows(name):
        if row.get("os", default_system) == system:
            columns = [column for column in row if "_windows" not in column]
            builds.append({column: row.get(f"{column}_{system}") or row[column] for column in columns})
    return builds


def normalize_name(name: str) -> str:
    """Return a framework's name as the tables spell it, such as pytorch for Torch."""
    name = re.sub("[-_]gpu$", "", name.lower())
    return _ALIASES.get(name, name)


def parse_framework(text: str, system: str = "linux") -> Framework:
    """Parse a framework and its version as a user writes them, such as "torch==2.8.0+cu128"."""
    match = re.fullmatch(_FRAMEWORK_PATTERN, text)
    if not match:
        raise UsageError(f"{text!r} is not a framework and its version", 'Write it like "tensorflow 2.1".')
    name = normalize_name(match["name"])
    if name not in FRAMEWORK_TITLES:
        message = f"`{match['name']}` is not a framework that gpusetup supports"
        raise UsageError(message, suggest_closest(name, FRAMEWORK_TITLES))
    build = match["build"] or ""
    return Framework(name, match["version"], build=build, system=system, cuda=_parse_cuda(build))


def _parse_cuda(build: str) -> str:
    """Return the CUDA that a build's name gives: 12.1 for both cuda12.1 and cu121, and empty for cpu."""
    if match := re.match(r"cuda([0-9]+(\.[0-9]+)?)", build):
        return match[1]
    if match := re.fullmatch("cu([0-9]{1,2})([0-9])", build):
        return f"{match[1]}.{match[2]}"
    return ""


def parse_from_stack(stack: Stack) -> Framework | None:
    """Parse the stack's framework, if it names one."""
    return parse_framework(stack.framework, stack.system) if stack.framework else None


def parse_supported_framework(text: str, system: str) -> Framework:
    """Parse a framework, and raise RefusedError if it has no CUDA build for this operating system."""
    framework = parse_framework(text, system)
    if error := framework.check_system():
        raise RefusedError([error])
    return framework


def format_python_range(build: Row) -> str:
    """Return the versions of Python that a build supports, such as "3.9 to 3.12". Empty is unknown."""
    if not build.get("python_min"):
        return ""
    if build.get("python_max"):
        python3_range = f"{build['python_min']} to {build['python_max']}"
    else:
        python3_range = f"{build['python_min']} or newer"
    if build.get("python27") == "yes":
        return f"2.7, {python3_range}"
    return python3_range


def check_framework(stack: Stack) -> list[Finding]:
    """Check a stack against the requirements of the framework that it names, if any."""
    framework = parse_from_stack(stack)
    return check_requirements(framework, stack) if framework else []


def check_requirements(framework: Framework, stack: Stack) -> list[Finding]:
    """Check the stack's Python, CUDA, cuDNN, driver and GPUs against what a framework requires."""
    if error := framework.check_system():
        return [error]
    builds = framework.list_builds()
    if not builds:
        return [rules.make_unknown_note(str(framework))]

    findings = list(_check_python(framework, builds[0], stack.python))
    uses_bundled_cuda = framework.bundles_cuda or (framework.requirement_with_cuda and not stack.cuda)
    if uses_bundled_cuda:
        findings += _check_any_build_runs(framework, builds, stack)
    if stack.cuda or not uses_bundled_cuda:
        findings_by_build = [list(_check_installed_libraries(framework, build, stack)) for build in builds]
        findings += _choose_mildest(findings_by_build)
    if not all(map(facts.is_verified, builds)):
        return [_lower_to_warning(finding) for finding in findings]
    return findings


def _lower_to_warning(finding: Finding) -> Finding:
    return replace(finding, level="warning") if finding.level == "error" else finding


def _choose_mildest(findings_by_build: list[list[Finding]]) -> list[Finding]:
    """Return the findings of the build that fits best. Among equals that is the last, which is newest."""
    return min(reversed(findings_by_build), key=lambda findings: (len(errors_in(findings)), len(findings)))


def _check_python(framework: Framework, build: Row, python: str) -> Iterator[Finding]:
    supported = format_python_range(build)
    if not supported:
        return
    is_too_old = is_older(python, build["python_min"])
    is_too_new = is_older(build.get("python_max", ""), python)
    is_in_range = not is_too_old and not is_too_new
    is_supported_python2 = python == "2.7" and build.get("python27") == "yes"
    if not python or is_in_range or is_supported_python2:
        yield Finding("note", f"{framework} is for Python {supported}")
    else:
        message = f"{framework} is for Python {supported}, not {python}"
        yield Finding("error", message, "Create the environment with a supported Python.")


def _check_installed_libraries(framework: Framework, build: Row, stack: Stack) -> Iterator[Finding]:
    """Check the stack's CUDA and cuDNN against those that one build was made with."""
    fix = f"It was built with CUDA {build['cuda']} and cuDNN {build['cudnn']}."
    mismatch_level: Level = "error"
    if framework.bundles_cuda:
        mismatch_level = "warning"
        fix += " An installed toolkit matters only for extensions, or for a build that uses a local one."
    if not stack.cuda:
        yield Finding("warning", f"{framework} needs CUDA and cuDNN, and there is no toolkit", fix)
        return

    cuda = build["cuda"].removesuffix(".x")
    if not is_cuda_compatible(cuda, stack.cuda) or is_older(stack.cuda, build.get("cuda_min", "")):
        yield Finding(mismatch_level, f"{framework} does not work with CUDA {stack.cuda}", fix)
    elif framework.name == "tensorflow" and not versions.can_be_same(cuda, stack.cuda):
        yield Finding(stack.minor_mismatch_level, f"{framework} was not tested with CUDA {stack.cuda}", fix)
    elif is_older(stack.cuda, build.get("cuda_min") or versions.truncate(2, cuda)):
        yield Finding("warning", f"CUDA {stack.cuda} is older than {framework} expects", fix)

    if framework.name == "pytorch":
        return
    cudnn = build.get("cudnn_major") or build["cudnn"]
    if not stack.cudnn and not framework.bundles_cuda:
        yield Finding("warning", f"{framework} needs cuDNN, and there is none", fix)
    elif stack.cudnn and to_numbers(stack.cudnn)[:1] != to_numbers(cudnn)[:1]:
        yield Finding(mismatch_level, f"{framework} does not work with cuDNN {stack.cudnn}", fix)
    elif is_older(stack.cudnn, cudnn):
        yield Finding("warning", f"cuDNN {stack.cudnn} is older than {framework} expects", fix)


def _check_any_build_runs(framework: Framework, builds: list[Row], stack: Stack) -> list[Finding]:
    """Check that at least one build, with its bundled CUDA, runs on the stack's driver and GPUs."""
    findings_by_build = [check_build(framework, build, stack) for build in builds]
    mildest = _choose_mildest(findings_by_build)
    if errors_in(mildest):
        reasons = "".join(f"\n  {errors_in(findings)[0].message}" for findings in findings_by_build)
        if framework.cuda:
            message = f"this build of {framework} fails here:{reasons}"
        else:
            message = f"no build of {framework} works here:{reasons}"
        return [Finding("error", message, f"{suggest_build(framework, stack)}.")]

    usable_cuda = _list_usable_cuda(framework, builds, stack)
    if not usable_cuda:
        reasons = "".join(f"\n  {finding.message}" for finding in mildest)
        message = f"no build of {framework} is sure to work here:{reasons}"
        return [Finding("warning", message, f"{suggest_build(framework, stack)}.")]
    subject = framework.requirement_with_cuda or framework
    message = f"{subject} brings its own CUDA and cuDNN and needs only a driver"
    return [Finding("note", message, f"Take its build for CUDA {' or '.join(usable_cuda)}."), *mildest]


def check_build(framework: Framework, build: Row, stack: Stack) -> list[Finding]:
    """Return the errors and warnings of running one build, with its bundled CUDA, on the driver and GPUs."""
    return [*check_bundled_libraries(build, stack), *check_compiled_targets(framework, build, stack)]


def check_bundled_libraries(build: Row, stack: Stack) -> list[Finding]:
    """Check a build's CUDA and cuDNN against the driver and GPUs. No finding names the framework."""
    bundled = replace(stack, cuda=build["cuda"], cudnn=build["cudnn"], gcc="")
    findings = [*rules.check_cuda(bundled), *rules.check_cudnn(replace(bundled, cuda=""))]
    return [finding for finding in findings if finding.level != "note"]


def check_compiled_targets(framework: Framework, build: Row, stack: Stack) -> Iterator[Finding]:
    """Check that a build has code for the compute capability of each GPU."""
    targets = build.get("compute_capability", "").split()
    # JAX's table gives only the lowest capability, not the list of those that are compiled for.
    is_list_complete = len(targets) >= 2 or "ptx" in build

    def check_gpu(gpu: Gpu) -> Finding | None:
        message = f"{framework} for CUDA {build['cuda']} is not compiled for {describe_gpu(gpu)}"
        if targets and is_older(gpu.compute_capability, targets[0]):
            return Finding("error", message)
        if not is_list_complete or facts.can_run_on(targets, gpu.compute_capability):
            return None
        # The driver can compile PTX, an intermediate code, for a newer GPU. Only an installed build shows
        # whether it includes any.
        level: Level = "error" if build.get("ptx") == "no" else "warning"
        return Finding(level, message, "A newer version may support this GPU.")

    return check_each_gpu(stack, check_gpu)


def suggest_build(framework: Framework, stack: Stack) -> str:
    """Return advice, without a full stop, that names a build which runs on the driver and GPUs."""
    usable, cuda_versions = find_usable_build(framework, stack)
    if not cuda_versions:
        return f"Choose another version: `gpusetup compat {framework.name}` lists them"
    if usable.version == framework.version:
        return f"Take its build for CUDA {' or '.join(cuda_versions)}"
    return f"Take {usable}, in its build for CUDA {cuda_versions[-1]}"


def find_usable_build(framework: Framework, stack: Stack) -> tuple[Framework, list[str]]:
    """Return a version that runs on the driver and GPUs, with the CUDA of each of its builds that does.

    The same version is preferred, then the nearest newer one, then the nearest older one.
    """
    all_versions = versions.sort(row["version"] for row in facts.read_rows(framework.name))
    newer_versions = [version for version in all_versions if is_older(framework.version, version)]
    for version in dict.fromkeys([framework.version, *newer_versions, *reversed(all_versions)]):
        candidate = replace(framework, version=version, build="", cuda="")
        if usable_cuda := _list_usable_cuda(candidate, candidate.list_builds(), stack):
            return candidate, usable_cuda
    return framework, []


def _list_usable_cuda(framework: Framework, builds: list[Row], stack: Stack) -> list[str]:
    """Return the CUDA of each build that has no error with the driver, and no warning about the GPUs."""
    without_driver = replace(stack, driver="")
    usable = []
    for build in builds:
        if errors_in(check_build(framework, build, stack)):
            continue
        if not check_build(framework, build, without_driver):
            usable.append(build)
    # A build that lists no capabilities passed only because it could not be checked, so prefer the others.
    checked = [build for build in usable if build.get("compute_capability")]
    if stack.gpus and checked:
        usable = checked
    # JAX's builds are named by the major version alone, as in jax[cuda12].
    if framework.name == "jax":
        return [versions.truncate(1, build["cuda"]) for build in usable]
    return [build["cuda"] for build in usable]
