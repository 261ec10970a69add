"""Select a build by its version and its CUDA. The machine plays no part in this; `ranking.py` adds that."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from gpusetup.common import versions
from gpusetup.common.errors import Finding, RefusedError
from gpusetup.model.package import Package
from gpusetup.model.plan import LATEST
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.sources.base import Query, SourceContext

T = TypeVar("T")  # a build, in whatever form its source describes one


def resolve_first_available(
    builds: Sequence[T], resolve: Callable[[T], Package], source_context: SourceContext
) -> Package:
    """Return the package of the first build for which `resolve` raises no RefusedError.

    If it raises one for every build, raise the first. `builds` must not be empty.
    """
    refusals: list[RefusedError] = []
    for build in builds:
        try:
            package = resolve(build)
        except RefusedError as error:
            refusals.append(error)
            continue
        if refusals:
            source_context.reporter.finding(
                Finding("note", f"a preferred build was skipped: {refusals[0].message}")
            )
        return package
    raise refusals[0]


def make_unknown_version_error(query: Query, available_versions: Iterable[str]) -> RefusedError:
    message = f"the source {query.source} has no {query.kind} {query.version} for {query.platform}"
    fix = "Another source may have it, or name the file under `downloads`."
    nearest = versions.nearest(query.version, available_versions)
    if nearest:
        fix = f"The nearest are {', '.join(nearest)}. {fix}"
    return RefusedError(message, fix)


def choose_build(
    query: Query,
    builds: Sequence[T],
    *,
    version_of: Callable[[T], str],
    cuda_of: Callable[[T], str],
    is_preferred: Callable[[T], bool] = lambda build: True,
) -> T:
    """Return the newest build that is compatible with the query's CUDA, and closest to that CUDA.

    A preferred build wins over any other. Of builds that are equal in every respect, the last one wins.
    `cuda_of` returns the CUDA that a build was made for, or an empty string if any will do.
    """
    compatible = [build for build in builds if is_cuda_compatible(cuda_of(build), query.cuda)]
    if not compatible:
        cudas = ", ".join(versions.sort(cuda_of(build) for build in builds if cuda_of(build)))
        product = query.kind if query.version == LATEST else f"{query.kind} {query.version}"
        message = f"the source {query.source} has {product} only for CUDA {cudas}"
        fix = f"`gpusetup versions {query.kind}` lists its builds."
        raise RefusedError(f"{message}, not for {query.cuda}", fix)

    def rank(build: T) -> tuple[object, ...]:
        version = versions.to_numbers(version_of(build))
        return is_preferred(build), version, _rank_cuda(cuda_of(build), query.cuda)

    best = max(reversed(compatible), key=rank)  # `max` returns the first of equal items.
    if not query.cuda:
        version = version_of(best)
        cudas_of_version = [cuda_of(build) for build in compatible if version_of(build) == version]
        _check_cuda_is_unambiguous(query.kind, version, cuda_of(best), cudas_of_version)
    return best


def _rank_cuda(built_for: str, toolkit_version: str) -> tuple[bool, tuple[int, ...]]:
    """Return a sort key that is highest for the best CUDA to have been built for.

    The best is the newest that is no newer than the toolkit, since such a build requires nothing that the
    toolkit does not have. After all of those comes the oldest that is newer than the toolkit.
    """
    build_fields = versions.to_numbers(built_for)
    toolkit_fields = versions.to_numbers(toolkit_version)[:2]
    if len(toolkit_fields) < 2 or build_fields <= toolkit_fields:
        return True, build_fields
    return False, tuple(-field for field in build_fields)


def _check_cuda_is_unambiguous(kind: str, version: str, chosen_cuda: str, all_cudas: list[str]) -> None:
    """Raise RefusedError if a version has builds for CUDAs that are not compatible with the chosen one."""
    cudas = versions.sort(cuda for cuda in all_cudas if cuda)
    if all(is_cuda_compatible(cuda, chosen_cuda) for cuda in cudas):
        return
    message = f"{kind} {version} has builds for CUDA {', '.join(cudas)}, and the plan does not choose one"
    fix = f"Add `cuda: {chosen_cuda}`, or put it `into` a toolkit. `install` has --cuda and --into."
    raise RefusedError(message, fix)
