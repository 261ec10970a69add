"""Put a CUDA toolkit together from several files. Every source that has CUDA shares this code."""

from collections.abc import Callable, Collection, Iterable, Sequence

from gpusetup.common import versions
from gpusetup.common.errors import RefusedError
from gpusetup.model.package import Artifact, Package
from gpusetup.products.kinds.cuda_parts import BINUTILS_PART, is_in_release
from gpusetup.products.sources.base import Query, SourceContext
from gpusetup.products.sources.selection import make_unknown_version_error, resolve_first_available

DRIVER_STUB = "driver stub"  # `find_toolkit_files` takes this name too. It is in the part `runtime`.


def resolve_newest_release(
    query: Query,
    releases: Sequence[str],
    resolve_release: Callable[[str], Package],
    source_context: SourceContext,
) -> Package:
    """Return the package of the newest matching release that `resolve_release` does not refuse."""
    newest_first = reversed(versions.sort(releases))
    matching = [release for release in newest_first if versions.matches(query.version, release)]
    if not matching:
        raise make_unknown_version_error(query, releases)
    return resolve_first_available(matching, resolve_release, source_context)


def make_toolkit_package(
    query: Query,
    release: str,
    artifacts: Iterable[Artifact],
    available_parts: Collection[str],
    missing_tools: Collection[str] = (),
) -> Package:
    """Return a package of these files.

    `available_parts` are the parts that the source has of the release. One of those may lack `missing_tools`.
    """
    missing_parts = require_parts(query, release, available_parts)
    parts = tuple(part for part in query.choice.parts if part not in missing_parts)
    if BINUTILS_PART in parts:
        _refuse_missing(query, release, [tool for tool in query.choice.named_tools if tool in missing_tools])
        missing_parts += missing_tools
    # A file that serves several parts is listed only once.
    return query.make_package(
        release, dict.fromkeys(artifacts), parts=parts, missing_parts=tuple(missing_parts)
    )


def require_parts(query: Query, release: str, available_parts: Collection[str]) -> list[str]:
    """Raise RefusedError if the source lacks a part that the plan names, or a required part of this release.

    Otherwise return the missing parts: those chosen ones that NVIDIA released and the source does not have.
    """
    missing_parts = []
    refused_parts = []
    for part in query.choice.parts:
        if part in available_parts:
            continue
        was_released = is_in_release(part, release, query.platform)
        if was_released:
            missing_parts.append(part)
        if part in query.choice.named or (was_released and part in query.choice.required):
            refused_parts.append(part)
    _refuse_missing(query, release, refused_parts)
    return missing_parts


def _refuse_missing(query: Query, release: str, names: Collection[str]) -> None:
    if names:
        message = f"the source {query.source} has {query.kind} {release} without: {', '.join(sorted(names))}"
        raise RefusedError(message, "Choose another version or source, or leave that out of `parts`.")
