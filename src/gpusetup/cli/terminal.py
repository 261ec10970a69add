"""Text for people: results on stdout, progress and warnings on stderr, colour only on a terminal."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from threading import RLock
from typing import Any

import click

from gpusetup import words
from gpusetup.errors import DiskError, Finding
from gpusetup.reporter import Progress, Reporter
from gpusetup.secrets import without_secrets
from gpusetup.system.programs import abandon

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_LOG_INTERVAL = 10


def say(text: str | bytes = "", *, err: bool = False) -> None:
    """Progress that cannot be shown stops nothing. A result that cannot be is an error."""
    try:
        click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)
    except OSError as error:
        abandon(sys.stderr if err else sys.stdout)
        if isinstance(error, BrokenPipeError) and not err:  # as after `| head`
            sys.exit(1)
        if not err:
            fix = "Send it elsewhere. Whatever the command changed stays changed."
            raise DiskError(f"cannot write the output: {error.strerror}", fix) from None


def plain(text: str) -> str:
    """Names come from archives and other people's disks; none may steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda odd: ascii(odd[0])[1:-1], text)


def short(text: str) -> str:
    """With `~` for the home folder."""
    home = os.path.realpath(os.path.expanduser("~"))
    return plain(re.sub(rf"(?<!\S){re.escape(home)}(?=/|$)", "~", text) if home != "/" else text)


def pasteable(path: str) -> str:
    return re.sub(r"^'~/([\w@%+=:,./-]*)'$", r"~/\1", shlex.quote(short(path)), flags=re.ASCII).replace(
        "'~/", "~/'", 1
    )


def own_command() -> str:
    """How the user reaches gpusetup; scripts/run says so."""
    return shlex.quote(os.environ.get("GPUSETUP_COMMAND") or "gpusetup")


def show_findings(findings: Iterable[Finding], *, err: bool) -> None:
    """A fix that several share in a row is given once."""
    for fix, group in groupby(findings, lambda finding: finding.fix.strip()):
        for finding in group:
            level = click.style(f"{finding.level}:", fg=_COLOURS[finding.level], bold=True)
            say(f"{level} {plain(without_secrets(finding.message))}", err=err)
        if fix:
            say("\n".join(f"  {line}" for line in plain(fix).splitlines()), err=err)


def show_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(
            indent
            + "  ".join(plain(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


class TerminalReporter(Reporter):
    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.findings: list[Finding] = []

    def status(self, message: str) -> None:
        say(plain(message), err=True)

    def finding(self, finding: Finding) -> None:
        self.findings.append(finding)
        show_findings([finding], err=True)

    def output(self, line: str) -> None:
        if self.verbose:
            say(f"  | {plain(line)}", err=True)

    @contextmanager
    def progress(self, name: str) -> Iterator[Progress]:
        with _bar(plain(name)) if sys.stderr.isatty() else self._log_lines(name) as progress:
            yield progress

    @contextmanager
    def _log_lines(self, name: str) -> Iterator[Progress]:
        due = 0.0

        def update(done: int, total: int | None) -> None:
            nonlocal due
            if time.monotonic() >= due:
                so_far = f"{words.size(done)} of " if due else ""
                self.status(f"{name}: {so_far}{words.size(total) if total else 'unknown size'}")
                due = time.monotonic() + _LOG_INTERVAL

        yield update


@contextmanager
def _bar(name: str) -> Iterator[Progress]:
    from tqdm import tqdm  # noqa: PLC0415

    if not hasattr(tqdm, "_lock"):
        tqdm.set_lock(RLock())  # its own would be a semaphore in /dev/shm
    label = name if len(name) <= 36 else f"{name[:33]}..."
    bar: Any = tqdm(desc=label, unit="B", unit_scale=True, leave=False, dynamic_ncols=True, miniters=1)

    def update(done: int, total: int | None) -> None:
        bar.total = total
        bar.update(done - bar.n)

    with bar:
        yield update
