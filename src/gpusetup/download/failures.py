"""Say why a download failed. The libraries' own messages quote addresses whole, so none is used."""

import re
import ssl
import time
from urllib.parse import unquote, urlsplit

import requests

from gpusetup.errors import DownloadError
from gpusetup.secrets import is_signed, without_secrets

_BY_HAND = "Download the file in a browser and name it in the plan: `downloads: [{path: FILE}]`."
_FRESH_LINK = "Copy a fresh link from the download page, or download the file and give its path instead."


class Passing(DownloadError):
    """A failure that another try may not meet."""

    wait = 0.0  # what the server asked for


def is_web_page(head: bytes) -> bool:
    return bool(
        re.match(rb"(?is)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype html|html|head|body)[\s>]", head[:2048])
    )


def web_page(url: str, final: str) -> DownloadError:
    if expired := _expiry(url):
        return DownloadError(f"the signed link {without_secrets(url)} {expired}", _FRESH_LINK)
    return DownloadError(
        f"{_route(url, final)} gave a web page, not the file: it looks like a login page", _BY_HAND
    )


def bad_status(url: str, response: requests.Response, ways_out: str) -> DownloadError:
    status = response.status_code
    answer = f"{_route(url, response.url)} answered HTTP {status}"
    if status in (408, 425, 429, 500, 502, 503, 504):
        error = Passing(answer, f"The server is busy or down; try again later. {ways_out}")
        asked = response.headers.get("Retry-After", "")
        error.wait = min(int(asked), 60) if re.fullmatch("[0-9]{1,9}", asked) else 0
        return error
    if status in (400, 401, 403, 410) and urlsplit(url).query and is_signed(url):
        return DownloadError(
            f"{answer}: the signed link {_expiry(url) or 'has expired or is incomplete'}", _FRESH_LINK
        )
    if status in (401, 403):
        return DownloadError(f"{answer}: it needs a login, or is blocked from here", _BY_HAND)
    return DownloadError(answer, f"Check the address. {ways_out}")


def no_answer(url: str, error: BaseException, ways_out: str) -> DownloadError:
    route = _route(url, getattr(getattr(error, "request", None), "url", None) or url)
    cause = error
    while deeper := cause.__cause__ or cause.__context__:
        cause = deeper
    if isinstance(cause, ssl.SSLCertVerificationError):
        fix = "If a proxy re-signs traffic here, set REQUESTS_CA_BUNDLE to its certificate."
        return DownloadError(f"the certificate of {route} is not trusted: {cause.verify_message}", fix)
    if isinstance(error, requests.TooManyRedirects):
        return DownloadError(f"{route} redirects in a circle, as a login can", _BY_HAND)
    if isinstance(error, ValueError):
        return DownloadError(f"{route} is not a usable address", "Check it, and the proxy variables.")
    reason = "it timed out" if isinstance(cause, TimeoutError) else getattr(cause, "strerror", None)
    reason = reason or "the connection broke"
    if isinstance(error, requests.exceptions.ProxyError):
        return Passing(
            f"the proxy gave no way to {route}: {reason}", f"Check https_proxy and no_proxy. {ways_out}"
        )
    return Passing(
        f"cannot download {route}: {reason}", f"Run this again to resume, or set https_proxy. {ways_out}"
    )


def _route(url: str, final: str) -> str:
    first, last = without_secrets(url), without_secrets(final)
    return first if unquote(first) == unquote(last) else f"{first} (redirected to {last})"


def _expiry(url: str) -> str:
    stamp = re.search(r"(?i)\bexp(?:ires)?=([0-9]{1,10})\b", unquote(urlsplit(url).query))
    if not stamp or int(stamp[1]) > time.time():
        return ""
    return time.strftime("expired on %Y-%m-%d at %H:%M UTC", time.gmtime(int(stamp[1])))
