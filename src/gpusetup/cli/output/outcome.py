"""Print an outcome as text: what a command changed or, in a dry run, would change.

An outcome has one operation for each install, and an operation has a change for each path that it edits and
each program that it runs. Each operation gets a heading and some lines, and a line of totals follows.
`model/change_notes.py` has the text of the note after a path.
"""

from collections import Counter
from collections.abc import Sequence

import click

from gpusetup.cli.output.next_steps import print_next_steps
from gpusetup.cli.output.terminal import abbreviate_home, echo, escape_controls
from gpusetup.common import wording
from gpusetup.model.change import Change, Reason
from gpusetup.model.change_notes import format_caveat, format_command, format_note
from gpusetup.model.operation import Operation, Outcome, Verb
from gpusetup.model.package import ALREADY_PRESENT, OWN_DOWNLOADS, Artifact

_SIGNS_AND_COLOURS = {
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
_PAST_TENSE: dict[Verb, str] = {
    "install": "installed",
    "adopt": "adopted",
    "upgrade": "upgraded",
    "downgrade": "downgraded",
    "change": "changed",
    "remove": "removed",
    "forget": "forgotten",
}
_MAX_CHANGE_LINES = 30  # for one operation, without --verbose
_NO_CHECKSUM = "no checksum: trusted on first use"


def print_outcome(outcome: Outcome, verbose: bool = False) -> None:
    for operation in outcome.operations:
        _print_operation(operation, outcome.dry_run, verbose)
    echo(click.style(_format_totals(outcome), bold=True))
    _print_backups(outcome)
    if not outcome.dry_run:
        finished = [operation for operation in outcome.operations if not operation.unfinished]
        print_next_steps([operation.receipt for operation in finished if operation.changes_version])
    if outcome.reboot_required:
        verb = "will be" if outcome.dry_run else "is"
        echo(f"\nA reboot {verb} needed. gpusetup never reboots. Until then:")
        for reason in outcome.reboot_reasons:
            echo(f"  {escape_controls(reason)}")


def _print_operation(operation: Operation, dry_run: bool, verbose: bool) -> None:
    echo(f"{click.style(operation.receipt.label, bold=True)}: {_format_heading(operation, dry_run)}")
    if verbose:
        _print_all_changes(operation, dry_run)
    else:
        _print_main_changes(operation, dry_run)
    if operation.verb == "change" and not operation.visible_changes and not operation.failed:
        echo("  no files change; only its receipt does")
    if verbose and (operation.verb != "unchanged" or operation.changes):
        echo()


def _format_heading(operation: Operation, dry_run: bool) -> str:
    """Return what happens to an install, such as "upgraded from conda-forge (was 12.8)"."""
    verb = operation.verb
    source = operation.receipt.package.source
    if operation.failed and dry_run:
        return "refused"
    if operation.unfinished and not dry_run:
        return "not finished"
    if verb == "unchanged":
        return "up to date"
    if verb == "remove" and source == ALREADY_PRESENT and not operation.runs_programs:
        action = "forget" if dry_run else "forgotten"
        return f"{action}; it stays, since gpusetup did not install it"

    heading = verb if dry_run else _PAST_TENSE[verb]
    if source != OWN_DOWNLOADS and operation.changes_version:
        heading += f" from {' and '.join(operation.receipt.package.sources)}"
    if verb in ("upgrade", "downgrade") and operation.version_before:
        tense = "now" if dry_run else "was"
        heading += f" ({tense} {operation.version_before})"
    return heading


def _print_all_changes(operation: Operation, dry_run: bool) -> None:
    for artifact in operation.downloads:
        _print_download(artifact)
    for change in operation.visible_changes:
        _print_change(change, dry_run)
    if operation.verb == "install" and not operation.files_known:
        echo("    its files can be listed once they are downloaded and unpacked")


def _print_main_changes(operation: Operation, dry_run: bool) -> None:
    """Print one line that sums up the routine changes, and one line for each other change.

    An implied change, such as that of a file in a new directory, is only counted.
    """
    routine = []
    notable = []
    for change in operation.visible_changes:
        if change.is_implied:
            continue
        if _is_routine(change, operation):
            routine.append(change)
        else:
            notable.append(change)

    if summary := _format_summary(operation, routine, dry_run):
        echo(f"  {abbreviate_home(summary)}")
    for change in notable[:_MAX_CHANGE_LINES]:
        _print_change(change, dry_run)
    if len(notable) > _MAX_CHANGE_LINES:
        echo(f"    and {len(notable) - _MAX_CHANGE_LINES:,} more; -v lists them")


def _is_routine(change: Change, operation: Operation) -> bool:
    """Return whether a change only repeats the heading, or adds a directory or a link at a free path."""
    if change.reason is Reason.OTHER_VERSION:
        return True
    if change.reason is Reason.FILES_UNKNOWN and operation.changes_version:
        return True
    writes_file = change.edit and change.edit.wanted and change.edit.wanted.type == "file"
    return _creates_new_path(change) and not writes_file


def _creates_new_path(change: Change) -> bool:
    """Return whether a change creates something where nothing was, for no reason that needs a note."""
    if change.reason is Reason.REPOINTED:
        return change.found is None  # `found` is what was at the path before.
    return change.action == "create" and change.reason is Reason.NONE and not change.is_implied


def _format_summary(operation: Operation, routine: list[Change], dry_run: bool) -> str:
    """Return a line such as "in /opt/ncu; 1.2 GB on disk; linked /usr/local/bin/ncu", or an empty string."""
    phrases = _describe_sizes(operation, dry_run)
    if path_counts := _format_path_counts(operation):
        phrases.append(path_counts)
    links = [change.path for change in routine if change.action == "link"]
    if links:
        verb = "links" if dry_run else "linked"
        phrases.append(f"{verb} {wording.format_list(links, limit=2)}")
    if operation.receipt.package.is_file_tree and (phrases or routine):
        phrases.insert(0, f"in {operation.receipt.target}")
    return "; ".join(phrases)


def _describe_sizes(operation: Operation, dry_run: bool) -> list[str]:
    """Return a phrase for each size that applies: to download, on disk, and reused from other installs."""
    phrases = []
    if dry_run and operation.downloads:
        phrase = f"{_format_download_size(operation.downloads)} to download"
        if not all(artifact.sha256 for artifact in operation.downloads):
            phrase += f" ({_NO_CHECKSUM})"
        phrases.append(phrase)
    if operation.sizes.on_disk:
        size = wording.format_size(operation.sizes.on_disk)
        phrases.append(f"{size} on disk" if operation.files_known else f"roughly {size} on disk")
        if operation.sizes.reused:
            phrases.append(f"{wording.format_size(operation.sizes.reused)} reused")
    return phrases


def _format_path_counts(operation: Operation) -> str:
    """Return a count of implied changes, such as "remove 3 paths", or "" for a plain new install."""
    counts = Counter(change.action for change in operation.visible_changes if change.is_implied)
    is_fresh_install = not operation.old and counts.keys() == {"create"}
    if not counts or is_fresh_install:
        return ""
    return ", ".join(
        f"{action} {wording.format_count(count, 'path')}" for action, count in sorted(counts.items())
    )


def _format_download_size(downloads: Sequence[Artifact]) -> str:
    """Return a total such as "230 MB" or "230 MB and 2 files of unknown size"."""
    known_bytes = sum(artifact.size or 0 for artifact in downloads)
    unknown_count = sum(artifact.size is None for artifact in downloads)
    amounts = []
    if known_bytes:
        amounts.append(wording.format_size(known_bytes))
    if unknown_count:
        amounts.append(f"{wording.format_count(unknown_count, 'file')} of unknown size")
    return " and ".join(amounts) or "nothing"


def _print_download(artifact: Artifact) -> None:
    note = wording.format_size(artifact.size) if artifact.size else "size unknown"
    if not artifact.sha256:
        note += f"; {_NO_CHECKSUM}"
    _print_action("download", artifact.name, note)
    echo(f"               {artifact.origin}")
    echo(f"               sha256 {artifact.sha256 or 'unknown'}")


def _print_change(change: Change, dry_run: bool) -> None:
    if change.program:
        caveat = format_caveat(change) if dry_run else ""
        _print_action(change.action, format_command(change.program), caveat)
        return
    subject = change.path
    new_entry = change.edit.wanted if change.edit else None
    if new_entry and new_entry.type == "link":
        subject += f" -> {new_entry.to}"
    note = "" if _creates_new_path(change) else format_note(change, is_preview=dry_run)
    _print_action(change.action, subject, note)


def _print_action(action: str, subject: str, note: str) -> None:
    """Print a line such as "- remove    ~/bin/tool  (note)"."""
    sign, colour = _SIGNS_AND_COLOURS[action]
    label = click.style(f"{sign} {action:8}", fg=colour)
    line = f"  {label}  {abbreviate_home(subject)}"
    if note:
        line += f"  ({abbreviate_home(note)})"
    echo(line)


def _format_totals(outcome: Outcome) -> str:
    """Return the line that sums up all operations."""
    if not outcome.operations:
        return "Nothing to do."
    if not outcome.changed:
        # A step's action is unknown if it depends on its `unless` command, which a dry run does not run.
        if any(change.action == "unknown" for change in outcome.changes):
            return "Nothing to change, but a step marked unknown may still run."
        return "Nothing to change."
    if outcome.dry_run:
        return _format_preview_totals(outcome)
    if any(operation.unfinished for operation in outcome.operations):
        return "Not finished; the changes made so far are recorded."
    counts = Counter(operation.verb for operation in outcome.operations)
    phrases = [f"{counts[verb]} {past_tense}" for verb, past_tense in _PAST_TENSE.items() if counts[verb]]
    return f"Done: {', '.join(phrases)}."


def _format_preview_totals(outcome: Outcome) -> str:
    counts = Counter(operation.verb for operation in outcome.operations)
    if counts["adopt"]:  # `adopt` takes one directory, and does nothing else.
        return "Plan: 1 to adopt."
    change_count = counts["upgrade"] + counts["downgrade"] + counts["change"]
    totals = f"Plan: {counts['install']} to install, {change_count} to change, {counts['remove']} to remove"
    if counts["forget"]:
        totals += f", {counts['forget']} to forget"

    amounts = []
    if outcome.downloads:
        amounts.append(_format_download_size(outcome.downloads))
    package_bytes = sum(operation.packages.download_size for operation in outcome.operations)
    if package_bytes:
        amounts.append(f"{wording.format_size(package_bytes)} of packages")
    download_total = " and ".join(amounts) or "nothing"
    return f"{totals}; {download_total} to download."


def _print_backups(outcome: Outcome) -> None:
    backups = outcome.backups
    verb = "would go" if outcome.dry_run else "went"
    for path, size in backups.items():
        echo(f"{wording.format_size(size)} {verb} to the backup {abbreviate_home(path)}")
    if backups and not outcome.dry_run:
        echo("Copy out any files that you want, then free the space with `gpusetup cache clean --backups`.")
