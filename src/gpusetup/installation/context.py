"""The context of a command: the machine, the flags, the reporter and the locks that it holds."""

import os
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.archives.download.cache import Cache
from gpusetup.common.errors import Finding, UsageError, suggest_closest
from gpusetup.common.reporter import Reporter, report_findings
from gpusetup.installation.state.journal import WorkDirs
from gpusetup.installation.state.lockfile import FETCHED_LOCK
from gpusetup.installation.state.machine import Machine
from gpusetup.model.operation import Operation
from gpusetup.model.options import Options
from gpusetup.model.package import SOURCE_NAMES
from gpusetup.model.plan import LINK_MODES
from gpusetup.products.sources.base import SourceContext
from gpusetup.system.files import real_path
from gpusetup.system.home import Home


class Context(Struct, frozen=True):
    machine: Machine  # the real machine, which is updated after each commit
    options: Options
    reporter: Reporter
    locks: tuple[int, ...]  # file descriptors, which programs inherit. A dry run has none.
    work_dirs: WorkDirs | None  # where trees are staged; None in a dry run
    # This function returns the checksums of a mirror's files, and may make a request.
    list_served_files: Callable[[str], set[str]]
    done: list[Operation] = []  # the operations performed so far, to report if the command is interrupted
    _reported: set[Finding] = set()  # the warnings and notes that have been shown

    @property
    def cache(self) -> Cache:
        return make_cache(self.machine.home, self.options)

    def report(self, findings: Iterable[Finding]) -> list[Finding]:
        """Report the warnings and notes that have not been reported yet, and return the errors."""
        new = [finding for finding in findings if finding not in self._reported]
        self._reported.update(finding for finding in new if finding.level != "error")
        return report_findings(new, self.reporter)


def assume_hardware(machine: Machine, options: Options) -> Machine:
    """Return the machine with the GPU and the driver that --gpu and --driver describe, if they are given."""
    if not options.describes_hardware:
        return machine
    from gpusetup.host.hardware import choose_hardware  # noqa: PLC0415

    hardware = choose_hardware(options.gpu, options.driver, options.platform)
    return replace(machine, hardware=lambda: hardware)


def make_cache(home: Home, options: Options) -> Cache:
    fetched_dir = real_path(options.fetched_dir) if options.fetched_dir else ""
    return Cache(home.cache, options.offline, fetched_dir)


def make_access(home: Home, options: Options, reporter: Reporter) -> SourceContext:
    """Return what sources need in order to reach their files. Raise if the flags for that are invalid."""
    if options.source and options.source not in SOURCE_NAMES:
        raise UsageError(f"`{options.source}` is not a source", suggest_closest(options.source, SOURCE_NAMES))
    if options.link_mode and options.link_mode not in LINK_MODES:
        fix = suggest_closest(options.link_mode, LINK_MODES)
        raise UsageError(f"`{options.link_mode}` is not a link mode", fix)
    mirror = (options.mirror or os.environ.get("GPUSETUP_MIRROR", "")).rstrip("/")
    if mirror and (not mirror.startswith(("http://", "https://")) or "?" in mirror):
        fix = "Write --mirror https://host/path."
        raise UsageError("the mirror must be an http or https URL without a query", fix)
    cache = make_cache(home, options)
    if cache.fetched_dir and not os.path.isfile(f"{cache.fetched_dir}/{FETCHED_LOCK}"):
        fix = "Give a whole directory that `gpusetup fetch --to` wrote."
        raise UsageError(f"{cache.fetched_dir} has no {FETCHED_LOCK}", fix)
    return SourceContext(cache, mirror, reporter)
