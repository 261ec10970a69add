"""Where files come from. `base.Source` is the interface; a new source is one more entry here."""

from gpusetup.download.remote import Remote
from gpusetup.errors import RefusedError
from gpusetup.kinds import KINDS
from gpusetup.model.operation import Goal
from gpusetup.model.plan import Component
from gpusetup.sources.base import Source
from gpusetup.sources.conda_forge import CondaForge
from gpusetup.sources.explicit import Explicit
from gpusetup.sources.nvidia import Nvidia

_EXPLICIT = Explicit()
SOURCES = {source.name: source for source in (Nvidia(), Nvidia("runfile", only="runfile"), CondaForge())}
DEFAULT_SOURCE = "nvidia"


def source_for(component: Component, usual: str, preferred: str) -> Source:
    """`usual` is the plan's source. `preferred` is that of --source, and wins wherever it has the kind."""
    if component.downloads or not KINDS[component.kind].sources:
        return _EXPLICIT
    if preferred and SOURCES[preferred].has(component.kind):
        return SOURCES[preferred]
    return SOURCES[component.source or usual]


def require(source: Source, kind: str) -> None:
    if not source.has(kind):
        others = " or ".join(KINDS[kind].sources)
        fix = f"Give the component `source: {others}`, or name the file under `downloads`."
        raise RefusedError(f"the source {source.name} has no {kind}", fix)


def remotes(goal: Goal) -> list[Remote]:
    return SOURCES.get(goal.receipt.package.source, _EXPLICIT).remotes(goal)
