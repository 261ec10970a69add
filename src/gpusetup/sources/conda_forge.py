"""NVIDIA's binaries as conda-forge packages them, without their conda dependencies."""

from gpusetup import versions
from gpusetup.sources.conda_index import packages
from gpusetup.sources.release import Access, Query, Release, unknown_version

KINDS = ("nsight-compute",)


def resolve(query: Query, access: Access) -> Release:
    offered = packages([query.kind], query.platform, access)
    matching = [package for package in offered if versions.matches(query.version, package.version)]
    if not matching:
        raise unknown_version(query, (package.version for package in offered))
    best = max(matching, key=lambda package: (versions.fields(package.version), package.build_number))
    return Release(
        best.version, query.source, query.platform, (best.artifact,), query.parts, licence=best.licence
    )
