"""The rules for file names and links on Windows. `system/path_rules.py` exports these functions.

Windows gives some names a special meaning: a backslash separates directories, a colon marks a drive or a
hidden stream, and `nul` is a device. `links.py` explains junctions, launchers and shims.
"""

import sys

assert sys.platform == "win32"


import os
import re
from collections.abc import Callable

from gpusetup.common.errors import Finding
from gpusetup.common.paths import root_of, with_slashes
from gpusetup.system.windows import api, links, registry
from gpusetup.system.windows.files import correct_name_case, program_file_names

HAS_SYMLINKS = False  # Creating one takes a privilege that an ordinary user does not have.
IGNORES_CASE = True
MAX_NAME_BYTES = 3 * 255  # The limit is 255 characters of UTF-16, and each takes up to three bytes in UTF-8.

_PROBLEM_BY_PATTERN = {
    r"\\": "has a backslash",
    ":": "has a colon, which means a drive or a stream",
    r'[<>"|?*\x00-\x1f]': "has a character that Windows forbids",
    r"(?i)(^|/)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *([./]|$)": "is reserved for a device",
    r"[^/][. ](/|$)|(^|/) (/|$)": "ends in a dot or a space, which Windows drops",
    r"(^|/)[^/.]{1,6}~[0-9]{1,6}(\.[^/.]{1,3})?(/|$)": "can be the short name of another file",
}
_UNEXPANDED_VARIABLE = r"%(?P<cmd>[A-Za-z_][\w()]{2,})%|\$env:(?P<powershell>\w+)"

# This is the limit for a directory's path, unless long paths are enabled. A file's may be 12 longer.
_MAX_PATH_LENGTH = 247
# A path is this much longer while its tree is staged in a work directory.
_STAGING_LENGTH = len("/.gpusetup-12345678/10/tree")


def find_name_problem(path: str) -> str:
    """Return why Windows would reject or misread a relative path, or "" if it would not."""
    for pattern, problem in _PROBLEM_BY_PATTERN.items():
        if re.search(pattern, path):
            return problem
    return ""


def check_user_path(path: str) -> Finding | None:
    """Return an error if a path that a user wrote is invalid on Windows, or is likely to be a mistake."""
    drive, after_drive = os.path.splitdrive(with_slashes(path))
    if re.search(r"[\x00-\x1f]", path):
        fix = "In YAML, a backslash between double quotes begins an escape: use single quotes."
        return Finding("error", f"the path {path!r} has a character that Windows forbids", fix)
    if variable := re.search(_UNEXPANDED_VARIABLE, path):
        name = variable["cmd"] or variable["powershell"]
        fix = f"Write ${{env:{name}}} in a plan, $env:{name} in PowerShell, and %{name}% in cmd."
        return Finding("error", f"the path {path} has {variable[0]} in it, not that variable's value", fix)
    if after_drive.startswith("/") and not drive:
        fix = "Begin it with a drive or with ~/, or give it relative to the plan."
        return Finding("error", f"{path} is a Linux path, and this is Windows", fix)
    if drive.endswith(":") and not after_drive.startswith("/"):
        fix = f"Write {drive}/{after_drive}."
        return Finding("error", f"{path} has no slash after its drive letter", fix)

    # A user may write a short name such as PROGRA~1, so each ~ is hidden from the check.
    names = [name.replace("~", "-") for name in after_drive.split("/") if name not in (".", "..")]
    problem = find_name_problem("/".join(names))
    if not problem:
        return None
    fix = "Put no backslash before a closing quote." if '"' in path else "Choose another name."
    return Finding("error", f"the path {path!r} {problem}", fix)


def check_path_length(path: str, *, staged: bool) -> Finding | None:
    """Return an error if a path is too long. A `staged` path must also fit in a temporary work directory."""
    limit = _MAX_PATH_LENGTH - _STAGING_LENGTH if staged else _MAX_PATH_LENGTH
    if len(path) <= limit or registry.has_long_paths():
        return None
    message = f"{path} has {len(path)} characters, and the limit on Windows is {limit}"
    return Finding("error", message, "Choose a shorter `prefix` or `target`, or have long paths enabled.")


def adapt_link(path: str, to: str, type_at: Callable[[str], str]) -> tuple[str, str]:
    """Return the path and the destination that a plan's link has on Windows.

    For example, `nvcc: bin/nvcc` becomes a launcher nvcc.exe that runs bin/nvcc.exe.
    `type_at` returns the type of what is at a path, such as "directory", or "" if unknown.
    """
    if type_at(to) == "directory":
        return path, to
    existing_programs = [candidate for candidate in program_file_names(to) if type_at(candidate) == "file"]
    is_likely_a_program = not type_at(to) and re.search("/bin/[^/.]+$", to)
    if existing_programs:
        to = existing_programs[0]
    elif is_likely_a_program:
        to = f"{to}.exe"
    if not links.has_program_suffix(to):
        return path, to

    stem = path
    if links.has_program_suffix(path):
        stem, _ = os.path.splitext(path)
    # A launcher keeps the case of the shim that it replaces.
    shim_path = correct_name_case(stem + links.SHIM_SUFFIX)
    return correct_name_case(to_launcher_path(shim_path, to)), to


def to_launcher_path(path: str, to: str) -> str:
    """Return the path of the launcher that replaces a shim. Any other link keeps its path."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == links.SHIM_SUFFIX and links.has_program_suffix(to):
        return stem + links.LAUNCHER_SUFFIX
    return path


def to_shim_path(path: str, to: str) -> str:
    """Return the path of the shim that a launcher replaces. Any other link keeps its path."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == links.LAUNCHER_SUFFIX and links.has_program_suffix(to):
        return stem + links.SHIM_SUFFIX
    return path


def check_link(path: str, to: str, to_type: str) -> Finding | None:
    """Return an error if neither a launcher nor a junction at `path` can point to `to`.

    `to_type` is the type of the entry at `to`, or "" if that is unknown.
    """
    if links.has_program_suffix(to) and os.path.normcase(path) == os.path.normcase(to):
        message = f"the link {path} would take the place of the program that it points to"
        return Finding("error", message, "Give it another name, or take it out of `links`.")
    if to_type == "file" and not links.has_program_suffix(to):
        message = (
            f"the link {path} would point to a plain file, {to}, and that needs an administrator's rights"
        )
        return Finding("error", message, "Link its directory, or take it out of `links`.")
    is_on_network_share = to.startswith("//")
    if to_type == "directory" and (is_on_network_share or not api.has_junctions(root_of(path))):
        return Finding("error", f"{path} {links.NO_JUNCTION_MESSAGE}", links.NO_JUNCTION_HINT)
    return None
