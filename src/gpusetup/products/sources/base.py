"""The interface of a source, which resolves a version to pinned files and finds the URLs of those files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.archives.download.cache import Cache
from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common import versions
from gpusetup.common.errors import DownloadError, Finding
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import WINDOWS, Artifact, Package
from gpusetup.model.plan import Component, Download, DriverSettings, Plan, UrlSecrets, bind_component
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.cuda_parts import COMPONENT_OF_BINUTIL
from gpusetup.products.kinds.cuda_versions import is_cuda_compatible
from gpusetup.products.kinds.kind import GUI_PART, PartSelection
from gpusetup.products.kinds.library import find_toolkit_part

T = TypeVar("T")


class AvailableBuild(Struct, frozen=True):
    """One build of a product that a source has."""

    version: str
    cuda: str = ""  # the version of CUDA that a library was built for
    remark: str = ""  # a few words for `gpusetup versions` to print, such as "beta"
    requires_exact_version: bool = False  # It is chosen only if a plan names its version, as a beta is.
    lacks_compiler: bool = False  # It is a toolkit without nvcc.
    cannot_be_linked: bool = False  # It has DLLs, but no import library.
    # The symbol versions that the system's libraries must have, such as GLIBC_2.28, as far as they are known.
    required_symbols: tuple[str, ...] = ()


class BuildChecker(Protocol):
    """A function that returns the errors and warnings that a build would have on the machine.

    Only the installation can inspect the machine and the rest of the plan, and it imports the sources, so
    it passes this function in. `installation/suitability/builds.py` implements it. It is called only where
    gpusetup chooses the build: for `version: latest`, for `source: auto`, and to suggest another build.
    """

    def __call__(self, build: AvailableBuild, /) -> list[Finding]: ...


class Query(Struct, frozen=True):
    """What a source is asked to resolve for one component."""

    kind: str
    version: str  # a whole version, its first fields, or `latest`
    source: str
    platform: str
    choice: PartSelection = PartSelection()  # the parts to install
    cuda: str = ""  # the version of CUDA that a library's build must be compatible with
    has_toolkit: bool = False  # A library goes into a toolkit, or its plan has one with the parts it loads.
    # The sources that an install has files from. They must answer, or replacing it would drop those files.
    required_sources: tuple[str, ...] = ()
    installer: str = ""  # the backend that installs the product; empty if it is unpacked into a target
    driver: DriverSettings = DriverSettings()  # the plan's settings for a driver
    # The version of this kind's `Kind.leader_kind`, such as the driver. Empty if it is unknown.
    leader_version: str = ""
    follower_kinds: tuple[str, ...] = ()  # the plan's kinds that must have exactly this one's version
    downloads: tuple[Download, ...] = ()  # the files that the plan lists under `downloads`
    directory: str = ""  # the directory that the plan's relative paths start from
    secrets: UrlSecrets = UrlSecrets()  # the private values that the URLs of those downloads may contain
    skip_checks: bool = False
    check_build: BuildChecker = lambda build: []
    # This returns what `check_build` would have used and the machine lacks, such as "GPU or driver".
    describe_missing_hardware: Callable[[], str] = lambda: ""

    def accepts_version(self, version: str) -> bool:
        """Return whether a version satisfies this query."""
        if KINDS[self.kind].matches_leader_version and "." in self.leader_version:
            # A prefix is not enough: 575.64.03 is a different driver from 575.64.
            return version == self.leader_version
        return versions.matches(self.version, version)

    def make_package(
        self,
        version: str,
        artifacts: Iterable[Artifact] = (),
        *,
        source: str = "",
        parts: tuple[str, ...] | None = None,
        missing_parts: tuple[str, ...] = (),
        cuda: str = "",
        licence: str = "",
    ) -> Package:
        """Return a package of these files. Its source and parts are the query's, unless they are given."""
        return Package(
            version,
            source or self.source,
            self.platform,
            tuple(artifacts),
            parts=self.choice.parts if parts is None else parts,
            missing_parts=missing_parts,
            cuda=cuda,
            licence=licence,
            installer=self.installer,
        )


class SourceContext(Struct, frozen=True):
    """What a source needs to reach its server: the cache, the mirror, and the results of earlier requests."""

    cache: Cache
    mirror: str = ""
    reporter: Reporter = SILENT
    _results: dict[str, Any] = {}  # msgspec gives each instance its own dictionary.

    def offline_copy(self) -> "SourceContext":
        """Return a copy that reads only the cache, and has no earlier results."""
        return SourceContext(replace(self.cache, offline=True), self.mirror, self.reporter)

    def call_once(self, key: str, request: Callable[[], T]) -> T:
        """Call `request` the first time that `key` is given, and return the same result from then on.

        A DownloadError is remembered too, so that a command does not wait twice for a server that is down.
        """
        if key not in self._results:
            try:
                self._results[key] = request()
            except DownloadError as error:
                self._results[key] = error
        result: T = self._results[key]
        if isinstance(result, DownloadError):
            raise result
        return result


class Source(ABC):
    """A place that products are downloaded from. A subclass must implement the first three methods."""

    name: str
    linux_only: bool = False
    # Whether its packages consist of files that a lock file can pin and `fetch` can download.
    has_files: bool = True
    # Whether `resolve` itself ranks the builds for the machine, and so accepts the version `latest`.
    ranks_builds: bool = False
    # Whether each build states all that it requires of the system, as a wheel's platform tag does.
    states_requirements: bool = False

    @abstractmethod
    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        """Return every build of the query's kind for the query's platform."""

    @abstractmethod
    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        """Return the best package for a query, ignoring locks and installs. Raise RefusedError if none."""

    @abstractmethod
    def list_remotes(self, goal: ToInstall) -> list[RemoteFile]:
        """Return where to download each file of a package from this source, in the package's order."""

    def has_kind(self, kind: str) -> bool:
        return self.name in KINDS[kind].sources

    def supports_platform(self, platform: str) -> bool:
        return not (self.linux_only and platform == WINDOWS)

    def make_query(self, component: Component, plan: Plan, platform: str, toolkit_version: str) -> Query:
        """Return the query for a plan's component. `toolkit_version` is the CUDA that a library must suit."""
        return Query(
            component.kind,
            component.version,
            self.name,
            platform,
            choice=_choose_parts(component),
            cuda=versions.truncate(2, toolkit_version),
            installer=self.installer_for(component.kind),
            driver=component.driver,
            follower_kinds=_list_follower_kinds(component, plan),
            # This expands ${version} in the downloads. The target is not known yet.
            downloads=bind_component(component, "", component.version).downloads,
            directory=plan.directory,
            secrets=plan.url_secrets,
        )

    def installer_for(self, kind: str) -> str:
        """Return the name of the backend that installs this kind, or "" if it is unpacked into a target."""
        return KINDS[kind].installer

    def can_keep_version(self, earlier: Package, query: Query) -> bool:
        """Return whether the version of an installed or locked package still satisfies a query."""
        return (
            earlier.source == query.source
            and earlier.platform == query.platform
            and versions.matches(query.version, earlier.version)
            and is_cuda_compatible(earlier.cuda, query.cuda)
        )

    def resolve_from_install(
        self, installed: Package, query: Query, source_context: SourceContext
    ) -> Package:
        """Resolve a query so that an install keeps its version, and changes as little as possible."""
        if has_chosen_parts(installed, query):
            return installed
        return self.resolve(replace(query, version=installed.version), source_context)

    def resolve_from_lock(self, locked: Package, query: Query) -> Package | None:
        """Return the package that a lock file pins, or None if it does not satisfy the query."""
        if self.can_keep_version(locked, query) and has_chosen_parts(locked, query):
            return locked
        return None

    def drop_inexact_pins(self, package: Package, query: Query, source_context: SourceContext) -> Package:
        """Return the package without those checksums that may belong to another file than the plan's.

        A checksum is dropped only if its file can be downloaded again. `origins.py` explains inexact pins.
        """
        return package

    def describe_limitations(self, package: Package, kind: str) -> Iterator[Finding]:
        """Yield warnings and notes about what a user would expect in a package and not find."""
        if not package.missing_parts:
            return
        missing_parts = ", ".join(package.missing_parts)
        subject = f"{package.source} lacks" if len(package.sources) == 1 else "both indexes lack"
        message = f"{subject} these parts of CUDA {package.version}: {missing_parts}"
        are_only_tools = set(package.missing_parts) <= COMPONENT_OF_BINUTIL.keys()
        yield Finding("note" if are_only_tools else "warning", message, "Another source may have them.")

    def check_pinned_files(self, package: Package, query: Query, pinned_at: int, fix: str) -> list[Finding]:
        """Return findings about files that have changed or disappeared since the package was pinned.

        `pinned_at` is that time in nanoseconds. `fix` explains how to pin a changed file.
        """
        return []


class IndexSource(Source):
    """A package index. `auto` tries these first, and gpusetup has no catalog of their versions."""

    # The parts that its publisher leaves out of some or all releases of CUDA.
    unpublished_parts: tuple[str, ...] = ()

    @abstractmethod
    def is_preferred_for(self, kind: str) -> bool:
        """Return whether `auto` prefers this index to another that has an equally good build."""

    @abstractmethod
    def is_sites_own(self, source_context: SourceContext) -> bool:
        """Return whether a mirror or a setting puts another server in the place of the public one."""

    @abstractmethod
    def find_toolkit_files(
        self, release: str, names: Sequence[str], platform: str, source_context: SourceContext
    ) -> dict[str, list[Artifact]]:
        """Return the files of those parts and tools that it has for a release of CUDA, by their names."""

    @abstractmethod
    def make_remote(self, artifact: Artifact, mirror: str) -> RemoteFile:
        """Return where to download one of its files."""

    def list_remotes(self, goal: ToInstall) -> list[RemoteFile]:
        return [self.make_remote(artifact, goal.mirror) for artifact in goal.package.artifacts]

    def can_keep_version(self, earlier: Package, query: Query) -> bool:
        return earlier.sources == (self.name,) and super().can_keep_version(earlier, query)


def _list_follower_kinds(component: Component, plan: Plan) -> tuple[str, ...]:
    if KINDS[component.kind].is_file_tree:  # None has followers, and a plan may have hundreds of components.
        return ()
    kinds = [KINDS[other.kind] for other in plan.components]
    return tuple(
        kind.name for kind in kinds if kind.matches_leader_version and kind.leader_kind == component.kind
    )


def _choose_parts(component: Component) -> PartSelection:
    """Return a component's parts. A plan that links a GUI requires it, even if its `parts` do not name it."""
    kind = KINDS[component.kind]
    selection = kind.choose_parts(component.parts)
    if kind.gui and any(path.endswith(kind.gui.command) for path in component.links.values()):
        return replace(selection, required=(*selection.required, GUI_PART))
    return selection


def has_chosen_parts(package: Package, query: Query) -> bool:
    """Return whether a package has the parts that a query chose, and no others."""
    has_own_cublas = any(
        artifact.index and find_toolkit_part(artifact.name) for artifact in package.artifacts
    )
    if query.has_toolkit and has_own_cublas:  # The library has been given a toolkit since it was pinned.
        return False
    return set(package.parts) <= set(query.choice.parts) and query.choice.is_covered_by(package)
