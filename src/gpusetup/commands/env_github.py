"""`gpusetup env --shell github`: hand an environment to the later steps of a job of GitHub Actions."""

import os
import re
from itertools import count

from gpusetup.common.errors import RefusedError, UsageError, convert_os_errors
from gpusetup.installation.environment.variables import to_process_env
from gpusetup.products.kinds.kind import Environment
from gpusetup.system import workfiles


def export_to_github(environment: Environment) -> list[str]:
    """Append the environment to the files that GITHUB_ENV and GITHUB_PATH name, and return its names."""
    env_file, path_file = _find_file("GITHUB_ENV"), _find_file("GITHUB_PATH")
    program_dirs = environment.paths.get("PATH", [])
    if any(re.search("[\r\n]", directory) for directory in program_dirs):
        raise RefusedError("GITHUB_PATH cannot hold a directory with a line break", "Use `gpusetup exec`.")
    values = to_process_env(environment, os.environ)
    names = [name for name in (*environment.values, *environment.paths) if name != "PATH"]
    _append(env_file, "".join(_format_variable(name, values[name]) for name in names))
    # The runner puts each line in front of the lines before it.
    _append(path_file, "".join(f"{directory}\n" for directory in reversed(program_dirs)))
    return [*names, "PATH"] if program_dirs else names


def _find_file(variable: str) -> str:
    if not os.environ.get(variable):
        fix = "--shell github is for a step of GitHub Actions. Elsewhere, use --shell sh."
        raise UsageError(f"{variable} is not set", fix)
    return os.environ[variable]


def _format_variable(name: str, value: str) -> str:
    if not re.search("[\r\n]", value):
        return f"{name}={value}\n"
    # No line of the value may end it early, and so set another variable.
    delimiters = (f"END{number}" for number in count())
    delimiter = next(delimiter for delimiter in delimiters if delimiter not in value)
    return f"{name}<<{delimiter}\n{value}\n{delimiter}\n"


def _append(path: str, text: str) -> None:
    with convert_os_errors(path):
        workfiles.append_text(path, text)
