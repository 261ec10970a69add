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
    with begin(reporter, dry_run=dry_run) as run:
        selected = select(what, run.survey.state)
        if not selected.receipts:
            refuse_if_roots(what, run.home)
            raise not_installed(what)
        if not (linked := [receipt for receipt in selected.receipts if receipt.links]):
            raise RefusedError(
                f"{what} has no links to switch", "Add `links` to its plan, or use `gpusetup env`."
            )
        if selected.by_name and len(selected.receipts) > 1:
            raise ambiguous(what, selected.receipts)
        done = []
        for receipt in linked:
            revision = revise_use(receipt, run.survey, force=force)
            if problems := errors_in([*revision.findings, *preflight.check_rights(revision)]):
                raise RefusedError(problems)
            if revision.changed and not dry_run:
                with transaction(run.home.state, reporter) as work:
                    schedule(revision, work, run.home.state)
            run.survey.assume(receipt.id, revision.new, revision.results if dry_run else {})
            done.append(revision)
        return Outcome(tuple(done), dry_run)
