"""NVIDIA's binaries as conda-forge packages them, without their conda dependencies."""

import re

from gpusetup import versions
from gpusetup.model.package import Package
from gpusetup.sources import conda_cuda
from gpusetup.sources.base import Access, Query, best_build, unknown_version
from gpusetup.sources.conda_index import Listing, listings


def available(query: Query, access: Access) -> list[tuple[str, str, str]]:
    if query.kind == "cuda":
        return conda_cuda.available(query, access)
    return [(*_describe(query, files[0]), "") for files in _builds(query, access)]


def resolve(query: Query, access: Access) -> Package:
    if query.kind == "cuda":
        return conda_cuda.resolve(query, access)
    builds = _builds(query, access)
    if not (matching := [files for files in builds if versions.matches(query.version, files[0].version)]):
        raise unknown_version(query, (files[0].version for files in builds))
    best = best_build(query, matching, lambda files: _describe(query, files[0]))
    version, cuda = _describe(query, best[0])
    artifacts = tuple(package.artifact for package in best)
    return Package(
        version, query.source, query.platform, artifacts, query.parts, cuda=cuda, licence=best[0].licence
    )


def _builds(query: Query, access: Access) -> list[list[Listing]]:
    """The packages that make up each build, later rebuilds last."""
    split = ["libcudnn", "libcudnn-dev"] if query.kind == "cudnn" else []
    found = sorted(listings([query.kind, *split], query.platform, access), key=lambda one: one.build_number)
    # From 9.10 `cudnn` is empty, and only depends on the two that hold the files.
    builds = [[one] for one in found if one.name == query.kind and "libcudnn" not in " ".join(one.depends)]
    for headers in (one for one in found if one.name == "libcudnn-dev"):
        builds += [
            [one, headers] for one in found if f"{one.name} {one.version} {one.build}" in headers.depends
        ]
    return builds


def _describe(query: Query, package: Listing) -> tuple[str, str]:
    """Only its dependencies tell which CUDA a library was built for."""
    bounds = re.findall(
        r"(?m)^(?:cuda-version|cudatoolkit) [>=]*([0-9]+(?:\.[0-9]+)?)", "\n".join(package.depends)
    )
    return package.version, "" if query.kind == "nsight-compute" else max(
        bounds, key=versions.fields, default=""
    )
