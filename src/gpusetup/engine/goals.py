"""A component once its version, target and files are settled."""

from msgspec import Struct

from gpusetup import sources
from gpusetup.download.artifact import Request
from gpusetup.engine.receipts import Receipt
from gpusetup.errors import Finding
from gpusetup.kinds.kind import Build
from gpusetup.plan.model import Component
from gpusetup.sources.release import OWN_DOWNLOADS


class Goal(Struct, frozen=True):
    component: Component  # bound to its target and version
    receipt: Receipt  # as it should be, but for the archives' files
    plan: str
    texts: dict[str, bytes]  # the plan's files, by real path
    mirror: str = ""
    findings: tuple[Finding, ...] = ()

    def requests(self) -> list[Request]:
        release = self.receipt.release
        if release.source != OWN_DOWNLOADS:
            return [sources.request_for(artifact, self.mirror) for artifact in release.artifacts]
        pairs = zip(release.artifacts, self.component.downloads, strict=True)
        return [
            Request(artifact, download.urls, "" if download.urls else "Give its address or path again.")
            for artifact, download in pairs
        ]

    def build(self) -> Build:
        return self.receipt.build
