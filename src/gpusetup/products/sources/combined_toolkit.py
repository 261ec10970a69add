"""Complete a toolkit from one index with the parts that only the other has, for the source `auto`."""

from msgspec.structs import replace

from gpusetup.model.package import Package
from gpusetup.products.kinds.cuda_parts import (
    BINUTILS_PART,
    COMPONENT_OF_BINUTIL,
    STATIC_PART,
    expand_binutil,
    is_in_release,
)
from gpusetup.products.sources.base import IndexSource, Query, SourceContext
from gpusetup.products.sources.toolkits import DRIVER_STUB, make_toolkit_package

# The compiler and the runtime share files, and static libraries must match their shared ones.
_INSEPARABLE_PARTS = ("compiler", "runtime", STATIC_PART)


def resolve_combined(
    main: IndexSource, other: IndexSource, query: Query, source_context: SourceContext
) -> Package:
    """Return a package of the query's exact release, with the files of `other` where `main` has none."""
    package = main.resolve(_require_only_inseparable_parts(query), source_context)
    if not package.artifacts:  # It would be a release of `main` in name only.
        return main.resolve(query, source_context)

    wanted = [name for name in package.missing_parts if name not in (*_INSEPARABLE_PARTS, BINUTILS_PART)]
    if BINUTILS_PART in package.missing_parts:
        wanted += COMPONENT_OF_BINUTIL
    if "compiler" in package.parts and DRIVER_STUB in main.unpublished_parts:
        wanted.append(DRIVER_STUB)
    files = other.find_toolkit_files(package.version, wanted, query.platform, source_context)

    artifacts = [*package.artifacts, *(artifact for found in files.values() for artifact in found)]
    available_parts = {*package.parts, *map(expand_binutil, files)}
    missing_tools = [name for name in wanted if name in COMPONENT_OF_BINUTIL and name not in files]
    as_auto = replace(query, source="auto")  # An error is about both indexes.
    combined = make_toolkit_package(as_auto, package.version, artifacts, available_parts, missing_tools)
    return replace(combined, source=package.source, licence=package.licence)


def _require_only_inseparable_parts(query: Query) -> Query:
    """Return the query without those of its requirements that the other index might meet."""

    def must_be_in_main(part: str) -> bool:
        return part in _INSEPARABLE_PARTS or not is_in_release(part, query.version, query.platform)

    required = tuple(filter(must_be_in_main, query.choice.required))
    named = tuple(filter(must_be_in_main, query.choice.named))
    return replace(query, choice=replace(query.choice, required=required, named=named, named_tools=()))
