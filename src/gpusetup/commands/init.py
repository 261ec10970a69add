"""`gpusetup init`: write a plan to start from, either a shipped example or one made for a framework.

A `Stack` describes what the plan is for: the framework, the GPUs, the driver and the operating system.
"""

import re
from pathlib import Path

from msgspec.structs import replace

from gpusetup.commands.build_env.requirements import (
    BuildRequirements,
    find_build_requirements,
    looks_like_path,
)
from gpusetup.commands.shared.driver_method import choose_packaged_version
from gpusetup.common import versions
from gpusetup.common.errors import RefusedError, UsageError, errors_in, suggest_closest
from gpusetup.common.reporter import SILENT, Reporter, report_findings
from gpusetup.host import compilers, hardware
from gpusetup.host.driver import runfile
from gpusetup.installation.suitability.installed_frameworks import check_builds
from gpusetup.model.plan import LATEST, DriverSettings
from gpusetup.products.compat import advice, facts, frameworks
from gpusetup.products.compat.frameworks import Framework
from gpusetup.products.compat.stack import Stack
from gpusetup.products.kinds.windows_limits import WINDOWS_DRIVER_HINT
from gpusetup.system import workfiles

_EXAMPLES_DIR = Path(__file__).parents[1] / "examples"
_EXEC_FOR_COMMENT = (
    "# Build with `gpusetup exec --for ENVIRONMENT -- COMMAND`, which adds the environment's own headers."
)


def init(
    output: str | None,
    *,
    example: str = "",
    framework: str = "",
    gpu: str = "",
    driver: str = "",
    reporter: Reporter = SILENT,
) -> str:
    """Return the text of a new plan, and write it to the file `output` unless that is None.

    `framework` is the value of --for, so it may also be the path of a Python environment.
    """
    if framework:
        stack = replace(hardware.choose_hardware(gpu, driver), framework=framework)
        if looks_like_path(framework):
            text = _make_plan_for_python_env(stack, reporter)
        else:
            text = _make_plan_for_framework(stack, reporter)
    else:
        text = _make_plan_from_example(example.removesuffix(".yaml") or "cuda-cudnn", reporter)
    if output is not None:
        _write_new_file(output, text)
    return text


def describe_examples() -> dict[str, str]:
    """Return each example's description, which is the comment on its first line, by the example's name."""
    descriptions = {}
    for name in _list_example_names():
        first_line = _read_example(name).partition("\n")[0]
        descriptions[name] = first_line.lstrip("# ")
    return descriptions


def _list_example_names() -> list[str]:
    return sorted(path.stem for path in _EXAMPLES_DIR.glob("*.yaml"))


def _read_example(name: str) -> str:
    names = _list_example_names()
    if name not in names:
        fix = suggest_closest(name, names) + " `gpusetup init --list` describes them."
        raise UsageError(f"there is no example named `{name}`", fix)
    return (_EXAMPLES_DIR / f"{name}.yaml").read_text(encoding="utf-8")


def _make_plan_from_example(name: str, reporter: Reporter) -> str:
    if name != "driver":
        return _read_example(name)
    gpus = hardware.detect_hardware().gpus
    branch, settings = runfile.choose_default_driver(gpus)
    if packaged_version := choose_packaged_version([branch, LATEST], gpus, reporter):
        packaged_branch = versions.truncate(1, packaged_version)
        return _adapt_driver_example(_read_example("driver-packages"), packaged_branch, settings)
    return _adapt_driver_example(_read_example(name), branch, settings)


def _adapt_driver_example(text: str, version: str, settings: DriverSettings) -> str:
    """Set the driver's version, and uncomment the keys that this machine requires."""
    text = re.sub(r"(?m)^(    version: ).*", rf"\g<1>{version}", text)
    # The two added spaces keep the comment after each key in its column.
    if settings.disable_nouveau:
        text = text.replace("# disable_nouveau: true", "disable_nouveau: true  ")
    if settings.replace:
        text = text.replace("# replace: true", "replace: true  ")
    return text


def _make_plan_for_python_env(stack: Stack, reporter: Reporter) -> str:
    requirements = find_build_requirements(stack.framework, lambda: stack, reporter)
    if requirements.python_env:
        # A problem with the installed framework does not prevent writing a plan for its compiler.
        for finding in check_builds(requirements.python_env, stack):
            if finding.level == "error":
                finding = replace(finding, level="warning")
            reporter.finding(finding)
    return _make_compiler_plan(requirements, stack, [_EXEC_FOR_COMMENT])


def _make_plan_for_framework(stack: Stack, reporter: Reporter) -> str:
    framework = frameworks.parse_supported_framework(stack.framework, stack.system)
    builds = framework.list_builds()
    if not builds:
        if not framework.cuda:
            fix = f"`gpusetup compat {framework.name}` lists the known versions."
            raise RefusedError(f"{framework} is not in gpusetup's tables", fix)
        # The tables are not needed when the version names its CUDA, as in torch==2.8.0+cu128.
        requirements = find_build_requirements(stack.framework, lambda: stack, reporter)
        return _make_compiler_plan(requirements, stack, [])

    comments = []
    if python_versions := frameworks.format_python_range(builds[0]):
        comments.append(f"# It is for Python {python_versions}.")
    if not framework.bundles_cuda:
        return _make_runtime_plan(framework, stack, comments)

    findings = [finding for finding in frameworks.check_framework(stack) if finding.level != "note"]
    if errors := report_findings(findings, reporter):
        raise RefusedError(errors)
    requirements = find_build_requirements(stack.framework, lambda: stack, reporter)
    return _make_compiler_plan(requirements, stack, [*comments, _format_for_key(framework), ""])


def _make_runtime_plan(framework: Framework, stack: Stack, comments: list[str]) -> str:
    """Return a plan with the CUDA and cuDNN that a framework runs on, for one that does not bundle them."""
    working_stack = advice.find_working_stack(stack)
    if not working_stack:
        # The errors of the versions that the framework was tested with explain why nothing works.
        build = framework.list_builds()[0]
        cuda = build["cuda"].removesuffix(".x")
        cudnn = build["cudnn"].removesuffix(".x")
        errors = errors_in(advice.check_stack(replace(stack, cuda=cuda, cudnn=cudnn)))
        fix = "Choose another version of the framework."
        raise RefusedError(errors or f"the catalog has no CUDA and cuDNN for {framework}", fix)

    gpu_names = ", ".join(dict.fromkeys(" ".join(gpu.name.split()) for gpu in stack.gpus))
    if gpu_names:
        lines = [f"# For {framework} on {gpu_names}."]
    else:
        lines = [f"# For {framework}. No GPU was found or named."]
    lines += comments
    for finding in advice.check_stack(working_stack):
        if finding.level == "warning":
            lines.append(f"# Warning: {finding.message}.")
    if requirement := framework.requirement_with_cuda:
        lines.append(f"# Or skip all this: {requirement} brings its own CUDA and needs only a driver.")
    lines += [
        _format_for_key(framework),
        "",
        "components:",
        "  cuda:",
        f"    version: {working_stack.cuda}",
        "  cudnn:",
        f"    version: {working_stack.cudnn}",
        "    into: cuda",
        _format_driver_comment(stack, working_stack.cuda),
    ]
    return "\n".join(lines) + "\n"


def _make_compiler_plan(requirements: BuildRequirements, stack: Stack, header: list[str]) -> str:
    """Return a plan with only the compilers that build extensions, for a framework that bundles CUDA."""
    lines = [
        f"# The compiler for extensions of {' '.join(requirements.purpose.split())}.",
        *header,
        "components:",
        "  cuda:",
        f"    version: {requirements.cuda}",
        "    source: auto",
        f"    parts: [{', '.join(requirements.parts)}]",
    ]
    if requirements.cuda == LATEST:
        return "\n".join(lines) + "\n"
    if gcc_version := compilers.choose_gcc_if_missing(requirements.cuda, (), requirements.oldest_gcc):
        lines.append(f"  gcc: {gcc_version}  # no g++ here suits these builds")
    if facts.find_driver_rows(requirements.cuda):
        lines.append(_format_driver_comment(stack, requirements.cuda))
    return "\n".join(lines) + "\n"


def _format_for_key(framework: Framework) -> str:
    return f"for: {framework.name} {framework.version}"


def _format_driver_comment(stack: Stack, cuda: str) -> str:
    """Describe the required driver in a comment. Installing a driver is a decision for the user to make."""
    if stack.driver:
        return f"  # Driver {stack.driver} is enough."
    # The second bound is the oldest driver that supports this release of CUDA in full.
    _, oldest_driver = facts.driver_bounds(facts.find_driver_rows(cuda)[0], stack.windows_driver)
    # An old GPU has a last driver branch, after which it is not supported.
    last_branches = [gpu.last_branch for gpu in stack.gpus if gpu.last_branch]
    if last_branches:
        driver_range = f"from {oldest_driver} to branch {min(last_branches, key=versions.to_numbers)}"
    else:
        driver_range = f"of {oldest_driver} or newer"
    fix = (
        WINDOWS_DRIVER_HINT if stack.system == "windows" else "`gpusetup init driver` writes a plan for one."
    )
    return f"  # It needs a driver {driver_range}. {fix}"


def _write_new_file(path: str, text: str) -> None:
    try:
        with workfiles.create_text_file(path) as file:
            file.write(text)
    except FileExistsError:
        message = f"{path} exists, and init never overwrites"
        raise RefusedError(message, "Name another file with -o.") from None
