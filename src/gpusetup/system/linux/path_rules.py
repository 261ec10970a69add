"""The rules for file names and links on Linux, which allows them all.

So no function here finds a problem or changes a path. `system/path_rules.py` describes each function.
"""

from collections.abc import Callable

from gpusetup.common.errors import Finding

HAS_SYMLINKS = True
IGNORES_CASE = False
MAX_NAME_BYTES = 255


def find_name_problem(path: str) -> str:
    return ""


def check_user_path(path: str) -> Finding | None:
    return None


def check_path_length(path: str, *, staged: bool) -> Finding | None:
    return None


def adapt_link(path: str, to: str, type_at: Callable[[str], str]) -> tuple[str, str]:
    return path, to


def to_launcher_path(path: str, to: str) -> str:
    return path


def to_shim_path(path: str, to: str) -> str:
    return path


def check_link(path: str, to: str, to_type: str) -> Finding | None:
    return None
