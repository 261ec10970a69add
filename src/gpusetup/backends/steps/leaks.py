"""Close to other users the files in which a step has written a token."""

import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gpusetup.addresses import private_parts
from gpusetup.model.plan import Plan
from gpusetup.model.tree import OWN_FOLDER
from gpusetup.secrets import SHORTEST, looks_generated, looks_secret
from gpusetup.system import workfiles
from gpusetup.system.base import NO_MODE, Status
from gpusetup.system.files import is_folder, is_in_group_folder, status_of


def tokens_of(plan: Plan) -> list[bytes]:
    """Return the private values that cannot be in a file by chance, as a word such as `release` can."""
    tokens = []
    for name, value in plan.private_values.items():
        if looks_secret(name, value) or looks_generated(value):
            tokens += [value, *private_parts(value)]
    return [os.fsencode(token) for token in tokens if len(token) >= SHORTEST]


def public_files(roots: Iterable[str]) -> dict[str, Status]:
    """Return the files at or under these paths that everyone may read."""
    files = {}
    for path in (path for root in roots for path in _walk(root)):
        status = status_of(path)
        if (
            status
            and status.type == "file"
            and status.size
            and status.mode != NO_MODE
            and status.mode & stat.S_IROTH
        ):
            files[path] = status
    return files


def close_files_with(tokens: list[bytes], files: dict[str, Status]) -> list[str]:
    """Make private those of the files that hold a token, and return them."""
    closed = []
    for path, status in files.items():
        with (
            suppress(OSError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if any(content.find(token) >= 0 for token in tokens):
                allowed = 0o750 if is_in_group_folder(os.path.dirname(path)) else 0o700
                workfiles.set_mode(path, status.mode & allowed)
                closed.append(path)
    return closed


def _walk(path: str) -> Iterator[str]:
    if not is_folder(path):
        yield path
        return
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if not name.startswith(OWN_FOLDER)]
        yield from (f"{folder}/{name}" for name in names)
