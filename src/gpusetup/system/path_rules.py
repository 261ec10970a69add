"""Check which file names, path lengths and links the operating system allows.

Only Windows restricts them. There a link to a program is a launcher, a small .exe that runs the program.
Release 0.1.0 made a shim instead, which is a .cmd file with the same job. See `windows/links.py`.
"""

import sys
from collections.abc import Iterable, Iterator

if sys.platform == "win32":
    from gpusetup.system.windows import path_rules as _system
else:
    from gpusetup.system.linux import path_rules as _system

# The following are implemented, under the same names, in linux/path_rules.py and windows/path_rules.py.

HAS_SYMLINKS = _system.HAS_SYMLINKS
"""Whether an ordinary user can create symlinks."""

IGNORES_CASE = _system.IGNORES_CASE
"""Whether two paths that differ only in case name the same file."""

MAX_NAME_BYTES = _system.MAX_NAME_BYTES
"""The most bytes that the name of a file or a directory can have, in UTF-8."""

find_name_problem = _system.find_name_problem
"""Return why the system would reject or misread a relative path, as in "has a backslash", or else ""."""

check_user_path = _system.check_user_path
"""Return an error if a path that a user wrote, in a plan or on the command line, is invalid here."""

check_path_length = _system.check_path_length
"""Return an error if a path is too long. A `staged` path must also fit in a temporary work directory."""

adapt_link = _system.adapt_link
"""Return the path and the destination that a plan's link has on this system: on Windows, with `.exe`."""

to_launcher_path = _system.to_launcher_path
"""Return the path of the launcher that replaces a shim. Any other link keeps its path."""

to_shim_path = _system.to_shim_path
"""Return the path of the shim that a launcher replaces. Any other link keeps its path."""

check_link = _system.check_link
"""Return an error if a link to this destination cannot be created on this system."""


def find_case_conflicts(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield (path, earlier path) for paths that differ only in case, if this system ignores case."""
    if not IGNORES_CASE:
        return
    first_by_uppercase: dict[str, str] = {}
    for path in paths:
        earlier_path = first_by_uppercase.setdefault(path.upper(), path)
        if earlier_path != path:
            yield path, earlier_path
