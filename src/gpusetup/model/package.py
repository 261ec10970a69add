"""A component pinned to exact files."""

from msgspec import Struct


class Artifact(Struct, frozen=True, omit_defaults=True):
    """Receipts and lock files store these, so they hold no secret and their fields never change."""

    name: str
    origin: str = ""  # an address without password or query, or a local file's absolute path
    sha256: str = ""  # empty until an unpinned download has been seen
    size: int | None = None
    strip: int = 0
    var: str = ""

    @property
    def is_local(self) -> bool:
        return self.origin.startswith("/")


OWN_DOWNLOADS = "downloads"  # stands for the source when a plan names its own files
ADOPTED = "adopted"  # and this, when the files were there already
PRESENT = "this machine"  # and this, for a driver that is there and stays as it is


class Package(Struct, frozen=True, omit_defaults=True):
    """Receipts and lock files store these, so their fields never change."""

    version: str
    source: str
    platform: str
    artifacts: tuple[Artifact, ...] = ()
    parts: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()  # default parts that the source does not have
    cuda: str = ""  # what a library was built for
    licence: str = ""
