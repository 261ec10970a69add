"""Keep the source `auto` from bypassing a site's own copy of one index for the other, public one."""

from msgspec.structs import replace

from gpusetup.common.errors import Finding
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.sources.base import IndexSource, Query, SourceContext
from gpusetup.products.sources.ranking import rank_candidates


def keep_to_sites_index(
    indexes: list[IndexSource], query: Query, source_context: SourceContext
) -> list[IndexSource]:
    """Return the site's own index alone if it has one, unless no copy of that index could serve."""
    own_indexes = [index for index in indexes if index.is_sites_own(source_context)]
    if len(own_indexes) in (0, len(indexes)):
        return indexes
    if parts := _list_unpublished_parts(own_indexes[0], query, source_context):
        message = f"{own_indexes[0].name} may lack {', '.join(parts)}, so a public index is asked too"
        fix = "To keep to your site's servers, name its copy of conda-forge in ~/.condarc."
        source_context.reporter.finding(Finding("note", message, fix))
        return indexes
    return own_indexes


def _list_unpublished_parts(index: IndexSource, query: Query, source_context: SourceContext) -> list[str]:
    """Return the parts that a query needs, of a version that an index has, which its publisher may omit."""
    if query.kind != TOOLKIT or not index.unpublished_parts:
        return []
    with_any_parts = replace(query, choice=replace(query.choice, required=()))
    candidates = rank_candidates([index], with_any_parts, source_context)
    if not candidates:
        return []
    needed = [part for part in query.choice.required if part != "compiler"]
    if candidates[0].lacks_chosen_compiler:
        needed.append("compiler")
    return [part for part in needed if part in index.unpublished_parts]
