"""Define `Kind`, the description of one product, and the records that its functions take and return.

A kind only describes. It never changes the disk, so nothing that it does has to be rolled back.

A "tree" is the set of files that an install has, each under its path relative to the target.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from gpusetup.common.errors import Finding, Level
from gpusetup.model.package import Package
from gpusetup.model.tree import Entry, Tree
from gpusetup.products.kinds.trial import Trial

# Maps the path of an entry in an archive to its path in the target, or to None if it is not installed.
PathMapper = Callable[[str], str | None]

GUI_PART = "gui"


class Build(Struct, frozen=True):
    """The build of a product that is installed, and the choices that decide which files its tree has."""

    version: str
    parts: tuple[str, ...]
    platform: str
    # Where a library's headers and shared libraries go, relative to the target. A toolkit has its own places.
    include_dir: str = "include"
    lib_dir: str = "lib"
    # Whether this is a library that is installed into a toolkit's directory.
    is_in_toolkit: bool = False
    from_wheels: bool = False
    from_index: bool = False  # Its files are from PyPI or conda-forge.
    # The CUDA version that a library must be compatible with. If it is empty, that is not checked.
    cuda: str = ""
    # The g++ for nvcc. If it is empty, nvcc uses the one on PATH.
    host_compiler: str = ""
    # Whether the tree is not on disk yet. Its environment then lists every directory that it may have.
    is_preview: bool = False


class DetectedVersion(Struct, frozen=True):
    """A product's version, and the file that it was read from."""

    version: str
    file: str
    was_run: bool = False  # whether the file is a program, which printed the version


class Archive(Struct, frozen=True):
    """The file name and the entries of one download."""

    name: str
    entries: Tree
    strip: int = 0  # the number of leading path components that the plan asks to drop, as tar does


class ModulefileHeader(Struct, frozen=True):
    """What a modulefile for Lmod or Environment Modules declares, apart from its variables."""

    whatis: str = ""  # the description that `module whatis` prints
    conflicts: tuple[str, ...] = ()  # modules that must not be loaded
    prerequisites: tuple[str, ...] = ()  # modules that must be loaded
    bundled: tuple[str, ...] = ()  # modules that need not be loaded, but may not be at another version


class Environment(Struct, frozen=True):
    """The environment variables with which programs find an install."""

    values: dict[str, str] = {}  # variables to set
    paths: dict[str, list[str]] = {}  # for each search path, the directories to put at its front
    modulefile_header: ModulefileHeader = ModulefileHeader()


class PartSelection(Struct, frozen=True):
    """The parts that a plan's `parts` selects, with its groups and dependencies expanded."""

    parts: tuple[str, ...] = ()
    # The parts that a source must offer, if the release has them.
    required: tuple[str, ...] = ()
    # The parts that the release must have, because the plan lists them by name.
    named: tuple[str, ...] = ()
    # The tools that the plan lists by name, of a part that a source may have only some tools of.
    named_tools: tuple[str, ...] = ()
    # Default parts that older receipts and lock files do not list. Those still match the plan.
    later_defaults: tuple[str, ...] = ()

    def is_covered_by(self, package: Package) -> bool:
        """Return whether a package has these parts.

        A part that is not required may be missing if the source does not have it, or if it became a default
        after the package was pinned.
        """
        optional = {*package.missing_parts, *self.later_defaults} - set(self.required)
        has_tools = set(self.named_tools).isdisjoint(package.missing_parts)
        return has_tools and set(self.parts) - optional <= set(package.parts)


class PublishedNames(Struct, frozen=True, kw_only=True):
    """The names under which each source publishes a product."""

    # The directory of its manifests on NVIDIA's site, and its key in those manifests.
    product: str = ""
    component: str = ""
    # Whether its versions are unrelated to the versions in the manifests' file names.
    has_own_versions: bool = False
    # Each set of conda packages that makes up a build. A name that ends in ? is not in every build.
    conda: tuple[str, ...] = ()
    conda_since: str = ""  # the first version whose conda packages can be used
    conda_lacks: tuple[str, ...] = ()  # the parts that those packages do not have
    # For a part, the other packages that it brings along if the channel has them, each with its version.
    conda_extras: dict[str, dict[str, str]] = {}
    # The name of its project on PyPI, before the -cu12 and after it.
    wheel: str = ""
    wheel_suffix: str = ""
    wheels_lack_headers: bool = False
    variants: tuple[str, ...] = ()  # the kinds that are variants of it, and have wheels where it has none
    # The first major CUDA that has such a project. Earlier names are not NVIDIA's, and are never requested.
    wheel_since: int = 11
    # The version from which its wheels for Windows have no import library.
    dlls_only_since: str = ""

    def name_wheel(self, cuda_major: int) -> str:
        """Return the name of its project on PyPI for one major version of CUDA."""
        return f"{self.wheel}-cu{cuda_major}{self.wheel_suffix}"


class BinaryGroup(Struct, frozen=True):
    """Programs and shared libraries that the system's loader must be able to load."""

    patterns: tuple[str, ...]  # globs, relative to the target
    level: Level = "error"  # the level of the finding if one does not load; only `verify` shows a note
    title: str = ""  # what a message calls them; by default, each file's name
    library_dirs: tuple[str, ...] = ()  # globs for the directories that their launcher adds for the loader
    is_gui: bool = False
    # For a library that may be missing, a way to get it that needs no root.
    fix_by_soname: dict[str, str] = {}


class Gui(Struct, frozen=True):
    """A product's graphical program, which is its part `gui`."""

    command: str  # relative to the target
    report_suffixes: tuple[str, ...]  # of the files that it opens; that of its own reports comes first
    locate_icon: Callable[[str], str]  # takes a platform, and returns a path relative to the target
    # A regular expression for the directories that it creates in its own install, and leaves empty.
    created_dirs: str


def to_mime_type(report_suffix: str) -> str:
    return f"application/x-{report_suffix.removeprefix('.')}"


class InvalidProductError(Exception):
    """A tree is not a working copy of the product. The text continues a sentence that begins with "it"."""


_ContentCheck = Callable[[Sequence[Archive], Tree, Build, PartSelection], Iterable[Finding]]


class Kind(Struct, frozen=True, kw_only=True):
    """A product that gpusetup can install. Every default means that the product needs nothing special."""

    # The name that plans and commands use, such as "cudnn".
    name: str
    # The name that messages use, such as "cuDNN".
    title: str
    # For a variant of a product, a sentence that says how it differs from the product itself.
    variant_note: str = ""

    # --- Where it comes from ---

    # The sources that offer it by version. If there are none, a plan must list its downloads.
    sources: tuple[str, ...] = ()
    published: PublishedNames = PublishedNames()
    # The backend that installs its downloads. If it is empty, they are unpacked into a target.
    installer: str = ""

    # --- How it relates to other kinds ---

    # Its leader: the kind that is installed first and decides which build this one takes, such as the driver.
    leader_kind: str = ""
    # Whether its version must be exactly that of the leader.
    matches_leader_version: bool = False
    # Whether it is a library: built for one CUDA version, and able to be installed into a toolkit.
    is_library: bool = False
    # Takes a library's version, and returns the parts that a toolkit must have for the library to work.
    required_toolkit_parts: Callable[[str], tuple[str, ...]] = lambda version: ()
    # Takes a library's version, and returns the parts whose shared libraries it loads when it runs.
    loaded_toolkit_parts: Callable[[str], tuple[str, ...]] = lambda version: ()
    # Whether it loads those only when a function first needs them.
    loads_parts_late: bool = False

    # --- When apt or dnf installs it ---

    # Globs for the packages that carry its version number. They are held at that version.
    held_packages: tuple[str, ...] = ()
    # Globs for those of them of which no other version may be installed while it is held.
    exclusive_packages: tuple[str, ...] = ()
    # The systemd unit that those packages provide.
    systemd_unit: str = ""

    # --- Recognising a copy on disk ---

    # Globs relative to a directory. A match for any of them shows that the product is there.
    marker_globs: tuple[str, ...] = ()
    # A regular expression for the start of every path that can belong to the product. `adopt` takes no other.
    adoptable_paths: str = ""

    # --- Parts and sizes ---

    # Every name that a plan may list under `parts`.
    parts: tuple[str, ...] = ()
    # Expands the names that a plan lists.
    choose_parts: Callable[[tuple[str, ...]], PartSelection] = lambda requested: PartSelection()
    # The smallest possible size of the unpacked tree, as a multiple of the size of its downloads.
    min_unpack_ratio: Callable[[Build], float] = lambda build: 1
    # The typical value of that ratio, for the estimate in a preview. It is 0 if no value is typical.
    typical_unpack_ratio: Callable[[Build], float] = lambda build: 0

    # --- Unpacking ---

    # Whether to extract an entry. It is called while the archive is read, before its other entries are known.
    should_extract: Callable[[str, Build], bool] = lambda path, build: True
    # Whether an entry is itself an archive, which is unpacked in turn.
    is_nested_archive: Callable[[str], bool] = lambda path: False
    # Whether a file that other users cannot read stays so. In NVIDIA's archives such a mode is a mistake.
    keeps_private_modes: bool = False
    # Returns the function that maps an archive's paths to the target's. All of its entries are known by then.
    make_path_mapper: Callable[[Archive, Build], PathMapper] = lambda archive, build: lambda path: None
    # Returns the links, directories and generated files to add, once every archive has been mapped.
    # A generated file is given as its bytes.
    make_extra_entries: Callable[[Tree, Build], dict[str, Entry | bytes]] = lambda tree, build: {}

    # --- Checking ---

    # Returns the globs that the tree must match, each with its name for a message. A dry run checks them too.
    list_required_files: Callable[[Build], dict[str, str]] = lambda build: {}
    # Returns notes and warnings about what the archives turned out to hold, such as missing headers.
    check_contents: _ContentCheck = lambda *_: ()
    # Returns the files that the system's loader must be able to load.
    list_binaries: Callable[[Build], Iterable[BinaryGroup]] = lambda build: ()
    # Returns the version that a directory really holds. Raises InvalidProductError if it is no working copy.
    detect_version: Callable[[str, Build], str] | None = None
    # Returns the trials of the copy in a directory, such as compiling a kernel.
    list_trials: Callable[[str, Build], Iterable[Trial]] = lambda directory, build: ()

    # --- Using it ---

    # Returns the variables that `env`, `exec` and modulefiles set for an install at this target.
    make_environment: Callable[[str, Build], Environment] = lambda target, build: Environment()
    # Its main programs, relative to the target. After an install, gpusetup suggests running the first that
    # exists with `--version`.
    main_commands: tuple[str, ...] = ()
    # The path of its C++ compiler inside the target, if a plan may name it as a `host_compiler`.
    compiler_path: str = ""
    # Returns the programs, relative to the target, that `install` links in the bin directory.
    list_commands_to_link: Callable[[PartSelection], Iterable[str]] = lambda selection: ()
    gui: Gui | None = None
    # For each file that does not work through a link, a glob for the file that the link points to instead.
    link_substitutes: dict[str, str] = {}

    @property
    def has_releases(self) -> bool:
        """Whether sources offer it by version. If not, a plan names its files, and its version is a label."""
        return bool(self.sources)

    @property
    def is_file_tree(self) -> bool:
        """Whether it is a tree of files in a target. If not, an installer decides where its files go."""
        return not self.installer
