"""Read pip's settings, from the variables and the files that pip's manual names."""

import configparser
import os
import sys
from collections.abc import Iterator

from gpusetup.archives.download.settings.base import NamedIndex, ToolSettings, is_true
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import RequestOptions
from gpusetup.system.files import expand_home
from gpusetup.system.identity import IS_WINDOWS
from gpusetup.system.owners import find_non_root_owner

_Configs = list[tuple[str, configparser.RawConfigParser]]  # each with its path; an earlier one overrides


def read_settings() -> ToolSettings:
    """Return pip's settings.

    `extra-index-url` is ignored. pip gives its indexes no order, so any of them could serve its own wheels
    under NVIDIA's names.
    """
    configs = [(path, _read_config(path)) for path in reversed(_list_config_files())]

    def get(name: str) -> str:
        value, _set_in = next(_find_values(name, configs), ("", ""))
        return value

    no_index, no_index_set_in = next(_find_values("no-index", configs), ("", ""))
    proxy = get("proxy")
    return ToolSettings(
        indexes=tuple(NamedIndex(url, set_in) for url, set_in in _find_values("index-url", configs)),
        forbidden_by=f"pip's `no-index` in {no_index_set_in}" if is_true(no_index) else "",
        ca_path=expand_home(get("cert")),
        options=RequestOptions(
            proxies=(("http", proxy), ("https", proxy)) if proxy else (),
            trusted_hosts=tuple(get("trusted-host").split()),
            client_certificate=(expand_home(get("client-cert")), ""),
            uses_keyring=get("keyring-provider") in ("import", "subprocess"),
        ),
    )


def _find_values(name: str, configs: _Configs) -> Iterator[tuple[str, str]]:
    """Yield each value of a setting, with the variable or the file that sets it. The first one counts."""
    variable = f"PIP_{name.upper().replace('-', '_')}"
    if os.environ.get(variable):
        yield os.environ[variable].strip(), variable
    for section in ("install", "global"):
        for path, config in configs:
            for key in (name, name.replace("-", "_")):
                value = config.get(section, key, fallback="")
                if value:
                    yield value.strip(), path


def _list_config_files() -> list[str]:
    """Return the paths of pip's configuration files. A later file overrides an earlier one."""
    explicit_file = os.environ.get("PIP_CONFIG_FILE", "")
    if explicit_file == os.devnull:
        return []
    venv = os.environ.get("VIRTUAL_ENV") or sys.prefix
    if IS_WINDOWS:
        program_data = os.environ.get("PROGRAMDATA") or venv
        app_data = os.environ.get("APPDATA") or venv
        global_files = [f"{program_data}/pip/pip.ini"]
        user_files = [expand_home("~/pip/pip.ini"), f"{app_data}/pip/pip.ini"]
        venv_file = f"{venv}/pip.ini"
    else:
        config_dirs = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
        config_home = os.environ.get("XDG_CONFIG_HOME") or expand_home("~/.config")
        global_files = [f"{directory}/pip/pip.conf" for directory in config_dirs.split(":")]
        global_files.append("/etc/pip.conf")
        user_files = [expand_home("~/.pip/pip.conf"), f"{config_home}/pip/pip.conf"]
        venv_file = f"{venv}/pip.conf"
    if os.path.exists(explicit_file):
        # pip reads that file in place of the user's files.
        user_files = []
    if find_non_root_owner([venv, venv_file]) is not None:
        venv_file = ""  # Another user's venv must not choose what root installs.
    return [*global_files, *user_files, venv_file, explicit_file]


def _read_config(path: str) -> configparser.RawConfigParser:
    """Parse a configuration file. A missing file counts as empty."""
    config = configparser.RawConfigParser()
    try:
        config.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        # The parser's own message is left out, since it quotes lines that may contain a password.
        raise UsageError(f"{path} cannot be read as pip's settings", "`pip config list` shows why.") from None
    return config
