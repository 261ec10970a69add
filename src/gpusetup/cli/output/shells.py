"""Format an environment as commands for a shell, a Dockerfile or a module system, for `gpusetup env`.

An environment has `values`, which are variables to set, and `paths`, which are directories to put at the
front of a variable such as PATH. The commands are quoted, and running them twice adds no directory twice.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator

from gpusetup.common.errors import RefusedError
from gpusetup.installation.environment import modulefile
from gpusetup.products.kinds.kind import Environment
from gpusetup.system import batch, powershell
from gpusetup.system.identity import IS_WINDOWS

_USE_POWERSHELL = "Use --shell powershell, or `gpusetup exec`."
_GPU_HOOK_VARIABLES = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}


def _refuse_on_windows() -> None:
    """Refuse a Unix shell on Windows, because Git Bash, Cygwin and WSL each write drives differently."""
    if IS_WINDOWS:
        fix = "Use `gpusetup exec WHAT -- bash` for a shell with these variables."
        raise RefusedError("on Windows, the environment is printed only for powershell and cmd", fix)


def _format_sh(environment: Environment) -> Iterator[str]:
    _refuse_on_windows()
    for name, value in environment.values.items():
        yield f"export {name}={shlex.quote(value)}"
    for name, directories in environment.paths.items():
        new_dirs = shlex.quote(":".join(directories))
        prepend = f'{name}={new_dirs}"${{{name}:+:${name}}}"'
        # Prepend the directories, unless the variable already starts with them.
        yield f'case "${{{name}-}}:" in {new_dirs}:*) ;; *) {prepend} ;; esac; export {name}'


def _format_fish(environment: Environment) -> Iterator[str]:
    _refuse_on_windows()
    for name, value in environment.values.items():
        yield f"set -gx {name} {_quote_for_fish(value)};"
    for name, directories in environment.paths.items():
        new_dirs = " ".join(map(_quote_for_fish, directories))
        other_entries = (
            f"for entry in ${name}; contains -- $entry '' {new_dirs}; or printf '%s\\n' $entry; end"
        )
        yield f"set -gx --path {name} {new_dirs} ({other_entries});"


def _quote_for_fish(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"


def _format_powershell(environment: Environment) -> Iterator[str]:
    """Yield one whole statement on each line, because Invoke-Expression runs piped lines one by one."""
    for name, value in environment.values.items():
        yield f"$env:{name} = {powershell.quote_as_ascii(value)}"
    for name, directories in environment.paths.items():
        new_dirs = ", ".join(map(powershell.quote_as_ascii, directories))
        all_entries = f"@({new_dirs}) + ([string]$env:{name}).Split('{os.pathsep}')"
        yield f"$env:{name} = (({all_entries}) -ne '' | Select-Object -Unique) -join '{os.pathsep}'"


def _format_cmd(environment: Environment) -> Iterator[str]:
    """Return the lines of a batch file. Each ends in a carriage return, because cmd expects CRLF."""
    lines = [_format_cmd_assignment(name, value) for name, value in environment.values.items()]
    for name, directories in environment.paths.items():
        new_dirs = ";".join(directories)
        if re.search('["\r\n]', new_dirs):
            raise RefusedError(
                f"cmd cannot set {name}, because its value has a quote or a line break", _USE_POWERSHELL
            )
        escaped = batch.escape(new_dirs)
        # cmd cannot test for a prefix, so the start of the variable is copied to a temporary one.
        start = '"%_GPUSETUP_FRONT%"'
        lines += [
            f'@if not defined {name} set "{name}={escaped}"',
            # Remove the quotes around entries. They would end our quoting, and an & would run a command.
            f'@set "{name}=%{name}:"=%"',
            f'@set "_GPUSETUP_FRONT=%{name}:~0,{len(new_dirs) + 1}%;"',
            # The second comparison covers a variable that has further entries after ours.
            f'@if not {start}=="{escaped};" if not {start}=="{escaped};;" set "{name}={escaped};%{name}%"',
            '@set "_GPUSETUP_FRONT="',
        ]
    return (f"{line}\r" for line in batch.wrap_in_utf8(lines))


def _format_cmd_assignment(name: str, value: str) -> str:
    if re.search("[\r\n]", value):
        raise RefusedError(f"cmd cannot set {name}, because its value has a line break", _USE_POWERSHELL)
    if '"' not in value:
        return f'@set "{name}={batch.escape(value)}"'
    # A value with a quote cannot be put in quotes, so each special character is escaped with ^ instead.
    return f"@set {name}=" + re.sub(r'["^&|<>()]', r"^\g<0>", batch.escape(value))


def _format_dockerfile(environment: Environment) -> Iterator[str]:
    """Yield ENV lines, with the two variables without which the container runtime gives an image no GPU."""
    for name, value in (_GPU_HOOK_VARIABLES | environment.values).items():
        yield f'ENV {name}="{_escape_for_dockerfile(name, value)}"'
    for name, directories in environment.paths.items():
        new_dirs = _escape_for_dockerfile(name, ":".join(directories))
        yield f'ENV {name}="{new_dirs}${{{name}:+:${name}}}"'


def _escape_for_dockerfile(name: str, value: str) -> str:
    if re.search("[\r\n]", value):
        message = f"a Dockerfile cannot set {name}, because its value has a line break"
        raise RefusedError(message, "Use `gpusetup exec`.")
    return re.sub(r'["$\\]', r"\\\g<0>", value)


FORMATTERS: dict[str, Callable[[Environment], Iterator[str]]] = {
    "sh": _format_sh,
    "bash": _format_sh,
    "zsh": _format_sh,
    "fish": _format_fish,
    "powershell": _format_powershell,
    "pwsh": _format_powershell,
    "cmd": _format_cmd,
    "dockerfile": _format_dockerfile,
    "modulefile": modulefile.format_lines,
}
