"""Read the settings of conda and mamba, from the variables and the files that their manuals name."""

import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from gpusetup.archives.download.settings.base import NamedIndex, ToolSettings, is_false, is_true
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import ANY_HOST, RequestOptions
from gpusetup.system.files import expand_home, glob_in, read_text_or_empty

_CHANNEL = "conda-forge"
# The variables that are read, without their CONDA_ or MAMBA_. The first is a list, separated by commas.
_VARIABLES = ("CHANNELS", "CHANNEL_ALIAS", "SSL_VERIFY", "CLIENT_SSL_CERT", "CLIENT_SSL_CERT_KEY")

_Configs = list[tuple[str, dict[str, Any]]]  # each with its file or variable; an earlier one overrides


def read_settings() -> ToolSettings:
    configs = _read_variables() + [(path, _read_config(path)) for path in reversed(_list_config_files())]
    ssl_verify = _find_text(configs, "ssl_verify")
    names_certificates = not is_true(ssl_verify) and not is_false(ssl_verify) and ssl_verify != "truststore"
    proxies: dict[str, Any] = {}
    for _, config in reversed(configs):
        proxies |= _get_mapping(config, "proxy_servers")
    certificate = _find_text(configs, "client_ssl_cert")
    key = _find_text(configs, "client_ssl_cert_key")
    return ToolSettings(
        indexes=tuple(_list_channels(configs)),
        forbidden_by=_find_forbidding_setting(configs),
        ca_path=expand_home(ssl_verify) if names_certificates else "",
        options=RequestOptions(
            proxies=tuple((str(scheme), _expand(proxy)) for scheme, proxy in proxies.items() if proxy),
            trusted_hosts=(ANY_HOST,) if is_false(ssl_verify) else (),
            client_certificate=(expand_home(certificate), expand_home(key)),
        ),
    )


def _list_channels(configs: _Configs) -> Iterator[NamedIndex]:
    """Yield the URLs that stand for conda-forge. A setting for that channel overrides one for them all."""
    for find_urls in (_list_urls_for_name, _list_channel_urls, _list_aliased_urls):
        for set_in, config in configs:
            if urls := find_urls(config):
                yield NamedIndex(urls[0].rstrip("/"), set_in)


def _list_urls_for_name(config: dict[str, Any]) -> list[str]:
    for key in ("mirrored_channels", "custom_multichannels"):
        if urls := [url for url in _get_list(_get_mapping(config, key), _CHANNEL) if "://" in url]:
            return urls
    base_urls = _get_list(_get_mapping(config, "custom_channels"), _CHANNEL)
    return [f"{url.rstrip('/')}/{_CHANNEL}" for url in base_urls]


def _list_channel_urls(config: dict[str, Any]) -> list[str]:
    """Return the channels that are given by a URL and named after conda-forge, as conda-forge-remote is."""
    channels = _get_list(config, "channels") + _get_list(config, "default_channels")
    return [url for url in channels if re.fullmatch(rf"\w+://.*/[^/]*{_CHANNEL}[^/]*/?", url)]


def _list_aliased_urls(config: dict[str, Any]) -> list[str]:
    return [f"{url.rstrip('/')}/{_CHANNEL}" for url in _get_list(config, "channel_alias")]


def _find_forbidding_setting(configs: _Configs) -> str:
    for set_in, config in configs:
        if _CHANNEL in _get_list(config, "denylist_channels"):
            return f"conda's `denylist_channels` in {set_in}"
    allowed_by_file = {set_in: _get_list(config, "allowlist_channels") for set_in, config in configs}
    limiting_files = [set_in for set_in, allowed in allowed_by_file.items() if allowed]
    is_allowed = any(_CHANNEL in channel for allowed in allowed_by_file.values() for channel in allowed)
    if limiting_files and not is_allowed:
        return f"conda's `allowlist_channels` in {limiting_files[0]}"
    return ""


def _find_text(configs: _Configs, key: str) -> str:
    for _, config in configs:
        if values := _get_list(config, key):
            return values[0]
    return ""


def _get_list(config: dict[str, Any], key: str) -> list[str]:
    """Return a setting as a list of texts, also if it is a single value."""
    value = config.get(key)
    values = value if isinstance(value, list) else [value]
    return [_expand(value) for value in values if value not in (None, "")]


def _get_mapping(config: dict[str, Any], key: str) -> dict[str, Any]:
    value = config.get(key)
    return value if isinstance(value, dict) else {}


def _expand(value: object) -> str:
    """Return a value as text, with its environment variables expanded. Passwords are often given so."""
    return os.path.expandvars(str(value)).strip()


def _read_variables() -> _Configs:
    configs: _Configs = []
    for name in _VARIABLES:
        for variable in (f"CONDA_{name}", f"MAMBA_{name}"):
            if value := os.environ.get(variable):
                configs.append((variable, {name.lower(): value.split(",") if name == "CHANNELS" else value}))
    return configs


def _list_config_files() -> list[str]:
    """Return the paths of the configuration files. A later file overrides an earlier one."""
    conda_program = os.environ.get("CONDA_EXE", "")
    config_home = os.environ.get("XDG_CONFIG_HOME") or expand_home("~/.config")

    def list_files_in(*directories: str) -> list[str]:
        patterns = (".condarc", "condarc", "condarc.d/*.yml", "condarc.d/*.yaml", ".mambarc")
        return [path for directory in directories if directory for path in glob_in(directory, *patterns)]

    return [
        *list_files_in("/etc/conda", "/var/lib/conda", os.environ.get("MAMBA_ROOT_PREFIX", "")),
        *list_files_in(os.environ.get("CONDA_ROOT") or os.path.dirname(os.path.dirname(conda_program))),
        *list_files_in(f"{config_home}/conda", expand_home("~/.conda")),
        expand_home("~/.condarc"),
        expand_home("~/.mambarc"),
        *list_files_in(os.environ.get("CONDA_PREFIX", "")),
        os.environ.get("CONDARC", ""),
        os.environ.get("MAMBARC", ""),
    ]


def _read_config(path: str) -> dict[str, Any]:
    """Parse a configuration file. A missing file counts as empty."""
    try:
        config = yaml.safe_load(read_text_or_empty(path)) or {}
    except (yaml.YAMLError, ValueError):
        config = None  # The parser's own message is left out, since it may quote a password.
    if not isinstance(config, dict):
        raise UsageError(f"{path} cannot be read as conda's settings", "`conda config --validate` shows why.")
    return config
