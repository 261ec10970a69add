"""Which of a component's steps must run, and what its receipt is to say of them."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.engine.changes import Change
from gpusetup.engine.goals import Goal
from gpusetup.engine.receipts import Receipt, StepRecord
from gpusetup.engine.survey import Survey
from gpusetup.errors import Finding
from gpusetup.plan.model import Command, Step, fill
from gpusetup.secrets import concealed
from gpusetup.tree import real_parent, text_file


class Pending(Struct, frozen=True):
    """One step of the plan, with its record as it would be if it ran."""

    number: int
    step: Step
    record: StepRecord
    variables: dict[str, str]

    def change(self, receipt: Receipt, *, sure: bool) -> Change:
        summary = f"step {self.number}: {self.record.summary}"
        if not sure:
            return Change(receipt.name, "unknown", receipt.target, f"{summary}; runs if its `unless` fails")
        undone = "not reversible" + (", but for its `undo`" if self.step.undo else "")
        return Change(receipt.name, "run", self.record.creates or receipt.target, f"{summary}; {undone}")


def steps_of(goal: Goal) -> list[Pending]:
    receipt, secrets = goal.receipt, goal.plan.secrets
    variables = {name: fill(value, receipt.target, receipt.version) for name, value in goal.plan.vars.items()}
    variables = {name: os.path.expanduser(value) for name, value in variables.items()}
    variables |= {"target": receipt.target, "version": receipt.version}
    files = {
        download.var: download.sha256 or receipt.version
        for download in goal.component.downloads
        if download.var
    }

    def hidden(command: Command) -> Command:
        return (
            concealed(command, secrets)
            if isinstance(command, str)
            else tuple(concealed(word, secrets) for word in command)
        )

    def used(command: Command, known: dict[str, str]) -> dict[str, str]:
        names = re.findall(r"\$\{?(\w+)", shown(command))
        return {name: concealed(known[name], secrets) for name in sorted(known.keys() & names)}

    steps: list[Pending] = []
    seen: Counter[str] = Counter()
    for number, step in enumerate(goal.component.steps, 1):
        env = {name: concealed(value, secrets) for name, value in sorted(step.env.items())}
        # A step has changed when its text has, or a variable that it mentions.
        identity = ascii((hidden(step.run), used(step.run, variables | files), env, step.cwd, step.creates))
        seen[identity] += 1
        record = StepRecord(
            id=text_file(f"{identity} {seen[identity]}".encode()).sha256[:32],
            summary=summary_of(hidden(step.run)),
            creates=step.creates and real_parent(step.creates),
            undo=hidden(step.undo),
            env=used(step.undo, variables) | env if step.undo else {},
            cwd=(step.cwd or os.path.dirname(goal.plan.path)) if step.undo else "",
            timeout=step.timeout,
        )
        steps.append(Pending(number, step, record, variables))
    return steps


def carried_over(old: Receipt | None, steps: list[Pending]) -> tuple[StepRecord, ...]:
    """A step that has left the plan keeps its record, for its `undo` and its files, but counts as not run."""
    now = {pending.record.id: pending.record for pending in steps}
    records = []
    for record in old.steps if old else ():
        if fresh := now.get(record.id):
            records.append(
                replace(record, undo=fresh.undo, env=fresh.env, cwd=fresh.cwd, timeout=fresh.timeout)
            )
        elif record.undo or record.creates:
            records.append(replace(record, state="retired") if record.state == "done" else record)
    return tuple(records)


def is_due(pending: Pending, records: tuple[StepRecord, ...], survey: Survey) -> bool | None:
    """None when only its `unless` can tell."""
    mine, creates = pending.record.id, pending.record.creates
    if any(
        one.state == "started" and (one.id == mine or (creates and one.creates == creates)) for one in records
    ):
        return True
    if creates:
        return not survey.look(creates)
    if pending.step.unless:
        return None
    return not any(one.id == mine and one.state == "done" for one in records)


def foresee_steps(goal: Goal, receipt: Receipt, survey: Survey) -> tuple[list[Change], list[Finding]]:
    """`survey` is the machine with the component's own files in place."""
    due = [(pending, is_due(pending, receipt.steps, survey)) for pending in steps_of(goal)]
    changes = [pending.change(receipt, sure=bool(sure)) for pending, sure in due if sure is not False]
    findings = [
        finding for pending, sure in due if sure is not False for finding in _missing_programs(goal, pending)
    ]
    return changes, findings


def _missing_programs(goal: Goal, pending: Pending) -> Iterator[Finding]:
    component, step = goal.component, pending.step
    names = list(step.requires)
    # Otherwise a program may yet come from a download, an earlier step or the plan's own PATH.
    could_come = pending.number > 1 or component.downloads or component.files or component.needs
    if not could_come and component.kind == "custom" and "PATH" not in step.env | component.env:
        names += [name for name in step.run[:1] if not isinstance(step.run, str) and "/" not in name]
    for name in dict.fromkeys(names):
        if not shutil.which(name):
            yield Finding(
                "error",
                f"{component.name}: its steps need {name}, which is not on PATH",
                "Install that first.",
            )


def argv_of(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def shown(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def summary_of(command: Command) -> str:
    """Its first line that says something."""
    lines = [
        line.strip() for line in shown(command).splitlines() if not re.fullmatch(r"\s*(set -\w+)?\s*", line)
    ]
    first = next(iter(lines), "")
    return first[:100] + (" ..." if len(first) > 100 or len(lines) > 1 else "")
