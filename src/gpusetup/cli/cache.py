"""The commands on the download cache."""

import click

from gpusetup import words
from gpusetup.cli import common
from gpusetup.cli.terminal import say, short, show_table
from gpusetup.download.cache import Cache, Cached, clean, contents
from gpusetup.system.home import find_home


@click.group(epilog=common.example("cache list"))
def cache() -> None:
    """Show or empty the download cache."""


@cache.command("list", epilog=common.example("cache list --json"))
@common.json_option
def list_files(as_json: bool) -> None:
    """Show the cached downloads."""
    folder = find_home().cache
    files = contents(Cache(folder))
    if as_json:
        common.print_json({"folder": folder, "files": files})
        return
    show_table([(file.name, words.size(file.size), file.sha256[:12] or "unfinished") for file in files])
    say(f"{_amount(files)} in {short(folder)}")


@cache.command("clean", epilog=common.example("cache clean --dry-run"))
@common.dry_run_option
@common.json_option
def clean_files(dry_run: bool, as_json: bool) -> None:
    """Remove cached downloads and indexes. Installs and backups stay."""
    folder = find_home().cache
    files = (contents if dry_run else clean)(Cache(folder))
    if as_json:
        common.print_json({"folder": folder, "files": files, "changed": bool(files), "dry_run": dry_run})
    else:
        say(f"{'Would remove' if dry_run else 'Removed'} {_amount(files)} from {short(folder)}")


def _amount(files: list[Cached]) -> str:
    return f"{words.count(len(files), 'file')} ({words.size(sum(file.size for file in files))})"
