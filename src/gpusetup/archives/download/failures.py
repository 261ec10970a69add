"""Make the error that explains a failed request.

The messages of requests and urllib3 are never passed on, because they quote URLs with their secrets.
Where a function takes `alternatives`, that is advice on other ways to get the file, and may be empty.
"""

import re
import ssl
import time
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from gpusetup.archives.download.certificates import CERTIFICATE_FIX
from gpusetup.common.errors import CertificateError, DownloadError
from gpusetup.common.urls import Url, is_signed, redact_url

_MANUAL_DOWNLOAD_FIX = "Download the file in a browser and name it in the plan: `downloads: [{path: FILE}]`."
_EXPIRED_URL_FIX = "Copy a fresh link from the download page, or download the file and give its path instead."
_PROXY_FIX = "Check https_proxy, no_proxy and the proxy in the settings of pip, uv or conda."
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_MAX_RETRY_AFTER = 60  # seconds
_UTF8_BOM = b"\xef\xbb\xbf"
_HTML_START = rb"(?is)(<\?xml.*?>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body|meta)[\s>]"


class TransientError(DownloadError):
    """A failure after which the request is worth retrying."""

    retry_after = 0.0  # the seconds to wait, from the server's Retry-After header


class LoginRequiredError(DownloadError):
    """The server refused the request with HTTP 401 or 403."""


class ForbiddenError(LoginRequiredError):
    """The status was 403, which some servers also give for a file that they do not have."""


def is_web_page(head: bytes, *, is_labelled_html: bool) -> bool:
    """Return whether a body that starts with `head` is HTML. If it is labelled so, any tag is enough."""
    start = head[:2048].removeprefix(_UTF8_BOM).lstrip()
    if is_labelled_html and start.startswith(b"<"):
        return True
    return bool(re.match(_HTML_START, start))


def make_web_page_error(url: Url, final_url: str) -> DownloadError:
    """Return the error for a server that sent a web page in place of the file."""
    if expiry := _describe_expiry(url):
        return DownloadError(f"the signed link {url} {expiry}", _EXPIRED_URL_FIX)
    message = f"{_describe_url(url, final_url)} gave a web page, not the file: it looks like a login page"
    return DownloadError(message, _MANUAL_DOWNLOAD_FIX)


def make_status_error(url: Url, response: requests.Response, alternatives: str = "") -> DownloadError:
    """Return the error for a response with an unexpected HTTP status."""
    status = response.status_code
    message = f"{_describe_url(url, response.url)} answered HTTP {status}"
    if status in _TRANSIENT_STATUSES:
        return make_busy_error(url, response, alternatives)
    if status in (400, 401, 403, 410) and is_signed(url.without_credentials()):
        expiry = _describe_expiry(url) or "has expired or is incomplete"
        return DownloadError(f"{message}: the signed link {expiry}", _EXPIRED_URL_FIX)
    if status in (401, 403):
        error_type = ForbiddenError if status == 403 else LoginRequiredError
        return error_type(f"{message}: it needs a login, or is blocked from here", _MANUAL_DOWNLOAD_FIX)
    return DownloadError(message, f"Check the URL. {alternatives}")


def make_busy_error(url: Url, response: requests.Response, alternatives: str) -> TransientError:
    """Return the error for a server that is overloaded or down."""
    message = f"{_describe_url(url, response.url)} answered HTTP {response.status_code}"
    error = TransientError(message, f"The server is busy or down; try again later. {alternatives}")
    retry_after = response.headers.get("Retry-After", "")
    if re.fullmatch("[0-9]{1,9}", retry_after):
        error.retry_after = min(int(retry_after), _MAX_RETRY_AFTER)
    return error


def make_request_error(url: Url, error: BaseException, alternatives: str = "") -> DownloadError:
    """Translate an exception that requests or urllib3 raised."""
    failed_request = getattr(error, "request", None)
    final_url = getattr(failed_request, "url", None) or url.unredacted
    shown_url = _describe_url(url, final_url)
    root_cause = error
    while cause := root_cause.__cause__ or root_cause.__context__:
        root_cause = cause

    if isinstance(root_cause, ssl.SSLCertVerificationError):
        message = f"the certificate of {shown_url} is not trusted: {root_cause.verify_message}"
        return CertificateError(message, CERTIFICATE_FIX)
    if isinstance(root_cause, ssl.SSLError) and "CERTIFICATE_REQUIRED" in str(root_cause):
        fix = "Name one in pip's `client-cert`, SSL_CLIENT_CERT or conda's `client_ssl_cert`."
        return CertificateError(f"{shown_url} needs a client certificate", fix)
    if isinstance(error, requests.TooManyRedirects):
        message = f"{shown_url} redirects too many times, which may mean that it needs a login"
        return DownloadError(message, _MANUAL_DOWNLOAD_FIX)
    if isinstance(error, requests.exceptions.InvalidProxyURL | urllib3.exceptions.ProxySchemeUnknown):
        return DownloadError(f"the proxy for {shown_url} is not a valid http or https URL", _PROXY_FIX)
    if isinstance(error, ValueError):
        message = f"{shown_url} is not a valid URL, or redirects to an invalid one"
        return DownloadError(message, f"Check the URL. {_PROXY_FIX} SOCKS is not supported.")

    if isinstance(root_cause, TimeoutError):
        reason = "it timed out"
    elif refusal := re.match("Tunnel connection failed: ([0-9]{3})", str(root_cause)):
        reason = f"the proxy answered HTTP {refusal[1]}"
    else:
        reason = getattr(root_cause, "strerror", None) or "the connection broke"
    if isinstance(error, requests.exceptions.ProxyError):
        message = f"cannot reach {shown_url} through the proxy: {reason}"
        return TransientError(message, f"{_PROXY_FIX} {alternatives}")
    message = f"cannot download {shown_url}: {reason}"
    return TransientError(message, f"Run this again to resume, or set https_proxy. {alternatives}")


def _describe_url(url: Url, final_url: str) -> str:
    """Return the URL without its secrets, and where it was redirected to, if anywhere."""
    requested = redact_url(url.unredacted)
    destination = redact_url(final_url)
    if unquote(requested).lower() == unquote(destination).lower():
        return url.redacted
    if url.redacted != requested:
        # A secret variable was expanded into the URL's path, and the redirect may repeat its value.
        return f"{url} (redirected to {urlsplit(destination).hostname})"
    return f"{url} (redirected to {destination})"


def _describe_expiry(url: Url) -> str:
    """Return "expired on DATE" if the URL's query has an expiry time in the past, or else an empty string."""
    _, _, query = url.unredacted.partition("?")
    match = re.search(r"(?i)\bexp(?:ires)?=([0-9]{1,10})\b", unquote(query))
    if not match:
        return ""
    expires_at = int(match[1])
    if expires_at > time.time():
        return ""
    return time.strftime("expired on %Y-%m-%d at %H:%M UTC", time.gmtime(expires_at))
