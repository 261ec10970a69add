"""Make and compare the origins of the files that a plan lists under `downloads`.

An origin is the text by which a lock file or a receipt identifies a file, and it contains no secret. For a
URL, it is the redacted URL. If a part that was left out selects the file, `#` and a digest of all such parts
follow. For a local file in a lock file, it is the end of the path.

A pin is the `Artifact` that was recorded for a file. A secret is "renewable" if the URL means the same file
with another value, as with a token, and "identifying" otherwise. A reference is the `${secret:NAME}` that
stands for a secret's value. Inexact pins are explained above `is_inexact_pin`.
"""

import re

from msgspec.structs import replace

from gpusetup.archives.download.remote import parse_file_name
from gpusetup.common.digests import hash_text
from gpusetup.common.paths import is_inside, key_of_path, relative_path
from gpusetup.common.secrets.guesses import looks_generated
from gpusetup.common.secrets.references import replace_with_references
from gpusetup.common.urls import RedactedUrl, file_selecting_parts, redact_url
from gpusetup.model.package import Artifact, redacted_origin
from gpusetup.model.plan import Download, UrlSecrets
from gpusetup.system.files import expand_home

# A portable path begins with one of these.
_INSIDE_PLAN_DIR = "./"
_OUTSIDE_PLAN_DIR = ".../"


def redact_plan_url(url: str, secrets: UrlSecrets) -> RedactedUrl:
    """Return a URL that is safe to show: it has no password or query, and references replace its secrets.

    The downloaded file is named after the last segment. So only renewable secrets are replaced in that
    segment, unless the segment looks like an access key.
    """
    plain_url = redact_url(url)
    all_secrets = secrets.identifying | secrets.renewable
    directory, slash, name = plain_url.rpartition("/")
    if "." not in name and looks_generated(name):
        return RedactedUrl(replace_with_references(plain_url, all_secrets))
    return RedactedUrl(
        replace_with_references(directory, all_secrets)
        + slash
        + replace_with_references(name, secrets.renewable)
    )


def url_origin(url: str, secrets: UrlSecrets) -> str:
    """Return the origin of a URL. It stays the same when a signature or a token is renewed, and only then."""
    redacted_url = redact_plan_url(url, secrets)
    selectors = _list_hidden_selectors(url, secrets)
    if not selectors:
        return redacted_url
    return f"{redacted_url}#{_short_digest('&'.join(selectors))}"


def is_pin_of_url(pin: Artifact, url: str, secrets: UrlSecrets) -> bool:
    """Return whether a pinned file is known to be the file at a URL."""
    origin = url_origin(url, secrets)
    # The receipt that other users can read has only a digest of the origin.
    if pin.origin == redacted_origin(origin):
        return True
    recorded_url, digest = _split_origin(pin.origin)
    if digest:
        # An inexact pin that has a digest was made from the whole query, so a match is certain.
        return pin.origin == origin or matches_inexact_pin(pin, url, secrets)
    return url_origin(recorded_url, secrets) == origin


def portable_path(path: str, plan_dir: str) -> str:
    """Return the end of a local file's path that stays the same when a plan is moved with its lock file."""
    if is_inside(path, plan_dir):
        return _INSIDE_PLAN_DIR + key_of_path(plan_dir, path)
    from_plan = re.sub(r"^(\.\./)+", "", relative_path(path, plan_dir))
    from_home = key_of_path(expand_home("~"), path)  # It stays absolute if the file is outside the home.
    return _OUTSIDE_PLAN_DIR + min(from_plan, from_home, key=len)


def matches_portable_path(recorded_path: str, path: str, plan_dir: str) -> bool:
    """Return whether `portable_path` could have given `recorded_path` for this file, on another machine."""
    if recorded_path.startswith(_INSIDE_PLAN_DIR) and is_inside(path, plan_dir):
        return recorded_path == portable_path(path, plan_dir)
    _marker, _, path_end = recorded_path.partition("/")
    return f"/{path}".endswith(f"/{path_end}")


def _list_hidden_selectors(url: str, secrets: UrlSecrets) -> list[str]:
    """Return the parts of a URL that select the file, and that `redact_url` hides."""
    selectors = [replace_with_references(part, secrets.renewable) for part in file_selecting_parts(url)]

    # In /download?token=... only the token can select the file, unless the plan marks it as a credential.
    _, _, query_and_fragment = url.partition("?")
    query, _, _ = query_and_fragment.partition("#")
    query = replace_with_references(query, secrets.renewable)
    plain_url = redact_url(url)
    _, _, last_segment = plain_url.rpartition("/")
    if re.fullmatch(r"token=[^&$]+", query) and "." not in last_segment:
        selectors.append(query)

    # A private value in the path selects the file too, unless it is renewable.
    url_with_private_values = replace_with_references(plain_url, secrets.renewable)
    if url_with_private_values != redact_plan_url(url, secrets):
        selectors.append(url_with_private_values)
    return selectors


def _split_origin(origin: str) -> tuple[str, str]:
    """Return the URL and the digest in an origin. The digest is empty if there is none."""
    match = re.fullmatch("(?s)(?P<url>.*)#(?P<digest>[0-9a-f]{12})", origin)
    if match:
        return match["url"], match["digest"]
    return origin, ""


def _short_digest(text: str) -> str:
    return hash_text(text)[:12]


# The functions below are for the lock files and receipts that the first releases stored, which must still
# open. Their pins are "inexact" (`Artifact.is_exact` is false): an origin leaves out the URL's query or has
# a digest of the whole query, and it may contain a token. Their lock files have no origin for a local file.


def is_inexact_pin(pin: Artifact, download: Download) -> bool:
    """Return whether only an inexact origin ties a pin to a download, so that it may be another file's."""
    return bool(download.urls) and not download.sha256 and not pin.is_exact


def matches_inexact_pin(pin: Artifact, url: str, secrets: UrlSecrets) -> bool:
    """Return whether a pin is inexact, and agrees with a URL in all that it did record."""
    if pin.is_exact:
        return False
    recorded_url, digest = _split_origin(pin.origin)
    if redact_plan_url(recorded_url, secrets) != redact_plan_url(url, secrets):
        return False
    _, _, query = url.partition("?")
    if digest and digest != _short_digest(query):
        return False
    return set(_list_hidden_selectors(recorded_url, secrets)) <= set(_list_hidden_selectors(url, secrets))


def keep_inexact_origin(artifact: Artifact, pin: Artifact, url: str, secrets: UrlSecrets) -> Artifact:
    """Return the artifact with the origin of its pin, if that is an inexact pin that matches the URL.

    What the pin did not record of the URL stays unknown.
    """
    if matches_inexact_pin(pin, url, secrets):
        return replace(artifact, origin=remove_stored_tokens(pin, secrets), is_exact=False)
    return artifact


def remove_stored_tokens(pin: Artifact, secrets: UrlSecrets) -> str:
    """Return a pin's origin without any token that was stored in it."""
    if "://" not in pin.origin:
        return pin.origin
    recorded_url, digest = _split_origin(pin.origin)
    redacted_url = redact_plan_url(recorded_url, secrets)
    return f"{redacted_url}#{digest}" if digest else redacted_url


def matches_pin_without_origin(pin: Artifact, path: str) -> bool:
    """Return whether a local file has the name of a pin that recorded no path."""
    return pin.name == parse_file_name(path)
