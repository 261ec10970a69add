"""The plan format: every key, with its shape and its description.

`shapes.py` explains shapes. The loader checks plans against these, and the JSON Schema and the manual's
reference page are generated from them.
"""

from msgspec.structs import replace

from gpusetup.common import versions
from gpusetup.model.package import SOURCE_NAMES
from gpusetup.model.plan import LATEST, LINK_MODES, TARGET_PLACEHOLDER, VERSION_PLACEHOLDER
from gpusetup.model.receipt import TOOLKIT
from gpusetup.plan.shapes import ListOf, MappingOf, Record, Shape, Text, TextOrLongForm
from gpusetup.products.kinds import KINDS, SHORT_NAMES

# These are the placeholders for ${target} and ${version}, which only some keys accept.
_TARGET_AND_VERSION = (TARGET_PLACEHOLDER, VERSION_PLACEHOLDER)

_SINGLE_LINE = r"[^\n\r]+"
_NOT_A_URL = r"(?!.*://)[^\n\r]+"

_ANY_TEXT = Text(pattern=r"[\s\S]*", placeholders=_TARGET_AND_VERSION)
_POSSIBLY_PRIVATE_TEXT = Text(pattern=r"[\s\S]*", placeholders=_TARGET_AND_VERSION, may_be_private=True)
_PATH = Text("a path", _NOT_A_URL, is_path=True)
_PATH_WITH_PLACEHOLDERS = Text("a path", _NOT_A_URL, is_path=True, placeholders=_TARGET_AND_VERSION)
_NUMERIC_VERSION = Text("a version such as 12.9", r"[0-9]{1,9}(\.[0-9]{1,9}){0,4}")
_REQUESTED_VERSION = Text(
    f"a version such as 12.9, or {LATEST}",
    f"{versions.PASTED_PATTERN}|{LATEST}",
    convert=versions.strip_suffix,
)
_SOURCE = Text(choices=SOURCE_NAMES)
_BOOLEAN = Text(
    "true or false",
    "true|True|TRUE|yes|Yes|on|false|False|FALSE|no|No|off",
    convert=lambda text: text.lower() in ("true", "yes", "on"),
)
_ENV_NAME = Text("a name of letters, digits and _", "[A-Za-z_][A-Za-z0-9_]*")
_ENV = MappingOf(_ENV_NAME, _POSSIBLY_PRIVATE_TEXT)
_COMMAND = TextOrLongForm(Text("a command", verbatim=True), ListOf(_ANY_TEXT))

COMPONENT_NAME = Text("a name of letters, digits, `.`, `_`, `+` and `-`", r"\w[\w.+-]{0,59}")
_VARIABLE_NAME = Text("a name of letters, digits, _ and -", "[A-Za-z_][A-Za-z0-9_-]*")

_DOWNLOAD = Record(
    {
        "url": (
            ListOf(Text("a URL", _SINGLE_LINE, convert=str.strip, placeholders=(VERSION_PLACEHOLDER,))),
            "A URL, or mirrors of one file.",
        ),
        "path": (
            Text(
                "a path; a URL goes under `url`",
                _NOT_A_URL,
                is_path=True,
                placeholders=(VERSION_PLACEHOLDER,),
            ),
            "A local file.",
        ),
        "sha256": (Text("64 hexadecimal digits", "[0-9a-fA-F]{64}", convert=str.lower), "Its checksum."),
        "strip": (
            Text("a whole number", "[0-9]{1,2}", convert=int),
            "Leading directories to drop, for `custom`.",
        ),
        "var": (_ENV_NAME, "Do not unpack it; give steps its path in this variable."),
    }
)
_FILE = Record(
    {
        "text": (_POSSIBLY_PRIVATE_TEXT, "The content."),
        "mode": (
            Text("a mode such as 0755", "(0o?)?[4-7][0-7]{2}", convert=lambda text: int(text, 8)),
            "Its permissions; by default 0644, or 0600 if it holds a private value.",
        ),
    },
    required=("text",),
)
_STEP = Record(
    {
        "run": (_COMMAND, "A string for `sh -c` (on Windows, for cmd), or a list of arguments."),
        "creates": (
            _PATH_WITH_PLACEHOLDERS,
            "The path that it makes; the step is skipped while that exists.",
        ),
        "unless": (_COMMAND, "A command; the step is skipped when it succeeds."),
        "requires": (
            ListOf(Text()),
            "Programs that must be on PATH; a missing one is named before any download.",
        ),
        "undo": (_COMMAND, "What uninstall runs."),
        "env": (_ENV, "Variables for this step."),
        "cwd": (_PATH_WITH_PLACEHOLDERS, "Its working directory; the plan's by default."),
        "timeout": (
            Text("a number of seconds", "[1-9][0-9]{0,6}", convert=int),
            "Its time limit in seconds; 3600 by default.",
        ),
    },
    required=("run",),
)
_SIGNING = Record(
    {"key": (_PATH, "The private key."), "cert": (_PATH, "The certificate.")},
    required=("key", "cert"),
)

_Keys = dict[str, tuple[Shape, str]]  # the shape and the description of each key
_COMMON_KEYS: _Keys = {
    "kind": (Text(choices=(*KINDS, *SHORT_NAMES)), "What it is; the component's name by default."),
    "version": (_REQUESTED_VERSION, "12.9.1; 12.9 or 12 for the newest of those; or `latest`."),
    "source": (_SOURCE, "Where its files come from."),
    "downloads": (ListOf(_DOWNLOAD), "These files instead of a source's."),
    "files": (
        MappingOf(_PATH_WITH_PLACEHOLDERS, TextOrLongForm(_POSSIBLY_PRIVATE_TEXT, _FILE)),
        "Files to write, by path.",
    ),
    "steps": (ListOf(_STEP), "Commands to run once its files are in place."),
    "env": (_ENV, "Variables added to its environment."),
    "needs": (ListOf(COMPONENT_NAME), "Components that come first."),
    "packages": (
        ListOf(Text("a package's name", r"[A-Za-z0-9]([\w+.:-]{0,200}[\w+])?")),
        "The distribution's packages that it needs, for apt or dnf to install.",
    ),
}
_TARGET_KEYS: _Keys = {
    "target": (
        Text("a path", _NOT_A_URL, is_path=True, placeholders=(VERSION_PLACEHOLDER,)),
        "The directory that it goes in.",
    ),
    "links": (
        MappingOf(
            _PATH_WITH_PLACEHOLDERS,
            Text("a path inside the target", _SINGLE_LINE, placeholders=_TARGET_AND_VERSION),
        ),
        "Symlinks (on Windows, launchers and junctions), each written `LINK: path inside the target`.",
    ),
}
_LIBRARY_KEYS: _Keys = {
    "into": (
        Text("a component or a path", _SINGLE_LINE),
        "A toolkit to put it in: a component, or a path with a /.",
    ),
    "cuda": (_NUMERIC_VERSION, "The CUDA version that its build must suit."),
}
_DRIVER_KEYS: _Keys = {
    "modules": (
        Text(choices=("open", "proprietary")),
        "Which kernel modules; what the GPU needs by default.",
    ),
    "server": (_BOOLEAN, "Prefer Ubuntu's `-server` packages, even if its desktop release is newer."),
    "dkms": (
        _BOOLEAN,
        "Build the modules for each new kernel. With packages, false takes Ubuntu's prebuilt, signed ones.",
    ),
    "opengl": (_BOOLEAN, "Install the OpenGL files; by default only from a runfile."),
    "kernel_modules": (_BOOLEAN, "False installs user space only."),
    "signing": (_SIGNING, "Keys that sign the modules, for Secure Boot."),
    "disable_nouveau": (_BOOLEAN, "Blacklist nouveau, rebuild the initramfs and ask for a reboot."),
    "profiling": (Text(choices=("admins", "all-users")), "Who may read the GPU's performance counters."),
    "replace": (
        _BOOLEAN,
        "Replace a driver that gpusetup did not install, with one that comes the same way.",
    ),
    "persistenced": (_BOOLEAN, "Run the persistence daemon."),
    "options": (
        MappingOf(
            Text(
                "a parameter of one of NVIDIA's modules, such as nvidia-drm.modeset",
                r"(nvidia[a-z_-]*\.)?[A-Za-z]\w*",
            ),
            Text("a value of letters, digits and `_=;,.:/+-`", r"[A-Za-z0-9_=;,.:/+-]+"),
        ),
        "Parameters of the module `nvidia`, or of another as in `nvidia-drm.modeset`.",
    ),
    "args": (ListOf(Text()), "More arguments for NVIDIA's installer."),
}

# The loader treats two of these keys specially. It reads `vars` before any other key, and it converts each
# of the `components` with the shape of that component's kind.
PLAN = Record(
    {
        "format": (Text("1, the only format that this gpusetup reads", "1"), "The plan format."),
        "name": (Text("a name", _SINGLE_LINE), "The plan's identity; its real path by default."),
        "vars": (MappingOf(_VARIABLE_NAME, _ANY_TEXT), "Values for ${name}; --set overrides them."),
        "public": (
            ListOf(replace(_VARIABLE_NAME, verbatim=True)),
            "Variables whose values other users may read: of `vars`, of `env`, or of your environment.",
        ),
        "prefix": (_PATH, "The parent of default targets."),
        "source": (_SOURCE, "Where files come from, unless a component says otherwise."),
        "link_mode": (Text(choices=LINK_MODES), "How files are taken from another install that has them."),
        "modulefiles": (_PATH, "A directory in which each component gets a modulefile."),
        "for": (
            Text(
                'a framework and its version, such as "tensorflow 2.1"',
                r"[A-Za-z][\w-]*[ =]+[0-9][0-9.]*(\+\w+)?",
            ),
            "A framework that the stack must suit.",
        ),
        "components": (MappingOf(COMPONENT_NAME, _ANY_TEXT), "What to install, by name."),
    },
    required=("components",),
)


def component_shape(kind_name: str) -> Record:
    """Return the keys that a component of this kind accepts."""
    if kind_name == "driver":
        return Record(_COMMON_KEYS | _DRIVER_KEYS, required=("version",))

    kind = KINDS[kind_name]
    keys = dict(_COMMON_KEYS)
    if not kind.is_file_tree:
        # The package manager installs such a kind, so it cannot come from the plan's own files.
        del keys["downloads"]
        default = "always the driver's" if kind.matches_leader_version else f"`{LATEST}` by default"
        keys["version"] = (_REQUESTED_VERSION, f"Its version; {default}.")
        return Record(keys)

    keys |= _TARGET_KEYS
    if kind.is_library:
        keys |= _LIBRARY_KEYS
    if kind.parts:
        keys["parts"] = (ListOf(Text(choices=kind.parts)), "Which parts to install.")
    if kind.gui:
        keys["desktop"] = (_BOOLEAN, "Add its GUI to the desktop's menu, with its types of report.")
    if kind_name == TOOLKIT:
        keys["host_compiler"] = (
            Text("a component or a path", _SINGLE_LINE),
            "The g++ for nvcc: a `gcc` component, or a path with a /. By default, any that suits.",
        )
    if kind_name == "custom":
        keys["version"] = (Text("a version", r"\w[\w.+~-]{0,59}"), "A label for this version.")
        return Record(keys)
    return Record(keys, required=("version",))
