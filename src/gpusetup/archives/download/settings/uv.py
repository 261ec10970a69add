"""Read uv's settings, from the variables and the files that uv's manual names."""

import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import Struct

from gpusetup.archives.download.settings.base import NamedIndex, ToolSettings, is_true
from gpusetup.common.errors import UsageError
from gpusetup.common.urls import RequestOptions
from gpusetup.system.files import expand_home, is_owned_by_current_user, read_text_or_empty
from gpusetup.system.identity import IS_WINDOWS


class _Index(Struct, frozen=True):
    """An entry of `index`."""

    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False  # Only the packages that a project assigns to it come from it.
    format: str = "simple"


class _Table(Struct, frozen=True, rename="kebab"):
    """The keys that gpusetup reads of a uv.toml, of its [pip], or of a pyproject.toml's [tool.uv]."""

    index: tuple[_Index, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    no_index: bool = False
    allow_insecure_host: tuple[str, ...] = ()
    keyring_provider: str = ""
    http_proxy: str = ""
    https_proxy: str = ""
    pip: "_Table | None" = None


_Tables = list[tuple[str, _Table]]  # each table with its file's path; an earlier one overrides a later one


def read_settings() -> ToolSettings:
    project_tables, own_tables = _read_tables()
    all_tables = project_tables + own_tables
    forbidding_paths = [path for path, table in all_tables if table.no_index]
    return ToolSettings(
        index=_find_default_index(all_tables),
        # A project's other indexes are for its own dependencies, such as PyTorch.
        earlier_indexes=_list_earlier_indexes(own_tables),
        forbidden_by=f"uv's `no-index` in {forbidding_paths[0]}" if forbidding_paths else "",
        options=_make_options([table for _, table in all_tables]),
    )


def _find_default_index(tables: _Tables) -> NamedIndex | None:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if value := os.environ.get(variable, "").strip():
            return _parse_index(value, variable)
    for path, table in tables:
        for index in table.index:
            if index.default:
                return NamedIndex(_add_login(index.url, index.name), path)
        if table.index_url:
            return NamedIndex(table.index_url, path)
    return None


def _list_earlier_indexes(tables: _Tables) -> tuple[NamedIndex, ...]:
    indexes = []
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        indexes += [_parse_index(value, variable) for value in os.environ.get(variable, "").split()]
    for path, table in tables:
        for index in table.index:
            if not index.default and not index.explicit and index.format == "simple":
                indexes.append(NamedIndex(_add_login(index.url, index.name), path))
        indexes += [NamedIndex(url, path) for url in table.extra_index_url]
    return tuple(index for index in indexes if index.is_http)


def _parse_index(value: str, variable: str) -> NamedIndex:
    """Parse a variable's URL or NAME=URL."""
    match = re.fullmatch(r"(?P<name>[\w.-]+)=(?P<url>.*)", value)
    return NamedIndex(_add_login(match["url"], match["name"]) if match else value, variable)


def _add_login(url: str, name: str) -> str:
    """Return the URL with the user and the password that uv's variables give for the index of this name."""
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', name.upper())}"
    user = os.environ.get(f"{prefix}_USERNAME", "")
    password = os.environ.get(f"{prefix}_PASSWORD", "")
    if not name or not (user or password):
        return url
    login = quote(user, safe="")
    if password:
        login += f":{quote(password, safe='')}"
    return re.sub("//([^/]*@)?", f"//{login}@", url, count=1)


def _make_options(tables: list[_Table]) -> RequestOptions:
    hosts = os.environ.get("UV_INSECURE_HOST", "").split()
    providers = [os.environ.get("UV_KEYRING_PROVIDER", "")]
    proxies: dict[str, str] = {}
    for table in tables:
        hosts += table.allow_insecure_host
        providers.append(table.keyring_provider)
        for scheme, proxy in (("http", table.http_proxy), ("https", table.https_proxy)):
            if proxy:
                proxies.setdefault(scheme, proxy)
    return RequestOptions(
        proxies=tuple(proxies.items()),
        trusted_hosts=tuple(urlsplit(host).netloc if "://" in host else host for host in hosts),
        client_certificate=(os.environ.get("SSL_CLIENT_CERT", ""), ""),
        uses_keyring=next(filter(None, providers), "") == "subprocess",
    )


def _read_tables() -> tuple[_Tables, _Tables]:
    """Return the tables of the working directory's project, and those of the user and the system."""
    if explicit_file := os.environ.get("UV_CONFIG_FILE"):
        return [], _read_file(explicit_file)
    if is_true(os.environ.get("UV_NO_CONFIG")):
        return [], []
    if IS_WINDOWS:
        user_dir = os.environ.get("APPDATA") or expand_home("~")
        system_dirs = [f"{os.environ.get('SYSTEMDRIVE', 'C:')}/ProgramData"]
    else:
        user_dir = os.environ.get("XDG_CONFIG_HOME") or expand_home("~/.config")
        system_dirs = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    system_files = [f"{directory}/uv/uv.toml" for directory in system_dirs]
    system_file = next(filter(os.path.isfile, system_files), "")
    return _read_project_tables(), _read_file(f"{user_dir}/uv/uv.toml") + _read_file(system_file)


def _read_project_tables() -> _Tables:
    """Return the tables of the nearest project. Another user's file must not choose what this one runs."""
    try:
        working_dir = Path.cwd()
    except FileNotFoundError:
        return []
    for directory in (working_dir, *working_dir.parents):
        for name in ("uv.toml", "pyproject.toml"):
            path = (directory / name).as_posix()
            is_own = os.path.isfile(path) and (IS_WINDOWS or is_owned_by_current_user(path))
            if is_own and (tables := _read_file(path)):
                return tables
    return []


def _read_file(path: str) -> _Tables:
    """Return a file's tables. A missing file has none."""
    text = read_text_or_empty(path)
    is_pyproject = path.endswith("pyproject.toml")
    if not text or (is_pyproject and "tool.uv" not in text):
        return []
    try:
        document = msgspec.toml.decode(text.removeprefix("\ufeff"))
        table = msgspec.convert(document.get("tool", {}).get("uv", {}) if is_pyproject else document, _Table)
    except msgspec.DecodeError:
        # The parser's own message is left out, since it may quote a password.
        raise UsageError(f"{path} cannot be read as uv's settings", "`uv pip list` shows why.") from None
    return [(path, table.pip), (path, table)] if table.pip else [(path, table)]
