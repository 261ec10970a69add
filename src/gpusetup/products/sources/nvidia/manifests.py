"""Download the manifests of the releases that the built-in catalog does not have, from NVIDIA's site.

`catalog.py` explains manifests and their labels.
"""

from hashlib import sha256
from urllib.parse import urlsplit

import msgspec

from gpusetup.archives.download.cache import read_cached_page, write_cached_page
from gpusetup.archives.download.remote import is_secure
from gpusetup.common import versions
from gpusetup.common.errors import DownloadError, UnreachableError
from gpusetup.common.urls import RequestOptions, Url, parse_url
from gpusetup.model.package import Artifact
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda import CUDA
from gpusetup.products.sources.base import Query, SourceContext
from gpusetup.products.sources.concurrency import map_concurrently
from gpusetup.products.sources.nvidia import catalog
from gpusetup.products.sources.nvidia.catalog import CatalogFile
from gpusetup.products.tables import read_table


def apply_mirror(url: str, mirror: str) -> Url:
    """Return the URL of the same path on the mirror, or the URL itself if `mirror` is empty."""
    if mirror:
        return parse_url(mirror + urlsplit(url).path)
    return parse_url(url, RequestOptions(is_users_server=False))


def probe_site(source_context: SourceContext) -> str:
    """Return why the site cannot be reached, or an empty string if it answers at all. This takes seconds."""
    try:
        list_labels(CUDA.published.product, source_context)
    except UnreachableError as error:
        return error.message
    except DownloadError:
        return ""  # An error page is an answer too.
    return ""


def probe_file(artifact: Artifact, source_context: SourceContext) -> str:
    """Return why a file cannot be downloaded, or an empty string if it can, or if --offline is given.

    `probe_site` is not enough, because a proxy or a partial mirror answers even though it has no such file.
    """
    if source_context.cache.offline:
        return ""
    from gpusetup.archives.download.pages import check_downloadable  # noqa: PLC0415

    try:
        check_downloadable(apply_mirror(artifact.origin, source_context.mirror))
    except DownloadError as error:
        return error.message
    return ""


def find_files_on_site(query: Query, source_context: SourceContext) -> tuple[list[CatalogFile], list[str]]:
    """Return the files of the releases that may match a query and are not in the catalog.

    The second result has a message for each page that could not be read, the most relevant first.
    """
    published = KINDS[query.kind].published
    product = published.product
    # The table lists the known manifests. `in_catalog` marks those whose files the catalog has.
    rows = [row for row in read_table("catalog/manifests") if row["product"] == product]
    checksum_by_label = {row["label"]: row["sha256"] for row in rows if not row["in_catalog"]}
    labels = set(checksum_by_label)
    page_errors = []
    try:
        labels.update(list_labels(product, source_context))
    except UnreachableError as error:
        # Manifests that an earlier run downloaded may still have the version.
        cached_files, _ = find_files_on_site(query, source_context.offline_copy())
        return cached_files, [error.message]
    except DownloadError as error:
        page_errors.append(error.message)

    # If the kind's versions have nothing to do with the labels, any manifest may have the version.
    wanted_label = "" if published.has_own_versions else versions.truncate(3, query.version)
    if wanted_label.count(".") == 2 and not any(
        versions.can_be_same(wanted_label, label) for label in labels
    ):
        # A mirror may have a manifest without listing it.
        labels.add(wanted_label)
    labels -= {row["label"] for row in rows if row["in_catalog"]}
    matching_labels = versions.sort(label for label in labels if versions.can_be_same(wanted_label, label))

    def read_once(label: str) -> list[CatalogFile]:
        checksum = checksum_by_label.get(label, "")
        try:
            return source_context.call_once(
                f"{product} {label}", lambda: _read_manifest(product, label, checksum, source_context)
            )
        except DownloadError as error:
            page_errors.insert(0, error.message)
            return []

    files = []
    for manifest in map_concurrently(read_once, matching_labels):
        files += [file for file in manifest if file.kind == query.kind and file.platform == query.platform]
    return files, page_errors


def list_labels(product: str, source_context: SourceContext) -> list[str]:
    """Return the labels of the manifests that the site lists for a product."""
    url = apply_mirror(catalog.manifest_directory_url(product), source_context.mirror)

    def read_labels() -> list[str]:
        page = read_page_or_cache(url, source_context, brief=True)
        labels = catalog.parse_labels(page)
        if not labels:
            raise DownloadError(f"{url} lists no manifests; it may be a login page")
        write_cached_page(source_context.cache, url.cache_key, page)
        return labels

    return source_context.call_once(url.redacted, read_labels)


def _read_manifest(
    product: str, label: str, checksum: str, source_context: SourceContext
) -> list[CatalogFile]:
    """Return the files in one manifest, and cache it. `checksum` is empty if the manifest's is unknown."""
    url = apply_mirror(catalog.manifest_url(product, label), source_context.mirror)
    if checksum:
        data = read_cached_page(source_context.cache, url.cache_key)
        if data is None or sha256(data).hexdigest() != checksum:
            data = read_page_or_cache(url, source_context)
        if sha256(data).hexdigest() != checksum:
            raise DownloadError(f"checksum mismatch for {url}")
    elif is_secure(url.without_credentials()):
        data = read_page_or_cache(url, source_context)
    else:
        raise DownloadError(f"{url} is plain http and has no checksum, so it could be replaced in transit")

    try:
        files = list(catalog.parse_manifest(product, label, data))
    except msgspec.DecodeError as error:
        is_html = data.lstrip().startswith(b"<")
        reason = "it is a web page, perhaps a login" if is_html else str(error)
        raise DownloadError(f"{url} is not a manifest: {reason}") from None
    write_cached_page(source_context.cache, url.cache_key, data)
    return files


def read_page_or_cache(url: Url, source_context: SourceContext, *, brief: bool = False) -> bytes:
    """Download a page or, with --offline, read it from the cache. `brief` shortens the wait for an answer."""
    if source_context.cache.offline:
        data = read_cached_page(source_context.cache, url.cache_key)
        if data is None:
            raise DownloadError(f"{url} is not in the cache")
        return data
    from gpusetup.archives.download.pages import read_page  # noqa: PLC0415

    with source_context.reporter.waiting_for(str(url)):
        page = read_page(url, optional=brief)
    if not page:
        raise DownloadError(f"{url} answered HTTP 404")
    return page.body
