"""Read pip's settings, from the variables and the files that pip's manual names."""

import configparser
import os
import sys

from gpusetup.archives.download.settings.base import NamedIndex, ToolSettings, is_true
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import RequestOptions
from gpusetup.system.files import expand_home
from gpusetup.system.identity import IS_WINDOWS

_Configs = list[tuple[str, configparser.RawConfigParser]]  # each with its path; an earlier one overrides


def read_settings() -> ToolSettings:
    """Return pip's settings.

    `extra-index-url` is ignored. pip gives its indexes no order, so any of them could serve its own wheels
    under NVIDIA's names.
    """
    configs = [(path, _read_config(path)) for path in reversed(_list_config_files())]

    def get(name: str) -> str:
        value, _set_in = _find_setting(name, configs)
        return value

    index_url, index_set_in = _find_setting("index-url", configs)
    no_index, no_index_set_in = _find_setting("no-index", configs)
    proxy = get("proxy")
    return ToolSettings(
        index=NamedIndex(index_url, index_set_in) if index_url else None,
        forbidden_by=f"pip's `no-index` in {no_index_set_in}" if is_true(no_index) else "",
        ca_path=expand_home(get("cert")),
        options=RequestOptions(
            proxies=(("http", proxy), ("https", proxy)) if proxy else (),
            trusted_hosts=tuple(get("trusted-host").split()),
            client_certificate=(expand_home(get("client-cert")), ""),
            uses_keyring=get("keyring-provider") in ("import", "subprocess"),
        ),
    )


def _find_setting(name: str, configs: _Configs) -> tuple[str, str]:
    """Return a setting's value, and the variable or the file that sets it. Both are empty if it is unset."""
    variable = f"PIP_{name.upper().replace('-', '_')}"
    if os.environ.get(variable):
        return os.environ[variable].strip(), variable
    for section in ("install", "global"):
        for path, config in configs:
            for key in (name, name.replace("-", "_")):
                value = config.get(section, key, fallback="")
                if value:
                    return value.strip(), path
    return "", ""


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
