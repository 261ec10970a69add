"""Keep a URL as it is requested apart from the form of it that may be printed or stored."""

import re
from typing import NamedTuple, NewType
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from gpusetup.common.urls.signatures import is_conda_token, unsigned_fields

RedactedUrl = NewType("RedactedUrl", str)  # a URL without its user, password, query, fragment or token

_PARTS = re.compile(r"(?s)(\w+://)([^/?#]*@|)([^?#]*)(.*)")
# A password with an unquoted /, ? or # makes the user's name look like a hostname with a port.
_UNQUOTED_PASSWORD = r"(?s)^(\w+://)(?!localhost:|\[)(?:[^/.:@]*:|[^/:@]*:(?![0-9]*[/?#]))([^@/?#]*[/?#].*)@"
# Such a password may instead leave an @ in what looks like the path, with the real hostname after it.
_HOSTNAME_IN_PATH = (
    r"(?s)^(\w+://)([^/]*/[^?]*)@(?=[\w.-]{1,253}\.[a-zA-Z]{2,9}[:/]|(?:[0-9]{1,3}\.){3}[0-9]{1,3}[:/])"
)
_SESSION_ID = r";(?i:jsessionid)=[^/]*"
# A conda channel has its token in /t/TOKEN/. At the end of a path, the name must also look like a token.
_CHANNEL_TOKEN = r"(?<=/)[tT]/(?:[\w-]+/|[a-z]{2}-(?=[\w-]*[0-9])[\w-]+$)"
_TOKEN_IN_PATH = f"{_SESSION_ID}|{_CHANNEL_TOKEN}"
_SHORTEST_TOKEN = len("t/12345678/")
_SECRET_FIELD = (
    r"(?i)token|hmac|(?<!de)(?<!as)sig|key(?!word)|auth(?!or(?!i[sz]))|secret|password|credential|expires"
)


ANY_HOST = "*"


class RequestOptions(Struct, frozen=True, kw_only=True):
    """How to reach a URL's server. The settings of pip, uv or conda give these for their indexes."""

    # The proxy for each scheme, or for a scheme and a host. These override variables such as https_proxy.
    proxies: tuple[tuple[str, str], ...] = ()
    no_proxy: tuple[str, ...] = ()  # the hosts and domains that those are not for
    trusted_hosts: tuple[str, ...] = ()  # Their certificates are not checked. Each may have a port.
    client_certificate: tuple[str, str] = ("", "")  # the paths of a certificate and, if it is apart, its key
    uses_keyring: bool = False
    user_agent: str = "gpusetup"
    # Whether the user named the server. No other gets the `default` password of ~/.netrc.
    is_users_server: bool = True

    def __repr__(self) -> str:
        """Leave out the content, since a proxy's URL may have a password."""
        return "RequestOptions()"

    def trusts(self, url: str) -> bool:
        """Return whether a URL's host is one of `trusted_hosts`."""
        parts = urlsplit(url)
        _credentials, _, hostname_and_port = parts.netloc.lower().rpartition("@")
        names = [ANY_HOST, parts.hostname, hostname_and_port]
        if hostname_and_port == parts.hostname:
            names.append(f"{parts.hostname}:{443 if parts.scheme == 'https' else 80}")
        return any(host.lower() in names for host in self.trusted_hosts)


class Url(Struct, frozen=True):
    """A URL that prints without its credentials, so that a message cannot leak them by mistake."""

    unredacted: str  # for requests only
    redacted: RedactedUrl
    options: RequestOptions = RequestOptions()

    def __repr__(self) -> str:
        return self.redacted

    @property
    def cache_key(self) -> str:
        """A text that distinguishes URLs that print alike. It may be private, so store only its digest."""
        return " ".join([self.redacted, *file_selecting_parts(self.unredacted)])

    @property
    def credentials(self) -> str:
        """Return the URL's USER or USER:PASSWORD, still quoted, or an empty string."""
        return _split(self.unredacted).credentials.removesuffix("@")

    def share_credentials_with(self, other: str) -> "Url":
        """Return another URL on the same server, with this one's credentials unless it has its own."""
        parts = _split(other)
        credentials = parts.credentials or _split(self.unredacted).credentials
        return parse_url(parts.scheme + credentials + parts.location + parts.query, self.options)

    def without_credentials(self) -> str:
        """Return the URL to request: without its user and password, but with its query."""
        parts = _split(self.unredacted)
        return parts.scheme + parts.location + parts.query


def parse_url(text: str, options: RequestOptions | None = None) -> Url:
    return Url(text, redact_url(text), options or RequestOptions())


def redact_url(url: str) -> RedactedUrl:
    """Return a URL without its user, password, query, fragment or token."""
    url = re.sub(_UNQUOTED_PASSWORD, r"\1", url)
    url = re.sub(_HOSTNAME_IN_PATH, r"\1", url)
    parts = _split(url)
    return RedactedUrl(parts.scheme + re.sub(_TOKEN_IN_PATH, "", parts.location))


def is_signed(url: str) -> bool:
    """Return whether a URL has a password, or what looks like a token or a signature."""
    return bool(secrets_in_url(url))


def secrets_in_url(text: str) -> list[str]:
    """Return the password and tokens of the first URL in a text, both as written and unquoted."""
    start = re.search(r"(?<!\w)\w+://", text)
    if not start:
        return []
    url = text[start.start() :]
    parts = _split(url)
    secrets = []
    for field in re.split("[?&#]", parts.query):
        name, equals, value = field.partition("=")
        if equals and re.search(_SECRET_FIELD, name):
            secrets.append(value or name)
    for token in re.findall(_TOKEN_IN_PATH, parts.location):
        # A shorter token is never printed either, but is too weak a sign that the whole value is a secret.
        if len(token) >= _SHORTEST_TOKEN:
            secrets.append(token.strip("/"))
    for pattern in (_UNQUOTED_PASSWORD, _HOSTNAME_IN_PATH):
        secrets += [password for _, password in re.findall(pattern, url)]
    if parts.credentials:
        credentials = parts.credentials.removesuffix("@")
        password = credentials.partition(":")[2]
        # A user's name without a password is often a token.
        secrets.append(password or credentials or parts.credentials)
    return list(dict.fromkeys((*secrets, *map(unquote, secrets))))


def file_selecting_parts(url: str) -> list[str]:
    """Return the parts that a redacted URL leaves out, but that may select the file, such as `?id=7`.

    These may be private too, so only a digest of them may be stored or shown.
    """
    parts = _split(url)
    candidates = re.findall(_CHANNEL_TOKEN, parts.location)
    # A directory such as t/v1/ is redacted as if it were a token, but it is a real part of the path.
    directories = [directory for directory in candidates if not is_conda_token(directory, parts.location)]
    query = parts.query.partition("#")[0].removeprefix("?")
    return directories + unsigned_fields(query)


class _Parts(NamedTuple):
    scheme: str  # with its ://
    credentials: str  # with their @
    location: str  # the hostname and the path
    query: str  # with its ?, and any fragment


def _split(url: str) -> _Parts:
    match = _PARTS.fullmatch(url)
    return _Parts(*match.groups()) if match else _Parts("", "", url, "")
