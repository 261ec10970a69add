"""Show what a command did or would do."""

from collections import Counter
from typing import Any

import click

from gpusetup import words
from gpusetup.cli.next_steps import show_next_steps
from gpusetup.cli.terminal import say, short
from gpusetup.model.change import Change, Why
from gpusetup.model.operation import Operation, Outcome, Verb
from gpusetup.model.package import OWN_DOWNLOADS, Artifact
from gpusetup.notes import caveat, command_line, note_on

_SIGNS = {
    "download": ("<", "cyan"),
    "create": ("+", "green"),
    "link": ("+", "green"),
    "restore": ("+", "green"),
    "replace": ("~", "yellow"),
    "remove": ("-", "red"),
    "keep": ("=", "cyan"),
    "run": ("!", "magenta"),
    "unknown": ("?", "yellow"),
}
_PAST: dict[Verb, str] = {
    "install": "installed",
    "adopt": "adopted",
    "upgrade": "upgraded",
    "change": "changed",
    "remove": "removed",
    "forget": "forgotten",
}
_MOST_LINES = 30


def outcome_as_json(outcome: Outcome, verbose: bool = False) -> dict[str, Any]:
    return {
        "changed": outcome.changed,
        "dry_run": outcome.dry_run,
        "reboot_required": outcome.reboot_required,
        "changes": [
            {
                "component": change.component,
                "action": change.action,
                "path": change.path,
                "note": change.note,
            }
            for operation in outcome.operations
            for change in _shown(operation, verbose)
        ],
        "downloads": [
            {
                "name": artifact.name,
                "sha256": artifact.sha256 or None,
                "size": artifact.size,
                "origin": artifact.origin,
            }
            for artifact in outcome.downloads
        ],
    }


def show_outcome(outcome: Outcome, verbose: bool = False) -> None:
    for operation in outcome.operations:
        _show_operation(operation, outcome.dry_run, verbose)
    say(click.style(_total(outcome), bold=True))
    if not outcome.dry_run:
        for operation in outcome.operations:
            if operation.new and operation.verb in ("install", "upgrade") and not operation.unfinished:
                show_next_steps(operation.new)
    if outcome.reboot_required:
        say(f"\nA reboot {'will be' if outcome.dry_run else 'is'} needed. gpusetup never reboots.")


def _shown(operation: Operation, verbose: bool) -> list[Change]:
    """A target that comes or goes stands for its files, unless they are asked for."""
    target = operation.install.target
    whole = any(one.path == target and one.action in ("create", "remove") for one in operation.changes)
    return [change for change in operation.visible_changes if verbose or not (change.minor and whole)]


def _show_operation(operation: Operation, dry_run: bool, verbose: bool) -> None:
    say(f"{click.style(operation.install.label, bold=True)}: {_heading(operation, dry_run)}")
    if dry_run or verbose:
        for artifact in operation.downloads:
            _show_download(artifact, verbose)
    if verbose:
        for change in operation.visible_changes:
            _show_change(change, dry_run)
    else:
        _show_main_changes(operation, dry_run)
    if verbose and operation.verb == "install" and not operation.files_known:
        say("    its files can be listed once they are downloaded and unpacked")
    if operation.verb == "change" and not operation.visible_changes and not operation.failed:
        say("    only its receipt")
    if operation.verb != "unchanged" or operation.changes:
        say()


def _heading(operation: Operation, dry_run: bool) -> str:
    verb, source = operation.verb, operation.install.package.source
    if operation.failed and dry_run:
        return "refused"
    if operation.unfinished and not dry_run:
        return "not finished"
    if verb == "unchanged":
        return "up to date"
    origin = f" from {source}" if source != OWN_DOWNLOADS and verb in ("install", "upgrade") else ""
    return (verb if dry_run else _PAST[verb]) + origin


def _show_download(artifact: Artifact, verbose: bool) -> None:
    size = words.size(artifact.size) if artifact.size else "size unknown"
    _line(
        "download", artifact.name, size if artifact.sha256 else f"{size}; no checksum: trusted on first use"
    )
    if verbose:
        say(f"               {artifact.origin}\n               sha256 {artifact.sha256 or 'unknown'}")


def _show_main_changes(operation: Operation, dry_run: bool) -> None:
    main = [change for change in operation.visible_changes if not change.minor]
    for change in main[:_MOST_LINES]:
        _show_change(change, dry_run)
    if len(main) > _MOST_LINES:
        say(f"    and {len(main) - _MOST_LINES:,} more; -v lists them")
    minor = Counter(change.action for change in operation.visible_changes if change.minor)
    if minor:
        tally = ", ".join(f"{action} {number:,}" for action, number in sorted(minor.items()))
        say(f"    paths in {short(operation.install.target)}: {tally}")


def _show_change(change: Change, dry_run: bool) -> None:
    if change.program:
        _line(change.action, command_line(change.program), caveat(change) if dry_run else "")
        return
    wanted = change.edit.wanted if change.edit else None
    leads = f" -> {wanted.to}" if wanted and wanted.type == "link" else ""
    if _fills_an_empty_place(change):
        note = "now nothing" if dry_run else ""
    else:
        note = note_on(change, ahead=dry_run)
    _line(change.action, change.path + leads, note)


def _fills_an_empty_place(change: Change) -> bool:
    if change.why is Why.REPOINTED:
        return change.found is None
    return change.action == "create" and change.why is Why.PLAIN and not change.minor


def _line(action: str, what: str, note: str) -> None:
    sign, colour = _SIGNS[action]
    mark = click.style(f"{sign} {action:8}", fg=colour)
    say(f"  {mark}  {short(what)}" + (f"  ({short(note)})" if note else ""))


def _total(outcome: Outcome) -> str:
    if not outcome.changed:
        unknown = ", unless a guard fails" if any(one.action == "unknown" for one in outcome.changes) else ""
        return f"Nothing to change{unknown}." if outcome.operations else "Nothing to do."
    if not outcome.dry_run and any(operation.unfinished for operation in outcome.operations):
        return "Not finished; what was done is recorded."
    verbs = Counter(operation.verb for operation in outcome.operations)
    if not outcome.dry_run:
        return (
            "Done: " + ", ".join(f"{verbs[verb]} {past}" for verb, past in _PAST.items() if verbs[verb]) + "."
        )
    if verbs["adopt"]:
        return "Plan: 1 to adopt."
    changing = verbs["upgrade"] + verbs["change"]
    total = f"Plan: {verbs['install']} to install, {changing} to change, {verbs['remove']} to remove"
    total += f", {verbs['forget']} to forget" if verbs["forget"] else ""
    sizes = [artifact.size for artifact in outcome.downloads]
    amounts = [words.size(sum(filter(None, sizes)))] if any(sizes) else []
    amounts += [f"{words.count(sizes.count(None), 'file')} of unknown size"] if None in sizes else []
    return f"{total}; {' and '.join(amounts) or 'nothing'} to download."
