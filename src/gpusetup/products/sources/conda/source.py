"""The source `conda-forge`. It takes NVIDIA's binaries from the channel, without their conda dependencies."""

from collections.abc import Iterator, Sequence

from gpusetup.archives.download.remote import RemoteFile
from gpusetup.common.errors import Finding, UsageError
from gpusetup.model.package import Artifact, Package
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.kinds import KINDS
from gpusetup.products.kinds.gcc import GCC
from gpusetup.products.kinds.kind import GUI_PART
from gpusetup.products.sources.base import AvailableBuild, IndexSource, Query, SourceContext
from gpusetup.products.sources.conda import cuda, gcc, libraries
from gpusetup.products.sources.conda.index import CHANNEL, get_channel_url, make_remote


class CondaForge(IndexSource):
    name = CHANNEL
    linux_only = True

    def is_preferred_for(self, kind: str) -> bool:
        # Its toolkit has more than the wheels, such as the stubs of the maths libraries.
        return not KINDS[kind].is_library

    def list_builds(self, query: Query, source_context: SourceContext) -> list[AvailableBuild]:
        if query.kind == TOOLKIT:
            return cuda.list_builds(query, source_context)
        if query.kind == GCC.name:
            return gcc.list_builds(query, source_context)
        return libraries.list_builds(query, source_context)

    def resolve(self, query: Query, source_context: SourceContext) -> Package:
        if query.kind == TOOLKIT:
            return cuda.resolve(query, source_context)
        if query.kind == GCC.name:
            return gcc.resolve(query, source_context)
        return libraries.resolve(query, source_context)

    def is_sites_own(self, source_context: SourceContext) -> bool:
        from gpusetup.products.sources.conda.location import ForbiddenChannelError  # noqa: PLC0415

        try:
            return get_channel_url(source_context).options.is_users_server
        except ForbiddenChannelError:
            return False
        except UsageError:  # The settings may name a channel, but cannot be used.
            return True

    def find_toolkit_files(
        self, release: str, names: Sequence[str], platform: str, source_context: SourceContext
    ) -> dict[str, list[Artifact]]:
        return cuda.find_files(release, names, platform, source_context)

    def make_remote(self, artifact: Artifact, mirror: str) -> RemoteFile:
        return make_remote(artifact, mirror)

    def describe_limitations(self, package: Package, kind: str) -> Iterator[Finding]:
        if GUI_PART in package.missing_parts:
            message = f"{self.name}'s build is the one inside Nsight Compute, and has no GUI of its own"
            yield Finding("note", message, "`gpusetup open REPORT` shows the timeline in Nsight Compute's.")
            return
        if "compiler" in package.missing_parts:
            message = f"{self.name} has only the runtime libraries of CUDA {package.version}"
            fix = "The source nvidia has the whole toolkit."
            yield Finding("warning", f"{message}: no nvcc and no headers", fix)
            return
        yield from super().describe_limitations(package, kind)


SOURCE = CondaForge()
