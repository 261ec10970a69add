"""Expected failures and findings. Each says what happened, where, and what to do. Other errors are bugs."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

Level = Literal["error", "warning", "note"]


class Finding(Struct, frozen=True):
    """An error, a warning or a note for the user, with what to do about it."""

    level: Level
    message: str
    fix: str = ""
    component: str = ""  # the component concerned, if any. The message then begins with its name.


class GpusetupError(Exception):
    """An expected failure with one or more `findings`. A text as `problem` makes one, whose fix is `hint`.

    `message` joins the findings' messages, and `hint` joins their fixes. So a fix and a hint are the same
    advice, which the public API calls `fix` on a finding and `hint` on an error.
    """

    exit_code = 1

    def __init__(self, problem: str | Sequence[Finding], hint: str = "") -> None:
        if isinstance(problem, str):
            problem = [Finding("error", problem, hint)]
        self.findings = tuple(problem)
        self.message = "\n".join(finding.message for finding in self.findings)
        self.hint = "\n".join(dict.fromkeys(finding.fix for finding in self.findings if finding.fix))
        super().__init__(self.message)


class UsageError(GpusetupError):
    """The arguments are invalid."""

    exit_code = 2


class PlanError(UsageError):
    """The plan, or its lock file, is invalid."""


class RefusedError(GpusetupError):
    """The request is valid, but cannot be carried out on this machine as it is."""


class DownloadError(GpusetupError):
    """A file or an index could not be downloaded, or is not the expected one."""


class UnreachableError(DownloadError):
    """A server did not respond at all."""


class CertificateError(UnreachableError):
    """A connection failed over the server's certificate or the client's."""


class ArchiveError(GpusetupError):
    """A download is damaged or unsafe, or does not contain what the plan expects."""


class CannotPreviewError(ArchiveError):
    """A download's files can be listed only by running it, which a dry run does not do."""


class StateError(GpusetupError):
    """A file that gpusetup stored cannot be read."""


class DiskError(GpusetupError):
    """The system refused to read or write a file."""


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == "error"]


def attribute_to(component: str, findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings attributed to a component. A finding that already names one is left as it is."""
    attributed = []
    for finding in findings:
        if not finding.component:
            finding = Finding(finding.level, f"{component}: {finding.message}", finding.fix, component)
        attributed.append(finding)
    return attributed


def suggest_closest(word: str, known: Iterable[str]) -> str:
    """Return a fix that suggests the known word closest to a mistyped one, or else lists them all."""
    from difflib import get_close_matches  # noqa: PLC0415

    choices = list(known)
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if close_matches := get_close_matches(word.lower(), choices_by_lowercase, n=1):
        return f"Did you mean `{choices_by_lowercase[close_matches[0]]}`?"
    return f"Choose from: {', '.join(choices)}." if choices else ""


_NO_SPACE = "Make room (`gpusetup cache clean` may help, also with --backups), then run this again."
_NO_PERMISSION = (
    "Run as a user with write permission, or choose another place (GPUSETUP_HOME moves state and cache)."
)
_FIX_BY_ERRNO = {
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: _NO_PERMISSION,
    errno.EFBIG: "Raise `ulimit -f`, or choose a filesystem that takes larger files.",
    errno.EMFILE: "Raise `ulimit -n`, then run this again.",
    errno.EAGAIN: "No process could be started. End some of your other programs, or raise `ulimit -u`.",
    errno.ENOMEM: "Raise `ulimit -v`, or run this where there is more memory.",
    errno.ETXTBSY: "Close that program, then run this again.",
}


@contextmanager
def convert_os_errors(where: str) -> Iterator[None]:
    """Convert an OSError in the block to a DiskError, which names `where` if the OSError names no path."""
    try:
        yield
    except OSError as error:
        fix = _FIX_BY_ERRNO.get(error.errno or 0, "Check that path and its disk, then run this again.")
        raise DiskError(f"{error.filename or where}: {error.strerror or error}", fix) from error
    except UnicodeEncodeError as error:
        name = ascii(error.object[max(error.start - 40, 0) : error.end + 40])
        raise DiskError(f"{name} cannot be written in {error.encoding}", "Use a UTF-8 locale.") from None
