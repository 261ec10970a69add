"""Whether a plan suits a machine."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpusetup.compat import advice, frameworks, rules
from gpusetup.compat.stack import Stack
from gpusetup.engine.goals import Goal
from gpusetup.errors import Finding, errors_in
from gpusetup.host import hardware
from gpusetup.plan.model import Plan
from gpusetup.plan.order import toolkit_followed


def check_plan(plan: Plan, goals: Sequence[Goal], machine: Stack, names: Sequence[str]) -> list[Finding]:
    """`names` are the components to check. One that could not be resolved counts as it is written."""
    resolved = {goal.component.name: goal for goal in goals}
    version = {
        one.name: resolved[one.name].receipt.version if one.name in resolved else one.version
        for one in plan.components
    }
    components = [component for component in plan.components if component.name in names]
    driver = next((version[one.name] for one in components if one.kind == "driver"), "")
    base = replace(machine, driver=driver or machine.driver)
    compiles = any("compiler" in goal.receipt.release.parts for goal in goals if goal.component.name in names)
    gcc = hardware.gcc_version() if compiles else ""

    findings = list(rules.check_driver(base)) if driver else []
    stacks: dict[str, Stack] = {}  # one to a toolkit, with its cuDNN
    for component in components:
        goal, own = resolved.get(component.name), version[component.name]
        if component.kind == "cuda":
            stacks[component.name] = replace(
                base, cuda=own, gcc=gcc if not goal or "compiler" in goal.receipt.release.parts else ""
            )
        elif component.kind == "cudnn":
            toolkit = toolkit_followed(component, plan.components)
            cuda = goal.cuda if goal else version.get(toolkit, component.cuda)
            beside = stacks.get(toolkit, replace(base, cuda=cuda))
            stacks[toolkit if toolkit in stacks and not beside.cudnn else component.name] = replace(
                beside, cudnn=own
            )
        elif component.kind == "nsight-compute":
            findings += rules.check_nsight_compute(replace(base, nsight_compute=own))
    for stack in stacks.values():
        findings += _with_advice(
            replace(stack, framework=plan.framework), [*rules.check_cuda(stack), *rules.check_cudnn(stack)]
        )
    if plan.framework and len(components) == len(plan.components):
        # Of several toolkits, one that suits the framework is enough.
        candidates = [replace(stack, framework=plan.framework) for stack in stacks.values() or [base]]
        best = min(candidates, key=lambda stack: len(errors_in(frameworks.check_framework(stack))))
        findings += _with_advice(best, frameworks.check_framework(best))
    if plan.framework or any(
        component.kind in ("cuda", "cudnn", "nsight-compute") for component in components
    ):
        findings += _not_checked(base)
    return list(dict.fromkeys(findings[::-1]))[::-1]


def _with_advice(stack: Stack, findings: list[Finding]) -> list[Finding]:
    """On the error itself, where it cannot be missed."""
    better = advice.suggestion(stack) if errors_in(findings) and stack.cuda else None
    more = f" {better.message[0].upper()}{better.message[1:]}." if better else ""
    return [replace(one, fix=(one.fix + more).strip()) if one.level == "error" else one for one in findings]


def _not_checked(stack: Stack) -> Iterator[Finding]:
    absent = [what for what, there in (("GPU", stack.gpus), ("driver", stack.driver)) if not there]
    if absent:
        message = f"no NVIDIA {' or '.join(absent)} was found here, so versions were not checked against one"
        yield Finding(
            "note", message, "`gpusetup check PLAN --gpu NAME --driver VERSION` checks for another machine."
        )
    for gpu in dict.fromkeys(stack.gpus):
        if not gpu.compute_capability:
            yield rules.unknown(gpu.name)
