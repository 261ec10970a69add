"""The sources that files are downloaded from, and the functions through which the engine uses them.

To add a source, implement `base.Source` in a module that has it as `SOURCE`. List that module in
`_MODULE_BY_SOURCE`, and the source's name in `model.package.SOURCE_NAMES`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from urllib.parse import quote

from msgspec.structs import replace

from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common.errors import Finding, RefusedError
from gpusetup.common.urls import Url, parse_url
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import INDEX_NAMES, Package
from gpusetup.model.plan import LATEST, Component, Plan
from gpusetup.products.kinds import KINDS, check_platform_has_kind
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.sources.base import IndexSource, Query, Source, SourceContext
from gpusetup.products.sources.explicit import Explicit, check_distinct_origins
from gpusetup.products.sources.ranking import resolve_latest
from gpusetup.products.sources.runtime_libraries import add_runtime_libraries

DEFAULT_SOURCE = "nvidia"
SYSTEM = "system"
AUTO = "auto"

_MODULE_BY_SOURCE = {
    "nvidia": "nvidia.source",
    "runfile": "nvidia.runfile_source",
    "conda-forge": "conda.source",
    "pypi": "pypi.source",
    SYSTEM: "system",
    AUTO: "auto",
}
_EXPLICIT = Explicit()


def load_source(name: str) -> Source:
    """Return the source of this name. Each is imported on first use, so that a run pays only for its own."""
    source: Source = import_module(f"{__name__}.{_MODULE_BY_SOURCE[name]}").SOURCE
    return source


def choose_source(component: Component, plan_source: str, flag_source: str, platform: str) -> Source:
    """Return the source of a component. `plan_source` is the `source` at the top of its plan.

    `flag_source` is the value of --source, or empty. It overrides the plan wherever it has the kind.
    """
    if component.downloads or not KINDS[component.kind].has_releases:
        return _EXPLICIT
    if flag_source == AUTO and component.source == SYSTEM:  # `auto` never takes a runfile over packages.
        flag_source = ""
    if flag_source and load_source(flag_source).has_kind(component.kind):
        return load_source(flag_source)
    if not component.source:
        # The plan's `source` does not apply to a product that NVIDIA's site does not have.
        kind_default = default_source_for_kind(component.kind)
        if kind_default != DEFAULT_SOURCE:
            return load_source(kind_default)
    source = load_source(component.source or plan_source)
    if source.supports_platform(platform):
        return source
    # This lets a plan that was written for Linux work on Windows too.
    return load_source(AUTO)


def default_source_for_kind(kind: str) -> str:
    """Return the name of the source that a kind comes from by default."""
    if DEFAULT_SOURCE in KINDS[kind].sources:
        return DEFAULT_SOURCE
    return KINDS[kind].sources[0]


def is_allowed_by_source(package: Package, source: str) -> bool:
    """Return whether a package is allowed by this value of --source, which may be empty."""
    return source in ("", AUTO, package.source)


def is_built_for_cuda(package: Package, cuda: str) -> bool:
    """Return whether a package works with this version of CUDA. Only a library can fail to."""
    return is_cuda_compatible(package.cuda, cuda)


def check_source_is_used(flag_source: str, components: Sequence[Component]) -> None:
    """Raise RefusedError if --source names a source that has none of the components."""
    if flag_source in ("", AUTO) or not components:
        return
    kinds = [component.kind for component in components if not component.downloads]
    if any(load_source(flag_source).has_kind(kind) for kind in kinds):
        return
    names = " or ".join(component.name for component in components[:5])
    alternatives = dict.fromkeys(source for kind in kinds for source in KINDS[kind].sources)
    fix = "Leave --source out."
    if alternatives:
        fix = f"Leave --source out, or give {' or '.join(alternatives)}."
    raise RefusedError(f"the source {flag_source} has no {names}", fix)


def check_source_supports(source: Source, kind: str, platform: str) -> None:
    """Raise RefusedError unless the source can supply this kind for this platform."""
    check_platform_has_kind(kind, platform)
    if not source.supports_platform(platform):
        fix = "Use --source auto, which takes NVIDIA's wheels or zips."
        raise RefusedError(f"gpusetup uses the source {source.name} only for Linux", fix)
    if not source.has_kind(kind):
        names = [name for name in KINDS[kind].sources if load_source(name).supports_platform(platform)]
        alternatives = " or ".join(f"`source: {name}`" for name in names)
        fix = f"Give the component {alternatives}, or name the file under `downloads`."
        raise RefusedError(f"the source {source.name} has no {kind}", fix)


def check_plan_downloads(components: Sequence[Component], plan: Plan) -> Iterator[Finding]:
    """Return the errors that keep these components from being resolved in one plan."""
    return check_distinct_origins(components, plan.url_secrets)


def resolve_package(source: Source, query: Query, source_context: SourceContext) -> Package:
    """Resolve a query to exact files, ignoring locks and installs. Its version may be `latest`."""
    try:
        if query.version == LATEST and not source.ranks_builds:
            package = resolve_latest(source, query, source_context)
        else:
            package = source.resolve(query, source_context)
    except RefusedError as error:
        advice = ""
        if source_context.mirror and source.name in INDEX_NAMES:
            # gpusetup has no catalog of an index, so a version may be missing only from the mirror.
            advice = f" The versions are those of the mirror {parse_url(source_context.mirror)}."
        for name in KINDS[query.kind].published.variants:
            advice += f"\nNVIDIA's wheels have {KINDS[name].title}, as `{name}`. {KINDS[name].variant_note}"
        if not advice:
            raise
        findings = [replace(finding, fix=f"{finding.fix}{advice}".strip()) for finding in error.findings]
        raise RefusedError(findings) from None
    if package.source in INDEX_NAMES:
        index = load_source(package.source)
        assert isinstance(index, IndexSource)
        return add_runtime_libraries(package, index, query, source_context)
    return package


def describe_limitations(package: Package, kind: str) -> Iterator[Finding]:
    """Return warnings and notes about what a user would expect in a package and not find."""
    return _source_of(package).describe_limitations(package, kind)


def list_remotes(goal: ToInstall, list_served_files: Callable[[str], set[str]]) -> list[RemoteFile]:
    """Return where to download each file of a goal's package, in the package's order.

    A mirror may be a directory that `fetch --to` wrote. That has each file under its checksum, whatever the
    file's source. `list_served_files` takes the mirror's URL and returns those checksums. It may make a
    request, so it is called as late as possible.
    """
    source = load_source(AUTO) if len(goal.package.sources) > 1 else _source_of(goal.package)
    source_remotes = source.list_remotes(goal)
    if not goal.mirror:
        return source_remotes
    return [_prefer_served_file(remote, goal.mirror, list_served_files) for remote in source_remotes]


def _prefer_served_file(
    remote: RemoteFile, mirror: str, list_served_files: Callable[[str], set[str]]
) -> RemoteFile:
    """Return a remote that downloads from the mirror, if `fetch --to` put the file there."""
    artifact = remote.artifact
    if artifact.is_local and os.path.isfile(artifact.origin):
        return remote
    if not remote.can_be_downloaded and artifact.sha256 not in list_served_files(mirror):
        return remote

    def find_urls() -> tuple[Url, ...]:
        if artifact.sha256 in list_served_files(mirror):
            return (parse_url(f"{mirror}/downloads/{artifact.sha256}/{quote(artifact.name)}"),)
        if remote.find_urls:
            return remote.find_urls()
        return remote.urls

    return replace(remote, find_urls=find_urls)


def _source_of(package: Package) -> Source:
    """Return a package's source. One from no named source, such as an adopted one, counts as explicit."""
    return load_source(package.source) if package.source in _MODULE_BY_SOURCE else _EXPLICIT
