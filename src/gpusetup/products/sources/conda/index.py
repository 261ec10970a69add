"""List the packages in conda-forge's index, and make the URLs of their files.

The library rattler reads the index, and returns a record for each file.
"""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common import versions
from gpusetup.common.urls import Url, parse_url
from gpusetup.model.package import Artifact
from gpusetup.products.sources.base import SourceContext
from gpusetup.products.sources.conda.match_specs import CondaDependency, parse_dependency
from gpusetup.products.tables import read_table

CHANNEL = "conda-forge"
# An artifact's origin begins with this in place of the channel's URL, so that it works with any mirror.
_ORIGIN_PREFIX = f"{CHANNEL}:"
_SUBDIR_OF_PLATFORM = {"linux-x86_64": "linux-64", "linux-sbsa": "linux-aarch64"}


class CondaPackage(Struct, frozen=True):
    """One file in the channel."""

    name: str
    version: str
    build: str  # conda's build string, such as h5888daf_0
    build_number: int
    dependencies: tuple[CondaDependency, ...]
    licence: str
    artifact: Artifact
    record: Any  # rattler's record of it, which constraints are matched against

    @property
    def required_symbols(self) -> tuple[str, ...]:
        """The symbol versions that the system's libraries must have, such as GLIBC_2.28.

        Its dependency on libstdc++ is ignored, since most builds load with a far older one. The table
        `conda-needs` has the requirements that were measured instead.
        """
        symbols = []
        for dependency in self.dependencies:
            if dependency.name == "__glibc" and dependency.lowest_version:
                symbols.append(f"GLIBC_{versions.truncate(2, dependency.lowest_version)}")
        for row in read_table("catalog/conda-needs"):
            if row["package"] == self.name and not versions.is_older(self.version, row["since"]):
                symbols.append(row["needs"])
        return tuple(symbols)

    def find_dependency(self, name: str) -> CondaDependency | None:
        for dependency in self.dependencies:
            if dependency.name == name:
                return dependency
        return None


def subdir_for(platform: str) -> str:
    """Return conda's name for a platform, which is also the name of a directory in the channel."""
    return _SUBDIR_OF_PLATFORM.get(platform, platform)


def make_remote(artifact: Artifact, mirror: str) -> RemoteFile:
    def find_urls() -> tuple[Url, ...]:
        channel_url = _find_channel_url(mirror)
        path = artifact.origin.removeprefix(_ORIGIN_PREFIX)
        return (parse_url(channel_url.unredacted + path, channel_url.options),)

    alternatives = "Other ways: --mirror URL, or `gpusetup fetch` elsewhere."
    if mirror:  # Its URL is known at once, so that a file which needs its password is private from the start.
        return RemoteFile(artifact, find_urls(), alternatives)
    return RemoteFile(artifact, alternatives=alternatives, find_urls=find_urls)


def get_channel_url(source_context: SourceContext) -> Url:
    """Return the channel's URL. The settings are read once for a command."""
    return source_context.call_once(_ORIGIN_PREFIX, lambda: _find_channel_url(source_context.mirror))


def list_packages(names: Iterable[str], platform: str, source_context: SourceContext) -> list[CondaPackage]:
    """Return every usable build of the packages with these names."""
    from gpusetup.products.sources.conda.gateway import read_records  # noqa: PLC0415

    url = get_channel_url(source_context)
    subdirs = [subdir_for(platform), "noarch"]
    sorted_names = sorted(names)
    records = source_context.call_once(
        f"{CHANNEL} {sorted_names}",
        lambda: read_records(CHANNEL, url, source_context, subdirs=subdirs, names=sorted_names),
    )
    return [_make_package(record) for record in records if _is_usable(record)]


def _find_channel_url(mirror: str) -> Url:
    from gpusetup.products.sources.conda.location import find_channel_url  # noqa: PLC0415

    return find_channel_url(CHANNEL, mirror)


def _is_usable(record: Any) -> bool:
    """Return whether a record is a final release, has a checksum and valid specs, and is not for Jetson."""
    from rattler.exceptions import InvalidMatchSpecError  # noqa: PLC0415

    if not record.sha256 or not re.fullmatch("[0-9.]+", str(record.version)):
        return False
    try:
        specs = [parse_dependency(text) for text in (*record.depends, *record.constrains)]
    except InvalidMatchSpecError:
        return False
    # Builds for Jetson share their directory with those for Arm servers.
    return not any(spec.name == "arm-variant" and "tegra" in spec.build for spec in specs)


def _make_package(record: Any) -> CondaPackage:
    _, _, file_name = record.file_name.rpartition("/")
    origin = f"{_ORIGIN_PREFIX}{record.subdir}/{file_name}"
    return CondaPackage(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        build_number=record.build_number,
        dependencies=tuple(parse_dependency(text) for text in record.depends),
        licence=(record.license or "").removeprefix("LicenseRef-").replace("-", " "),
        artifact=Artifact(file_name, origin, record.sha256.hex(), record.size),
        record=record,
    )
