"""Read uv's settings, from the variables and the files that uv's manual names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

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
    no_proxy: tuple[str, ...] = ()
    index_strategy: str = ""
    pip: "_Table | None" = None


_Tables = list[tuple[str, _Table]]  # each table with its file's path; an earlier one overrides a later one


def read_settings() -> ToolSettings:
    """Return uv's settings. A project's file may name the default index, and changes nothing else."""
    project_tables, tables = _read_tables()
    forbidding_paths = [path for path, table in tables if table.no_index]
    strategies = [os.environ.get("UV_INDEX_STRATEGY", ""), *(table.index_strategy for _, table in tables)]
    return ToolSettings(
        indexes=(
            *_list_variables_indexes(),
            *_list_projects_indexes(project_tables),
            *_list_default_indexes(tables),
        ),
        earlier_indexes=_list_earlier_indexes(tables),
        merges_indexes=next(filter(None, strategies), "").startswith("unsafe-"),
        forbidden_by=f"uv's `no-index` in {forbidding_paths[0]}" if forbidding_paths else "",
        options=_make_options([table for _, table in tables]),
    )


def _list_variables_indexes() -> Iterator[NamedIndex]:
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if value := os.environ.get(variable, "").strip():
            yield _parse_index(value, variable)


def _list_projects_indexes(tables: _Tables) -> Iterator[NamedIndex]:
    hosts = [_strip_scheme(host) for _, table in tables for host in table.allow_insecure_host]
    for index in _list_default_indexes(tables):
        yield replace(index, is_projects=True, trusted_hosts=tuple(hosts))


def _list_default_indexes(tables: _Tables) -> Iterator[NamedIndex]:
    for path, table in tables:
        for index in table.index:
            if index.default:
                yield NamedIndex(_add_login(index.url, index.name), path)
        if table.index_url:
            yield NamedIndex(table.index_url, path)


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
        no_proxy=tuple(host for table in tables for host in table.no_proxy),
        trusted_hosts=tuple(map(_strip_scheme, hosts)),
        client_certificate=(os.environ.get("SSL_CLIENT_CERT", ""), ""),
        uses_keyring=next(filter(None, providers), "") == "subprocess",
    )


def _strip_scheme(host: str) -> str:
    """Return the host and the port of a value that may be a whole URL."""
    return re.sub(r"^\w+://|/.*", "", host)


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
    """Return the tables of the project around the working directory, and of its workspace.

    Another user's file must not choose what this one runs.
    """
    try:
        working_dir = Path(os.environ.get("UV_PROJECT", "")).absolute()
    except FileNotFoundError:
        return []
    tables = []
    for directory in (working_dir, *working_dir.parents):
        for name in ("uv.toml", "pyproject.toml"):
            path = (directory / name).as_posix()
            is_own = os.path.isfile(path) and (IS_WINDOWS or is_owned_by_current_user(path))
            # A file that can name no index is not parsed, so a mistake in it stops nothing.
            if is_own and re.search(r"\bindex(-url)?\b *[]=]", read_text_or_empty(path)):
                tables += _read_file(path)
    return tables


def _read_file(path: str) -> _Tables:
    """Return a file's tables. A missing file has none."""
    text = read_text_or_empty(path)
    is_pyproject = path.endswith("pyproject.toml")
    if not text:
        return []
    try:
        document = msgspec.toml.decode(text.removeprefix("\ufeff"))
        if is_pyproject:
            document = msgspec.convert(document.get("tool", {}), dict).get("uv", {})
        table = msgspec.convert(document, _Table)
    except msgspec.DecodeError:
        # The parser's own message is left out, since it may quote a password.
        raise UsageError(f"{path} cannot be read as uv's settings", "`uv pip list` shows why.") from None
    return [(path, table.pip), (path, table)] if table.pip else [(path, table)]
