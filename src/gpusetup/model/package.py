"""A component resolved to an exact version and files, and the lock files' record of that."""

from msgspec import Struct

from gpusetup.common.digests import hash_text
from gpusetup.common.paths import is_absolute

SOURCE_NAMES = ("nvidia", "runfile", "conda-forge", "pypi", "system", "auto")  # see products/sources/
INDEX_NAMES = ("pypi", "conda-forge")  # The origin of a file from one of these is NAME:PATH.


class Artifact(Struct, frozen=True):
    """One file to download or read. It holds no secret, so it may be stored."""

    name: str
    origin: str = ""  # a redacted URL, or a local file's absolute path
    sha256: str = ""  # empty for a download without a checksum, until it has been read
    size: int | None = None
    strip: int = 0  # how many leading directories to drop when unpacking
    var: str = ""  # If set, the file is not unpacked: a program gets its path in this environment variable.
    # Whether `origin` also identifies the URL's query. Receipts and locks of 0.1.0 leave most queries out.
    is_exact: bool = False

    @property
    def is_local(self) -> bool:
        return is_absolute(self.origin)

    @property
    def index(self) -> str:
        """The package index that it comes from, or an empty string if it is from none."""
        name, _, _path = self.origin.partition(":")
        return name if name in INDEX_NAMES else ""


def redacted_origin(origin: str) -> str:
    """Return what other users see in place of a plan's own URL: enough to compare it with theirs."""
    return f"redacted:{hash_text(origin)[:16]}"


# The values of `Package.source` for files that come from no source.
OWN_DOWNLOADS = "downloads"  # The plan names the files itself.
ADOPTED = "adopted"  # The files were installed by hand, and `adopt` recorded them.
ALREADY_PRESENT = "this machine"  # A suitable version is installed already, and is left as it is.

# The values of `Package.installer`.
RUNFILE_DRIVER = "runfile-driver"
SYSTEM_PACKAGES = "system-packages"

WINDOWS = "windows-x86_64"
LINUX = ("linux-x86_64", "linux-sbsa")
PLATFORMS = (*LINUX, WINDOWS)


class Package(Struct, frozen=True):
    """The exact version and files that a component was resolved to."""

    version: str
    source: str  # where it is downloaded from, or one of the three values above
    platform: str
    artifacts: tuple[Artifact, ...] = ()
    parts: tuple[str, ...] = ()
    # The default parts that the source does not have, and the tools that it lacks of a part that it has.
    missing_parts: tuple[str, ...] = ()
    cuda: str = ""  # the CUDA version that a library was built for
    licence: str = ""
    # The backend that installs it, if it is not a tree of files. Its target then holds only the receipt.
    installer: str = ""

    @property
    def is_file_tree(self) -> bool:
        """Whether gpusetup puts its files in the target, as opposed to a runfile or a package manager."""
        return not self.installer

    @property
    def sources(self) -> tuple[str, ...]:
        """Return the package's source, and then the other index if `auto` took some files from there."""
        indexes = [artifact.index for artifact in self.artifacts if artifact.index]
        return tuple(dict.fromkeys((self.source, *indexes)))

    @property
    def archives(self) -> list[Artifact]:
        """The artifacts that are unpacked. The others are passed to steps or to an installer."""
        return [artifact for artifact in self.artifacts if not artifact.var]


def is_unpinned(package: Package) -> bool:
    """Return whether a lock file leaves this package's version to the machine that applies the plan."""
    return package.installer == SYSTEM_PACKAGES and not package.version


class Pin(Struct, frozen=True):
    """A lock file's entry for one component."""

    kind: str
    package: Package


Lock = dict[str, Pin]  # by the component's name
Locks = dict[str, Lock]  # by platform
