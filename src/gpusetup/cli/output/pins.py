"""Print the files that a plan is pinned to, for `lock` and `fetch`."""

from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.terminal import echo, print_table
from gpusetup.commands.shared.pinning import PinnedFiles
from gpusetup.common import wording
from gpusetup.model.package import SYSTEM_PACKAGES, Package


def print_pinned_files(pinned: PinnedFiles, last_line: str, *, as_json: bool) -> None:
    """Print the result of `lock` or `fetch`, with one row for each component on each platform."""
    if as_json:
        print_json({"changed": pinned.changed, "path": pinned.path, "downloads": pinned.artifacts})
        return
    rows = []
    for platform, lock in pinned.locks.items():
        platform_cell = platform if len(pinned.locks) > 1 else ""
        for name, pin in lock.items():
            file_count, size = _format_count_and_size(pin.package)
            rows.append((name, pin.package.version, file_count, size, platform_cell))
    print_table(rows)
    echo(last_line)


def _format_count_and_size(package: Package) -> tuple[str, str]:
    """Return the number of a package's files and their total size. The size is empty if it is unknown."""
    if package.installer == SYSTEM_PACKAGES:
        return "the system's packages", ""
    file_count = wording.format_count(len(package.artifacts), "file")
    sizes = [artifact.size or 0 for artifact in package.artifacts]
    total_size = wording.format_size(sum(sizes)) if all(sizes) else ""
    return file_count, total_size
