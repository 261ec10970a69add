"""Where a component goes."""

import os
from glob import escape, glob

from gpusetup import versions
from gpusetup.errors import RefusedError
from gpusetup.kinds import folder_name, toolkit_version
from gpusetup.model.package import Package
from gpusetup.model.plan import VERSION, Component, Plan, fill
from gpusetup.state.machine import Machine
from gpusetup.system.home import Home


def own_target(plan: Plan, component: Component, package: Package, home: Home) -> str:
    if package.installer:  # which knows its own places; only the receipt needs a folder
        return f"{home.state}/{component.kind}"
    if component.target:
        return os.path.realpath(fill(component.target, "", package.version))
    name = folder_name(component, versions.first(2, package.version), package.cuda)
    return os.path.realpath(f"{plan.prefix}/{name}")


def rediscover_targets(plan: Plan, component: Component, machine: Machine) -> None:
    """Look for receipts that the state has lost, wherever a version of this component could be."""
    name = folder_name(component, VERSION)
    place = component.into_path or component.target or f"{plan.prefix}/{name}"
    for folder in glob(escape(place).replace(VERSION, "*")):
        machine.rediscover(os.path.realpath(folder))


def named_toolkit(plan: Plan, component: Component, machine: Machine) -> tuple[str, str]:
    """The real path and version of the toolkit that `into` names by path.

    Once the library is in one it stays there, wherever a link on that path is pointed later.
    """
    earlier = (
        receipt.target
        for receipt in machine.receipts.values()
        if (receipt.kind, receipt.into) == (component.kind, component.into) and plan.name in receipt.plans
    )
    path = next(filter(os.path.isdir, earlier), os.path.realpath(component.into))
    version = toolkit_version(path)
    if not version:
        fix = "Give the folder that holds its bin and include, or the name of a component of this plan."
        raise RefusedError(f"`into` names {component.into}, which is not a CUDA toolkit", fix)
    return path, version
