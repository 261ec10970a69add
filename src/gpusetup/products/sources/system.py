"""The source `system`: the repositories that are configured for the machine's package manager.

It resolves only a version. The package manager chooses and downloads the files.
"""

from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common import versions
from gpusetup.common.errors import RefusedError
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import SYSTEM_PACKAGES, Package, is_unpinned
from gpusetup.package_managers.base import VersionsByPackage
from gpusetup.products import system_packages
from gpusetup.products.kinds import KINDS
from gpusetup.products.sources.base import AvailableBuild, Query, Source, SourceContext
from gpusetup.products.system_packages import ProductSpec


class System(Source):
    name = "system"
    linux_only = True
    has_files = False

    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        manager = system_packages.open_manager(source_context.cache)

        def list_available(kind: str) -> VersionsByPackage:
            return source_context.call_once(
                f"{self.name} {kind}", lambda: system_packages.list_available_package_versions(manager, kind)
            )

        def list_versions(spec: ProductSpec) -> list[str]:
            return system_packages.list_installable_versions(manager, spec, list_available(spec.kind))

        candidates = list_versions(ProductSpec(query.kind, query.driver, query.leader_version))
        # Ubuntu's release for desktops is often ahead of that for servers, and has no Fabric Manager.
        for kind in query.follower_kinds:
            candidates = _prefer(candidates, list_versions(ProductSpec(kind)), query)
        if query.driver.server:
            available = list_available(query.kind)
            for_servers = [
                version
                for version in candidates
                if system_packages.has_server_packages(manager, version, available)
            ]
            candidates = _prefer(candidates, for_servers, query)
        return [AvailableBuild(version) for version in candidates]

    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        kind = KINDS[query.kind]
        if kind.matches_leader_version and not query.leader_version:
            message = f"{kind.title} must have the driver's version, and there is no driver"
            raise RefusedError(message, "Add `driver` to the plan.")
        available_versions = [build.version for build in self.list_builds(query, source_context)]
        matching = [version for version in available_versions if query.accepts_version(version)]
        if not matching:
            raise _make_not_found_error(query, available_versions, source_context)
        if query.version in matching:
            return query.make_package(query.version)
        newest = matching[-1]
        return query.make_package(newest)

    def list_remotes(self, goal: ToInstall) -> list[RemoteFile]:
        return []

    def installer_for(self, kind: str) -> str:
        return SYSTEM_PACKAGES

    def can_keep_version(self, earlier: Package, query: Query) -> bool:
        return super().can_keep_version(earlier, query) and query.accepts_version(earlier.version)

    def resolve_from_lock(self, locked: Package, query: Query) -> Package | None:
        if is_unpinned(locked):
            # The lock file pins no version, so it cannot conflict with the query.
            return locked
        return super().resolve_from_lock(locked, query)


def _prefer(candidates: list[str], preferred: list[str], query: Query) -> list[str]:
    """Return only the preferred candidates if the query accepts one of them, and otherwise all."""
    narrowed = [version for version in candidates if version in preferred]
    return narrowed if any(map(query.accepts_version, narrowed)) else candidates


def _make_not_found_error(
    query: Query, available_versions: list[str], source_context: SourceContext
) -> RefusedError:
    manager = system_packages.open_manager(source_context.cache)
    message = system_packages.describe_absence(manager, query.kind, query.version, query.driver)
    fix = system_packages.describe_repositories(manager, query.kind)
    if available_versions:
        nearest = versions.nearest(query.version, available_versions)
        fix = f"They have {', '.join(nearest)}.\n{fix}"
    return RefusedError(message, fix)


SOURCE = System()
