"""Put an install's claims on top of its links."""

from gpusetup.engine import preflight
from gpusetup.engine.context import begin
from gpusetup.engine.select import ambiguous, not_installed, refuse_if_roots, select
from gpusetup.errors import RefusedError, errors_in
from gpusetup.model.operation import Outcome
from gpusetup.reconcile.revise import revise_use
from gpusetup.reporter import Reporter
from gpusetup.state.commit import schedule
from gpusetup.state.transaction import transaction


def use(what: str, reporter: Reporter, *, dry_run: bool, force: bool) -> Outcome:
    with begin(reporter, dry_run=dry_run) as context:
        selected = select(what, context.machine.state)
        if not selected.receipts:
            refuse_if_roots(what, context.home)
            raise not_installed(what)
        if not (linked := [receipt for receipt in selected.receipts if receipt.links]):
            raise RefusedError(
                f"{what} has no links to switch", "Add `links` to its plan, or use `gpusetup env`."
            )
        if selected.by_name and len(selected.receipts) > 1:
            raise ambiguous(what, selected.receipts)
        done = []
        for receipt in linked:
            operation = revise_use(receipt, context.machine, force=force)
            if problems := errors_in([*operation.findings, *preflight.check_rights(operation)]):
                raise RefusedError(problems)
            if operation.changed and not dry_run:
                with transaction(context.home.state, reporter) as work:
                    schedule(operation, work, context.home.state)
            context.machine.assume(receipt.id, operation.new, operation.results if dry_run else {})
            done.append(operation)
        return Outcome(tuple(done), dry_run)
