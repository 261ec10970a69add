"""Remove installs by their receipts alone."""

from msgspec.structs import replace

from gpusetup.context import Context
from gpusetup.engine import preflight
from gpusetup.engine.context import begin
from gpusetup.engine.options import Options
from gpusetup.engine.select import ambiguous, refuse_if_roots, select
from gpusetup.errors import Finding, GpusetupError, RefusedError, about, disk_errors, errors_in
from gpusetup.model.change import Change
from gpusetup.model.operation import Operation, Outcome, UnfinishedError
from gpusetup.model.receipt import Receipt
from gpusetup.ordering import needs_first
from gpusetup.paths import is_inside
from gpusetup.reconcile.revise import assume, revise_removal, revise_withdrawal
from gpusetup.reporter import Reporter, report
from gpusetup.state.commit import schedule
from gpusetup.state.machine import Machine
from gpusetup.state.transaction import transaction
from gpusetup.system.identity import is_root


def uninstall(what: str, reporter: Reporter, options: Options, vars: dict[str, str]) -> Outcome:
    dry_run = options.dry_run
    with begin(reporter, dry_run=dry_run) as context:
        selected = select(what, context.machine.state, vars)
        if selected.by_name and len(selected.receipts) > 1:
            raise ambiguous(what, selected.receipts)
        if not selected.receipts:
            refuse_if_roots(what, context.home, vars)
        foreseen, findings = preview_removals(
            selected.receipts, selected.plan, context.machine.copy(), options
        )
        if problems := report(findings, reporter):
            raise UnfinishedError(problems, Outcome(tuple(foreseen) if dry_run else (), dry_run))
        if dry_run:
            return Outcome(tuple(foreseen), dry_run=True)
        done, failures = remove_all(foreseen, selected.plan, context, options)
        if failures:
            raise UnfinishedError(failures, Outcome(tuple(done)))
        return Outcome(tuple(done))


def preview_removals(
    receipts: list[Receipt], plan: str, machine: Machine, options: Options
) -> tuple[list[Operation], list[Finding]]:
    operations, findings = [], []
    for receipt in _dependants_first(receipts):
        operation = _let_go(receipt, plan, machine, options.force)
        if not operation.new and not options.skip_undo:
            operation = _with_programs(operation)
        operations.append(operation)
        findings += [*operation.findings, *preflight.check_rights(operation)]
        assume(operation, machine)
    return operations, findings


def remove_all(
    foreseen: list[Operation], plan: str, context: Context, options: Options
) -> tuple[list[Operation], list[Finding]]:
    """Goes on past a failure, and reports them all."""
    done: list[Operation] = []
    failures: list[Finding] = []
    for receipt in (operation.old for operation in foreseen if operation.old):
        try:
            with disk_errors(receipt.target):
                done.append(_remove(receipt, plan, context, options))
        except GpusetupError as error:
            failures += about(receipt.name, error.findings)
    return done, failures


def _remove(receipt: Receipt, plan: str, context: Context, options: Options) -> Operation:
    operation = _let_go(receipt, plan, context.machine.copy(), options.force)
    if problems := errors_in(operation.findings):
        raise RefusedError(problems)
    ran: list[Change] = []
    if not operation.new and not options.skip_undo and (receipt.steps or receipt.kind == "driver"):
        from gpusetup.backends.recorder import Recorder
        from gpusetup.backends.runfile_driver import installer
        from gpusetup.backends.steps import runner

        recorder = Recorder(receipt, context)
        runner.undo_steps(recorder)
        if receipt.kind == "driver":
            installer.remove_driver(recorder)
        operation = revise_removal(recorder.receipt, context.machine.copy(), force=options.force)
        ran = recorder.changes
    with transaction(context.home.state, context.reporter) as work:
        schedule(operation, work, context.home.state)
    context.machine.assume(receipt.id, operation.new, {})
    return replace(operation, changes=(*ran, *operation.changes), reboot_required=_stays_loaded(receipt, ran))


def _with_programs(operation: Operation) -> Operation:
    receipt, changes, findings = operation.install, [], operation.findings
    if receipt.steps or receipt.kind == "driver":
        from gpusetup.backends.runfile_driver import installer
        from gpusetup.backends.steps import runner

        changes = [runner.undoing(receipt, record) for record in runner.to_undo(receipt)]
        findings += tuple(runner.check_undo(receipt))
        changes += installer.removal_changes(receipt)
    if receipt.driver.tried and not is_root():
        findings += (Finding("error", f"{receipt.name}: removing a driver needs root", "Run this as root."),)
    return replace(operation, changes=(*changes, *operation.changes), findings=findings)


def _stays_loaded(receipt: Receipt, ran: list[Change]) -> bool:
    from gpusetup.host.driver import loaded

    return bool(receipt.driver.tried and ran and loaded())


def _let_go(receipt: Receipt, plan: str, machine: Machine, force: bool) -> Operation:
    """A plan withdraws its claim, and the install goes with the last one."""
    if plan and len(receipt.plans) > 1:
        return revise_withdrawal(receipt, plan, machine, force=force)
    operation = revise_removal(receipt, machine, force=force)
    findings = list(operation.findings)
    for other in machine.others(receipt.id):
        if other.guest and other.target == receipt.target and receipt.kind == "cuda":
            message = f"{receipt.name}: {other.label} is installed into {receipt.target}"
            findings.append(
                Finding(
                    "error", message, f"Remove it first: `gpusetup uninstall {other.name}@{other.version}`."
                )
            )
        elif receipt.id in other.needs:
            findings.append(Finding("warning", f"{other.label} at {other.target} needs {receipt.label}"))
    return replace(operation, findings=tuple(findings))


def _dependants_first(receipts: list[Receipt]) -> list[Receipt]:
    by_id = {receipt.id: receipt for receipt in receipts}
    ordered, in_a_circle = needs_first(
        {receipt.id: [one.id for one in receipts if _rests_on(one, receipt)] for receipt in receipts}
    )
    return [by_id[install] for install in (*ordered, *in_a_circle)]


def _rests_on(one: Receipt, other: Receipt) -> bool:
    if other.id in one.needs:
        return True
    if one.target == other.target:
        return one.guest and not other.guest
    return is_inside(one.target, other.target)
