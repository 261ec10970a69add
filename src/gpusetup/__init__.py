"""Install NVIDIA's software on Linux from a plan. What is not exported here is private."""

from gpusetup.api import Inspection, Install, adopt, apply, check, installs, uninstall, use, verify
from gpusetup.errors import Finding, GpusetupError, PlanError, RefusedError, StateError, UsageError
from gpusetup.model.change import Change
from gpusetup.model.operation import Outcome, UnfinishedError
from gpusetup.model.plan import Plan
from gpusetup.plan.load import load_plan, parse_plan
from gpusetup.reporter import Reporter

__all__ = [
    "Change",
    "Finding",
    "GpusetupError",
    "Inspection",
    "Install",
    "Outcome",
    "Plan",
    "PlanError",
    "RefusedError",
    "Reporter",
    "StateError",
    "UnfinishedError",
    "UsageError",
    "adopt",
    "apply",
    "check",
    "installs",
    "load_plan",
    "parse_plan",
    "uninstall",
    "use",
    "verify",
]
