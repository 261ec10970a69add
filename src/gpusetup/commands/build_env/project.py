"""Find the environment and the lock file of a Python project that --for names."""

import os

from msgspec import Struct

from gpusetup.common.paths import is_absolute, parents, with_slashes
from gpusetup.host.python_lock import LOCK_NAMES, is_lock_file
from gpusetup.system.files import expand_home, full_path, read_text_or_empty

_DEFAULT_VENV = ".venv"


class Project(Struct, frozen=True):
    """A directory with a .venv, a lock file, or both."""

    directory: str
    venv: str  # It may not exist yet.
    lock_file: str  # empty if it has none


def find_project(for_env: str) -> Project | None:
    """Return the project of a directory, of a lock file, or of a .venv that is yet to be made."""
    path = full_path(expand_home(for_env))
    if is_lock_file(path) and os.path.isfile(path):
        return Project(os.path.dirname(path), _locate_venv(os.path.dirname(path)), path)
    if any(os.path.exists(f"{path}/{name}") for name in ("pyvenv.cfg", "conda-meta")):
        return None  # It is an environment itself.
    if os.path.basename(path) == _DEFAULT_VENV and not os.path.exists(path):
        path = os.path.dirname(path)
    path = _find_workspace_root(path)
    lock_files = [f"{path}/{name}" for name in LOCK_NAMES if os.path.isfile(f"{path}/{name}")]
    venv = _locate_venv(path)
    is_project = lock_files or os.path.isdir(f"{path}/{_DEFAULT_VENV}")
    return Project(path, venv, lock_files[0] if lock_files else "") if is_project else None


def _find_workspace_root(directory: str) -> str:
    """Return the root of the uv workspace that a directory is a member of, or else the directory itself."""
    has_own = any(os.path.exists(f"{directory}/{name}") for name in (*LOCK_NAMES, _DEFAULT_VENV))
    if has_own or not os.path.isfile(f"{directory}/pyproject.toml"):
        return directory
    for parent in parents(directory):
        if "[tool.uv.workspace]" in read_text_or_empty(f"{parent}/pyproject.toml"):
            return parent
    return directory


def _locate_venv(project_dir: str) -> str:
    """Return the path at which uv keeps a project's environment."""
    venv = with_slashes(os.environ.get("UV_PROJECT_ENVIRONMENT") or _DEFAULT_VENV)
    return venv if is_absolute(venv) else f"{project_dir}/{venv}"
