"""Remove installs by their receipts alone."""

from msgspec.structs import replace

from gpusetup.engine import preflight
from gpusetup.engine.changes import Change, Outcome, Revision, UnfinishedError
from gpusetup.engine.commit import schedule
from gpusetup.engine.receipts import Receipt
from gpusetup.engine.revise import assume, revise_removal
from gpusetup.engine.run import Run, begin
from gpusetup.engine.select import ambiguous, refuse_if_roots, select
from gpusetup.engine.survey import Survey
from gpusetup.engine.transaction import transaction
from gpusetup.errors import Finding, GpusetupError, about, disk_errors, errors_in
from gpusetup.reporter import Reporter, report
from gpusetup.tree import is_inside


def uninstall(
    what: str, reporter: Reporter, *, dry_run: bool, force: bool, vars: dict[str, str] | None
) -> Outcome:
    with begin(reporter, dry_run=dry_run) as run:
        selected = select(what, run.survey.state, vars)
        if selected.by_name and len(selected.receipts) > 1:
            raise ambiguous(what, selected.receipts)
        if not selected.receipts:
            refuse_if_roots(what, run.home, vars)
        foreseen, findings = preview_removals(selected.receipts, selected.plan, run.survey.copy(), force)
        if problems := report(findings, reporter):
            raise UnfinishedError(problems, Outcome(tuple(foreseen) if dry_run else (), dry_run))
        if dry_run:
            return Outcome(tuple(foreseen), dry_run=True)
        done, failures = remove_all(foreseen, selected.plan, run, force)
        if failures:
            raise UnfinishedError(failures, Outcome(tuple(done)))
        return Outcome(tuple(done))


def preview_removals(
    receipts: list[Receipt], plan: str, survey: Survey, force: bool
) -> tuple[list[Revision], list[Finding]]:
    revisions, findings = [], []
    for receipt in _dependants_first(receipts):
        revision = _let_go(receipt, plan, survey, force)
        revisions.append(revision)
        findings += [*revision.findings, *preflight.check_rights(revision)]
        assume(revision, survey)
    return revisions, findings


def remove_all(
    foreseen: list[Revision], plan: str, run: Run, force: bool
) -> tuple[list[Revision], list[Finding]]:
    """Goes on past a failure, and reports them all."""
    done, failures = [], []
    for receipt in (revision.old for revision in foreseen if revision.old):
        try:
            with disk_errors(receipt.target):
                revision = _let_go(receipt, plan, run.survey.copy(), force)
                if problems := errors_in(revision.findings):
                    failures += problems
                    continue
                with transaction(run.home.state, run.reporter) as work:
                    schedule(revision, work, run.home.state)
        except GpusetupError as error:
            failures += about(receipt.name, error)
        else:
            done.append(revision)
            run.survey.assume(receipt.id, revision.new, {})
    return done, failures


def _let_go(receipt: Receipt, plan: str, survey: Survey, force: bool) -> Revision:
    """A plan withdraws its claim, and the install goes with the last one."""
    if plan and (others := tuple(other for other in receipt.plans if other != plan)):
        stays = Change(receipt.name, "keep", receipt.target, f"still claimed by {', '.join(others)}")
        return Revision(receipt, replace(receipt, plans=others), (stays,), rewrites_receipt=True)
    revision = revise_removal(receipt, survey, force=force)
    findings = list(revision.findings)
    for other in survey.others(receipt.id):
        if other.guest and other.target == receipt.target and receipt.kind == "cuda":
            message = f"{receipt.name}: {other.label} is installed into {receipt.target}"
            findings.append(
                Finding(
                    "error", message, f"Remove it first: `gpusetup uninstall {other.name}@{other.version}`."
                )
            )
        elif receipt.id in other.needs:
            findings.append(Finding("warning", f"{other.label} at {other.target} needs {receipt.label}"))
    return replace(revision, findings=tuple(findings))


def _dependants_first(receipts: list[Receipt]) -> list[Receipt]:
    def goes_before(one: Receipt, other: Receipt) -> bool:
        within = is_inside(one.target, other.target) and (
            one.target != other.target or one.guest > other.guest
        )
        return other.id in one.needs or within

    waiting, ordered = list(receipts), []
    while waiting:
        free = (receipt for receipt in waiting if not any(goes_before(one, receipt) for one in waiting))
        ordered.append(next(free, waiting[0]))
        waiting.remove(ordered[-1])
    return ordered
