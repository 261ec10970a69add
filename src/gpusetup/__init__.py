"""Install NVIDIA's software on Linux from a plan. What is not exported here is private."""

from gpusetup.api import Install, apply, installs, uninstall
from gpusetup.errors import Finding, GpusetupError, PlanError, RefusedError, StateError, UsageError
from gpusetup.model.change import Change
from gpusetup.model.operation import Outcome, UnfinishedError
from gpusetup.model.plan import Plan
from gpusetup.plan.load import load_plan
from gpusetup.reporter import Reporter

__all__ = [
    "Change",
    "Finding",
    "GpusetupError",
    "Install",
    "Outcome",
    "Plan",
    "PlanError",
    "RefusedError",
    "Reporter",
    "StateError",
    "UnfinishedError",
    "UsageError",
    "apply",
    "installs",
    "load_plan",
    "uninstall",
]
