"""Show what a command did or would do."""

import os
from collections import Counter
from typing import Any

import click

from gpusetup import words
from gpusetup.api import installs
from gpusetup.cli.terminal import own_command, pasteable, say, short
from gpusetup.kinds import KINDS
from gpusetup.model.change import Change, Why
from gpusetup.model.operation import Operation, Outcome, Verb
from gpusetup.model.package import OWN_DOWNLOADS
from gpusetup.model.receipt import Receipt
from gpusetup.system.files import is_program
from gpusetup.wording import caveat, command_line, note_on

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
}
_MOST_LINES = 30


def as_json(outcome: Outcome, verbose: bool = False) -> dict[str, Any]:
    return {
        "changed": outcome.changed,
        "dry_run": outcome.dry_run,
        "reboot_required": outcome.reboot_required,
        "changes": [
            {
                "component": change.component,
                "action": change.action,
                "path": change.path,
                "note": note_on(change),
            }
            for operation in outcome.revisions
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
    for operation in outcome.revisions:
        _show_revision(operation, outcome.dry_run, verbose)
    say(click.style(_total(outcome), bold=True))
    if not outcome.dry_run:
        for operation in outcome.revisions:
            if operation.new and operation.verb in ("install", "upgrade") and not operation.unfinished:
                _show_next_steps(operation.new)
    if outcome.reboot_required:
        say(f"\nA reboot {'will be' if outcome.dry_run else 'is'} needed. gpusetup never reboots.")


def _shown(operation: Operation, verbose: bool) -> list[Change]:
    """A target that comes or goes stands for its files, unless they are asked for."""
    target = operation.install.target
    whole = any(one.path == target and one.action in ("create", "remove") for one in operation.changes)
    return [change for change in operation.visible_changes if verbose or not (change.minor and whole)]


def _show_revision(operation: Operation, dry_run: bool, verbose: bool) -> None:
    install, verb = operation.install, operation.verb
    source = install.package.source
    origin = f" from {source}" if source != OWN_DOWNLOADS and verb in ("install", "upgrade") else ""
    doing = "up to date" if verb == "unchanged" else verb if dry_run else _PAST[verb]
    if operation.unfinished and not dry_run:
        doing, origin = "not finished", ""
    say(f"{click.style(install.label, bold=True)}: {doing}{origin}")
    for artifact in operation.downloads if dry_run or verbose else ():
        size = words.size(artifact.size) if artifact.size else "size unknown"
        _line(
            "download",
            artifact.name,
            size if artifact.sha256 else f"{size}; no checksum: trusted on first use",
        )
        if verbose:
            say(f"               {artifact.origin}\n               sha256 {artifact.sha256 or 'unknown'}")
    minor = Counter(change.action for change in operation.visible_changes if change.minor)
    listed = [change for change in operation.visible_changes if verbose or not change.minor]
    for change in listed if verbose else listed[:_MOST_LINES]:
        _show_change(change, dry_run)
    if not verbose and len(listed) > _MOST_LINES:
        say(f"    and {len(listed) - _MOST_LINES:,} more; -v lists them")
    if minor and not verbose:
        tally = ", ".join(f"{action} {number:,}" for action, number in sorted(minor.items()))
        say(f"    paths in {short(install.target)}: {tally}")
    if verbose and dry_run and verb == "install" and operation.downloads:
        say("    its files can be listed once they are downloaded")
    if verb == "change" and not operation.visible_changes:
        say("    only its receipt")
    if verb != "unchanged" or operation.changes:
        say()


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
        return f"Nothing to change{unknown}." if outcome.revisions else "Nothing to do."
    if not outcome.dry_run and any(operation.unfinished for operation in outcome.revisions):
        return "Not finished; what was done is recorded."
    verbs = Counter(operation.verb for operation in outcome.revisions)
    if not outcome.dry_run:
        return (
            "Done: " + ", ".join(f"{verbs[verb]} {past}" for verb, past in _PAST.items() if verbs[verb]) + "."
        )
    if verbs["adopt"]:
        return "Plan: 1 to adopt."
    changing = verbs["upgrade"] + verbs["change"]
    total = f"Plan: {verbs['install']} to install, {changing} to change, {verbs['remove']} to remove"
    sizes = [artifact.size for artifact in outcome.downloads]
    amounts = [words.size(sum(filter(None, sizes)))] if any(sizes) else []
    amounts += [f"{words.count(sizes.count(None), 'file')} of unknown size"] if None in sizes else []
    return f"{total}; {' and '.join(amounts) or 'nothing'} to download."


def _show_next_steps(receipt: Receipt) -> None:
    kind = KINDS[receipt.kind]
    title = receipt.label if receipt.kind == "custom" else f"{kind.title} {receipt.version}"
    say(f"\n{title} is {'installed' if receipt.kind == 'driver' else f'in {short(receipt.target)}'}")
    texts = [key for key, entry in receipt.files.items() if entry.type == "file" and _is_licence(key)]
    text = f"{receipt.target}/{min(texts, key=len)}" if texts else ""
    if receipt.package.licence or text or receipt.kind != "custom":
        licence = receipt.package.licence or (
            "its own" if receipt.kind == "custom" else "NVIDIA's, for this product"
        )
        say(f"  Licence:  {licence}{f' ({short(text)})' if text else ''}")
    for line in _how_to_run(receipt):
        say(f"  {line}")
    say(f"  Remove:   {own_command()} uninstall {_handle(receipt)}")


def _handle(receipt: Receipt) -> str:
    """The shortest WHAT that means this install alone."""
    namesakes = [one.version for one in installs() if one.name == receipt.name]
    if len(namesakes) == 1:
        return receipt.name
    unique = receipt.version and namesakes.count(receipt.version) == 1
    return f"{receipt.name}@{receipt.version}" if unique else pasteable(receipt.target)


def _is_licence(key: str) -> bool:
    return os.path.basename(key).upper().startswith(("LICENSE", "EULA"))


def _how_to_run(receipt: Receipt) -> list[str]:
    commands = [f"{receipt.target}/{key}" for key in KINDS[receipt.kind].commands if key in receipt.files]
    programs = [path for path in receipt.links if is_program(path)]
    if not programs:
        inside = f"{own_command()} exec {_handle(receipt)} --"
        runs = [f"Run:      {inside} {os.path.basename(command)} --version" for command in commands[:1]]
        return runs or ([f"Use:      {inside} COMMAND"] if KINDS[receipt.kind].library or receipt.env else [])
    folder, name = os.path.split(programs[0])
    flag = " --version" if commands else ""
    if folder in map(os.path.realpath, os.get_exec_path()):
        return [f"Run:      {pasteable(name)}{flag}"]
    return [
        f"Run:      {pasteable(programs[0])}{flag}",
        f"          {short(folder)} is not on your PATH. To add it:",
        f'          export PATH={pasteable(folder)}:"$PATH"',
    ]
