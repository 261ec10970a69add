"""Parse the arguments of `gpusetup cache`, call `commands/cache.py`, and print the files or backups."""

from collections.abc import Sequence

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.progress import TerminalReporter
from gpusetup.cli.output.terminal import abbreviate_home, echo, print_table
from gpusetup.commands.cache import (
    Backup,
    CachedDownload,
    clean_backups,
    clean_cache,
    list_backups,
    list_cache,
)
from gpusetup.common import wording


@click.group("cache", epilog=options.format_examples("cache list"))
def command() -> None:
    """Show or empty the download cache, or the backups."""


@command.command("list", epilog=options.format_examples("cache list --json"))
@click.option("--backups", is_flag=True, help="Show the backups instead.")
@options.json_option
def list_command(backups: bool, as_json: bool) -> None:
    """Show the cached downloads."""
    if backups:
        _list_backups(as_json)
    else:
        _list_downloads(as_json)


@command.command("clean", epilog=options.format_examples("cache clean --dry-run"))
@click.option("--backups", is_flag=True, help="Delete the backups instead. They may contain your own files.")
@options.dry_run_option
@options.json_option
def clean_command(backups: bool, dry_run: bool, as_json: bool) -> None:
    """Remove cached downloads and indexes.

    Installs and backups are kept.
    """
    if backups:
        _clean_backups(dry_run, as_json)
    else:
        _clean_downloads(dry_run, as_json)


def _list_downloads(as_json: bool) -> None:
    directory, files = list_cache()
    if as_json:
        print_json({"folder": directory, "files": files})
        return
    rows = [(file.name, wording.format_size(file.size), file.sha256[:12] or "unfinished") for file in files]
    print_table(rows)
    echo(f"{_format_total(files, 'file')} in {abbreviate_home(directory)}")


def _clean_downloads(dry_run: bool, as_json: bool) -> None:
    directory, files = clean_cache(dry_run=dry_run, reporter=TerminalReporter())
    if as_json:
        print_json({"folder": directory, "files": files, "changed": bool(files), "dry_run": dry_run})
        return
    verb = "Would remove" if dry_run else "Removed"
    echo(f"{verb} {_format_total(files, 'file')} from {abbreviate_home(directory)}")


def _list_backups(as_json: bool) -> None:
    backups = list_backups()
    if as_json:
        print_json({"backups": backups})
        return
    _print_backup_table(backups)
    echo(f"{_format_total(backups, 'backup')} in total")


def _clean_backups(dry_run: bool, as_json: bool) -> None:
    backups = clean_backups(dry_run=dry_run, reporter=TerminalReporter())
    if as_json:
        print_json({"backups": backups, "changed": bool(backups), "dry_run": dry_run})
        return
    _print_backup_table(backups)
    verb = "Would remove" if dry_run else "Removed"
    echo(f"{verb} {_format_total(backups, 'backup')}")


def _print_backup_table(backups: list[Backup]) -> None:
    print_table([(abbreviate_home(backup.path), wording.format_size(backup.size)) for backup in backups])


def _format_total(items: Sequence[CachedDownload | Backup], noun: str) -> str:
    """Return a count with the total size, such as "3 files (1.5 MB)"."""
    total_size = wording.format_size(sum(item.size for item in items))
    return f"{wording.format_count(len(items), noun)} ({total_size})"
