"""Choose the backends of an install, and have them plan or carry out an operation.

A backend (`base.Backend`) does one part of installing. Every install has the backend for files, and one with
packages or steps also has those of `extras.py`. A product that is not a tree of files has an installer
(`base.Installer`) too. The field `installer` of its package or query is a string, which names one of the ways
in `system_methods.py`. Those two modules are imported only if an install needs them.
"""

from collections.abc import Sequence

from gpusetup.installation.backends.base import Backend, Installer, Method
from gpusetup.installation.backends.recorder import Recorder
from gpusetup.installation.backends.tree.backend import TREE
from gpusetup.installation.state.machine import Machine
from gpusetup.model.goal import Goal, ToInstall, ToUse
from gpusetup.model.operation import Operation
from gpusetup.model.options import Options
from gpusetup.model.receipt import PackagesRecord, Receipt
from gpusetup.products.sources.base import Query


def installer_for(query: Query) -> Installer | None:
    """Return the installer of the product that a query asks for, or None if that is a tree of files."""
    return _find_system_method(query.installer, query.kind).installer if query.installer else None


def backends_for(receipt: Receipt, goal: Goal | None = None) -> tuple[Backend, ...]:
    """Return the backends of an install, in the order of installing. A goal may add packages or steps."""
    if receipt.package.installer:
        return _find_system_method(receipt.package.installer, receipt.kind).backends
    # A new receipt starts with the steps and packages of the old one, so those that a plan drops count too.
    has_extras = receipt.steps or receipt.packages != PackagesRecord()
    wants_extras = isinstance(goal, ToInstall) and (goal.component.steps or goal.component.packages)
    if has_extras or wants_extras:
        from gpusetup.installation.backends.extras import EXTRA_PACKAGES, STEPS  # noqa: PLC0415

        return TREE, EXTRA_PACKAGES, STEPS
    return (TREE,)


def plan_with_backends(operation: Operation, machine: Machine, options: Options) -> Operation:
    """Return the operation with the changes and findings of every backend that has a part in it."""
    goal = operation.goal
    backends = backends_for(operation.receipt, goal)
    if isinstance(goal, ToInstall):
        for backend in backends:
            operation = backend.carry_over(operation, goal, machine)
        for backend in backends:
            operation = backend.plan_install(operation, goal, machine, options)
    elif isinstance(goal, ToUse):
        operation = TREE.plan_use(operation, machine, options)
    else:
        for backend in _choose_for_removal(backends, operation, options):
            operation = backend.plan_removal(operation, machine, options)
    return operation


def perform_with_backends(operation: Operation, recorder: Recorder) -> None:
    """Carry out an operation that has just been planned."""
    goal = operation.goal
    backends = backends_for(operation.receipt, goal)
    if isinstance(goal, ToInstall):
        for backend in backends:
            backend.install(operation, goal, recorder)
    elif isinstance(goal, ToUse):
        TREE.use(operation, recorder)
    else:
        for backend in _choose_for_removal(backends, operation, recorder.context.options):
            backend.remove(operation, recorder)


def _find_system_method(installer_name: str, kind: str) -> Method:
    from gpusetup.installation.backends.system_methods import find_system_method  # noqa: PLC0415

    return find_system_method(installer_name, kind)


def _choose_for_removal(backends: Sequence[Backend], operation: Operation, options: Options) -> list[Backend]:
    """Return the backends that have a part in a removal, mostly in the reverse of the order of installing."""
    followers = [backend for backend in backends if backend.follows_files]
    stays_for_other_plans = operation.new is not None
    if stays_for_other_plans:
        return [TREE, *followers]
    undoers = [backend for backend in reversed(backends) if backend not in (TREE, *followers)]
    # The tree comes last, since it takes the receipt with it.
    return [*followers, TREE] if options.skip_undo else [*undoers, *followers, TREE]
