"""Check that a plan's versions suit one another, the GPUs, the driver and the compilers.

A `Stack` is a set of versions that must work together. The machine's own is the start, and the plan's
components are put into it before the rules in `products/compat/` are applied.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpusetup.common.errors import Finding, errors_in
from gpusetup.host import compilers, msvc
from gpusetup.host.compilers import Compiler
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import WINDOWS
from gpusetup.model.plan import Component, Plan
from gpusetup.model.receipt import Receipt
from gpusetup.plan.order import find_toolkit_for_library
from gpusetup.products.compat import advice, frameworks, rules
from gpusetup.products.compat.profilers import PROFILERS, check_profilers, replace_profiler
from gpusetup.products.compat.stack import Stack
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_compat import CUDA_COMPAT
from gpusetup.products.kinds.gcc import GCC
from gpusetup.products.kinds.server_services import FABRIC_MANAGER
from gpusetup.system import sysroot
from gpusetup.system.files import is_program
from gpusetup.system.identity import current_platform


def has_rules(plan: Plan) -> bool:
    """Return whether a plan has anything that a compatibility rule could concern."""
    return bool(plan.framework) or any(component.kind != "custom" for component in plan.components)


def check_plan(
    plan: Plan, goals: Sequence[ToInstall], host: Stack, *, names: Sequence[str], installs: Sequence[Receipt]
) -> list[Finding]:
    """Check the components that `names` lists. One that has no goal is checked as the plan writes it.

    `host` is the machine's own stack, and `installs` may provide a compiler. A component that is still
    `latest` has no version to check.
    """
    goals_by_name = {goal.name: goal for goal in goals}
    components = []
    for written in plan.components:
        component = goals_by_name[written.name].component if written.name in goals_by_name else written
        if not component.wants_latest:
            components.append(component)
    checked = [component for component in components if component.name in names]
    checked_goals = [goal for goal in goals if goal.name in names]

    findings = [*_check_jetson(host, checked_goals), *_check_compiler_paths(checked, host)]
    for driver in _of_kind(checked, "driver"):
        host = replace(host, driver=driver.version)
        findings += rules.check_driver(host)
        if driver.driver.kernel_modules and not _of_kind(plan.components, FABRIC_MANAGER.name):
            findings += rules.check_fabric(host)
    for profiler in _of_kind(checked, *PROFILERS):
        findings += check_profilers(replace_profiler(host, profiler.kind, profiler.version))
    for cuda_compat in _of_kind(components, CUDA_COMPAT.name):
        host = replace(host, cuda_compat=cuda_compat.version)
        if cuda_compat in checked:
            findings += rules.check_cuda_compat(host)
    findings += _check_msvc(checked_goals, host)

    base = replace(host, framework=plan.framework)
    toolkit_stacks = _make_toolkit_stacks(components, goals_by_name, base, installs)
    stacks = _pair_with_cudnn(checked, components, goals_by_name, base=base, toolkit_stacks=toolkit_stacks)
    # The framework is checked only against the whole plan, since a part may lack the toolkit that it needs.
    findings += _check_stacks(stacks, base, check_framework=bool(plan.framework) and checked == components)
    if stacks or plan.framework or _of_kind(checked, "nsight-compute"):
        findings += [rules.make_unknown_note(gpu.name) for gpu in host.gpus if not gpu.compute_capability]
    return list(dict.fromkeys(findings))


def _of_kind(components: Sequence[Component], *kinds: str) -> list[Component]:
    return [component for component in components if component.kind in kinds]


def _check_jetson(host: Stack, goals: list[ToInstall]) -> Iterator[Finding]:
    names = [goal.name for goal in goals if goal.package.source in KINDS[goal.component.kind].sources]
    if host.jetson and names:
        message = f"this is a Jetson, and the sources have {', '.join(names)} only for Arm servers"
        yield Finding("error", message, "Use JetPack, or name its files under `downloads`.")


def _check_compiler_paths(components: list[Component], host: Stack) -> Iterator[Finding]:
    if host.platform != current_platform():
        return
    for toolkit in components:
        # `sysroot` finds a system path under the directory that stands in for /, if one is set.
        if "/" in toolkit.host_compiler and not is_program(sysroot.resolve(toolkit.host_compiler)):
            message = f"the `host_compiler` of {toolkit.name}, {toolkit.host_compiler}, is not a program"
            expected = "a g++, or the name of a `gcc` component" if compilers.USES_GCC else "a cl.exe"
            yield Finding("error", message, f"Give the path of {expected}.")


def _check_msvc(goals: list[ToInstall], host: Stack) -> Iterator[Finding]:
    for goal in goals:
        if goal.package.platform != WINDOWS or "compiler" not in goal.package.parts:
            continue
        if host.platform != current_platform():
            toolsets = None  # Another machine's compilers are unknown.
        elif goal.host_compiler:
            toolset = msvc.identify_toolset(goal.host_compiler, on_path=True)
            toolsets = [toolset] if toolset else []
        else:
            toolsets = msvc.find_toolsets()
        yield from msvc.check_toolsets(goal.package.version, toolsets)


def _make_toolkit_stacks(
    components: list[Component], goals_by_name: dict[str, ToInstall], base: Stack, installs: Sequence[Receipt]
) -> dict[str, Stack]:
    """Return a stack for each toolkit, by name, with the host compiler that its nvcc will use."""
    can_find_compiler = base.platform == current_platform() and compilers.USES_GCC
    stacks = {}
    for toolkit in _of_kind(components, "cuda"):
        goal = goals_by_name.get(toolkit.name)
        stack = replace(base, cuda=toolkit.version, gcc="", glibc="")
        has_nvcc = goal and "compiler" in goal.package.parts
        if (
            has_nvcc
            and can_find_compiler
            and (compiler := _find_host_compiler(toolkit, components, installs))
        ):
            stack = replace(stack, gcc=compiler.version, glibc=compiler.glibc)
        stacks[toolkit.name] = stack
    return stacks


def _find_host_compiler(
    toolkit: Component, components: list[Component], installs: Sequence[Receipt]
) -> Compiler | None:
    """Return the compiler that the plan names, or else one that it installs, or else the machine's."""
    planned = {gcc.name: Compiler("", gcc.version) for gcc in _of_kind(components, GCC.name)}
    if toolkit.host_compiler:
        return planned.get(toolkit.host_compiler) or compilers.query_compiler(toolkit.host_compiler)
    suitable = [
        compiler for compiler in planned.values() if compilers.is_accepted_by_nvcc(compiler, toolkit.version)
    ]
    if suitable:
        return suitable[-1]
    return compilers.choose_compiler(toolkit.version, installs) or compilers.find_default_compiler()


def _pair_with_cudnn(
    checked: list[Component],
    components: list[Component],
    goals_by_name: dict[str, ToInstall],
    *,
    base: Stack,
    toolkit_stacks: dict[str, Stack],
) -> list[Stack]:
    """Return a stack for each checked cuDNN with its toolkit, and for each checked toolkit that has none."""
    stacks = []
    paired_toolkits = set()
    for cudnn in _of_kind(checked, "cudnn"):
        toolkit_name = find_toolkit_for_library(cudnn, components)
        paired_toolkits.add(toolkit_name)
        if toolkit_name in toolkit_stacks:
            stack = toolkit_stacks[toolkit_name]
        elif cudnn.name in goals_by_name:  # Its toolkit is not in the plan.
            stack = replace(base, cuda=goals_by_name[cudnn.name].cuda)
        else:
            stack = replace(base, cuda=cudnn.cuda)
        stacks.append(replace(stack, cudnn=cudnn.version))
    for toolkit in _of_kind(checked, "cuda"):
        if toolkit.name not in paired_toolkits:
            stacks.append(toolkit_stacks[toolkit.name])
    return stacks


def _check_stacks(stacks: list[Stack], base: Stack, *, check_framework: bool) -> Iterator[Finding]:
    for stack in stacks:
        yield from _add_advice(stack, [*rules.check_cuda(stack), *rules.check_cudnn(stack)])
    if check_framework:
        # Of several toolkits, one that suits the framework is enough.
        best = min(stacks or [base], key=lambda stack: len(errors_in(frameworks.check_framework(stack))))
        yield from _add_advice(best, frameworks.check_framework(best))


def _add_advice(stack: Stack, findings: list[Finding]) -> Iterator[Finding]:
    """Yield the findings, with a combination that would work added to the fix of each error."""
    suggestion = advice.suggest_combination(stack) if errors_in(findings) and stack.cuda else ""
    for finding in findings:
        if finding.level == "error":
            finding = replace(finding, fix=f"{finding.fix} {suggestion}".strip())
        yield finding
