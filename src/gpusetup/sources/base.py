"""What is asked of a source, and what it answers."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec import Struct

from gpusetup import versions
from gpusetup.download.cache import Cache
from gpusetup.errors import RefusedError
from gpusetup.kinds.libraries import suits

T = TypeVar("T")


class Query(Struct, frozen=True):
    kind: str
    version: str
    source: str
    platform: str
    parts: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # the plan's own `parts`; with none, what the source lacks is left out
    cuda: str = ""  # what a library's build must suit


class Access(Struct, frozen=True):
    cache: Cache
    mirror: str = ""


def unknown_version(query: Query, known: Iterable[str]) -> RefusedError:
    near = versions.nearest(query.version, known)
    fix = f"The nearest are {', '.join(near)}. " if near else ""
    return RefusedError(
        f"the source {query.source} has no {query.kind} {query.version} for {query.platform}",
        f"{fix}Another source may have it, or name the file under `downloads`.",
    )


def lacking_parts(query: Query, version: str, parts: Iterable[str]) -> RefusedError:
    return RefusedError(
        f"the source {query.source} has {query.kind} {version} without: {', '.join(sorted(parts))}",
        "Leave that out of `parts`, or choose another version or source.",
    )


def best_build(
    query: Query,
    candidates: Sequence[T],
    describe: Callable[[T], tuple[str, str]],
    preferred: Callable[[T], bool] = lambda candidate: True,
) -> T:
    """The newest version that has a suitable build, and its closest build. Of equals, the last.

    `describe` gives a candidate's version and the CUDA that it was built for.
    """
    builds = versions.in_order(filter(None, (describe(candidate)[1] for candidate in candidates)))
    fitting = [candidate for candidate in candidates if suits(describe(candidate)[1], query.cuda)]
    if not fitting:
        message = (
            f"the source {query.source} has {query.kind} {query.version} only for CUDA {', '.join(builds)}"
        )
        raise RefusedError(
            f"{message}, not for {query.cuda}", f"`gpusetup versions {query.kind}` lists its builds."
        )
    wanted = versions.fields(query.cuda)[:2]

    def merit(candidate: T) -> tuple[object, ...]:
        version, built = map(versions.fields, describe(candidate))
        older = len(wanted) < 2 or built <= wanted  # needs nothing that the toolkit lacks
        return preferred(candidate), version, older, built if older else tuple(-field for field in built)

    best = max(reversed(fitting), key=merit)
    version, built = describe(best)
    rivals = versions.in_order(other for same, other in map(describe, fitting) if same == version and other)
    if not query.cuda and not all(suits(other, built) for other in rivals):
        message = (
            f"{query.kind} {version} has builds for CUDA {', '.join(rivals)}, and nothing says which to take"
        )
        raise RefusedError(message, f"Add `cuda: {built}`, or put it `into` a toolkit.")
    return best
