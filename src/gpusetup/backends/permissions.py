"""Modes that lock users out of an install, or let anyone change it."""

import stat
from collections.abc import Iterator

from gpusetup import words
from gpusetup.errors import Finding
from gpusetup.model.receipt import Receipt
from gpusetup.paths import absolute
from gpusetup.system.files import mode_of

_OTHERS = stat.S_IROTH | stat.S_IXOTH


def check_permissions(receipt: Receipt) -> Iterator[Finding]:
    closed, open_to_all = [], []
    for key, recorded in receipt.files.items():
        path = absolute(receipt.target, key)
        mode = mode_of(path)
        if mode is None or recorded.type == "link":
            continue
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
            open_to_all.append(path)
        expected = _OTHERS if recorded.type == "folder" else recorded.mode & _OTHERS
        if recorded.origin != "step" and not recorded.borrowed and mode & expected != expected:
            closed.append(path)
    if closed:
        fix = "If they are to use it, give these their rights back: chmod a+rX"
        yield Finding("warning", f"other users are locked out of {words.some(sorted(closed))}", fix)
    if open_to_all:
        fix = "Take that right away: chmod o-w"
        yield Finding("warning", f"anyone can write to {words.some(sorted(open_to_all))}", fix)
