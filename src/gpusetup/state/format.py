"""Every file that gpusetup stores, as JSON: receipts, listings, journals and lock files.

What a release wrote must open in every later one. So these structs only ever gain fields with defaults,
and the program's own classes are converted at the edge, where they are free to change. A change that
an older release would misread needs a higher format, which that release then refuses.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from gpusetup.errors import RefusedError, StateError
from gpusetup.model.package import ADOPTED, RUNFILE_DRIVER, SYSTEM_PACKAGES, Artifact, Locks, Package, Pin
from gpusetup.model.receipt import Claim, DriverRecord, Earlier, PackagesRecord, Receipt, Share, StepRecord
from gpusetup.model.tree import Entry, Listing, Tree
from gpusetup.paths import is_absolute, spelled
from gpusetup.proof import likely_added
from gpusetup.system.names import fault_in

FORMAT = 1
WITH_PACKAGES = 2  # a receipt's, since an older release would forget them at uninstall
T = TypeVar("T")
_IMPLIED_INSTALLERS = {"driver": RUNFILE_DRIVER}  # by kind, since the first receipts name none


class NewerFormat(StateError):
    pass


class _Stored(Struct, frozen=True, omit_defaults=True):
    pass


class _Versioned(_Stored, frozen=True):
    format: int


class _Artifact(_Stored, frozen=True):
    name: str
    origin: str = ""
    sha256: str = ""
    size: int | None = None
    strip: int = 0
    var: str = ""


class _Release(_Stored, frozen=True):
    version: str
    source: str
    platform: str
    artifacts: tuple[_Artifact, ...] = ()
    parts: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()
    cuda: str = ""
    licence: str = ""
    installer: str = ""  # left out where the kind implies it


class _Entry(_Stored, frozen=True, gc=False):
    type: Literal["file", "link", "folder", "special"] = "file"
    sha256: str = ""
    size: int = 0
    mode: int = 0o644
    mtime: int = 0
    to: str = ""
    origin: Literal["archive", "plan", "step"] = "archive"
    patched: str = ""
    borrowed: bool = False
    doubtful: bool = False


class _Claim(_Stored, frozen=True):
    to: str
    rank: int = 0
    before: str = ""


class _Step(_Stored, frozen=True):
    id: str
    summary: str
    plan: str
    state: Literal["started", "done", "retired"] = "started"
    creates: str = ""
    folders: tuple[str, ...] = ()
    undo: str | tuple[str, ...] = ""
    env: dict[str, str] = {}
    cwd: str = ""
    timeout: int = 3600
    touched: tuple[str, ...] = ()
    seen_at: int = 0  # only the first receipts have it, whose steps' files were told by their times


class _Driver(_Stored, frozen=True):
    tried: tuple[str, ...] = ()
    unfinished: bool = False
    kernel_modules: bool = True
    nouveau_off_at: str = ""
    leftovers: tuple[str, ...] = ()


class _Packages(_Stored, frozen=True):
    wanted: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    had_settings: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    replaced: dict[str, str] = {}
    users: tuple[str, ...] = ()
    enabled: str = ""
    unfinished: bool = False


class _Earlier(_Stored, frozen=True):
    release: _Release
    request: dict[str, Any]


class _Receipt(_Stored, frozen=True):
    format: int
    name: str
    kind: str
    target: str
    release: _Release
    mount: str = ""
    into: str = ""
    plans: dict[str, tuple[str, ...]] = {}  # paths, which begin with /, and the names of variables
    requests: dict[str, dict[str, Any]] = {}
    previous: _Earlier | None = None
    host_compiler: str = ""
    needs: tuple[tuple[str, str], ...] = ()
    env: dict[str, str] = {}
    links: dict[str, _Claim] = {}
    displaced: dict[str, str] = {}
    steps: tuple[_Step, ...] = ()
    driver: _Driver = _Driver()
    packages: _Packages | None = None
    files: dict[str, _Entry] = {}


class _Listing(_Stored, frozen=True):
    format: int
    size: int
    entries: dict[str, _Entry | None]


class _Pin(_Stored, frozen=True):
    kind: str
    release: _Release


class _Lock(_Stored, frozen=True):
    format: int
    components: dict[str, _Pin]
    more_platforms: list[dict[str, _Pin]] = []


class Move(_Stored, frozen=True):
    """With neither `staged` nor `spare`, an empty folder is made."""

    path: str
    staged: str = ""  # what is to stand at the path
    spare: str = ""  # where what stands there goes


class Mark(_Stored, frozen=True, array_like=True, gc=False):
    """A file's checksum, or a link's text."""

    sha256: str = ""
    to: str = ""


class Journal(Struct):
    format: int
    work: list[str] = []  # private folders, to be cleared away in the end
    moves: list[Move] = []
    emptied: list[str] = []  # folders to remove in the end, if nothing is left in them
    mounts: dict[str, str] = {}  # the mount point that each work folder is on
    placed: dict[str, Mark] | None = None  # each file and link that is put in place; None in old journals


# Each decoder raises ValueError for a damaged file.


def decode_receipt(data: bytes, path: str) -> Receipt:
    stored = _decode(data, path, _Receipt, newest=WITH_PACKAGES)
    _check_paths(stored)
    earlier = stored.previous
    return Receipt(
        name=stored.name,
        kind=stored.kind,
        target=stored.target,
        package=_package(stored.release, stored.kind),
        mount=stored.mount,
        into=stored.into,
        plans={plan: _share(asked) for plan, asked in stored.plans.items()},
        requests=stored.requests,
        previous=Earlier(_package(earlier.release, stored.kind), earlier.request) if earlier else None,
        host_compiler=stored.host_compiler,
        needs=stored.needs,
        env=stored.env,
        links={at: Claim(**asdict(claim)) for at, claim in stored.links.items()},
        displaced=stored.displaced,
        steps=_steps(stored),
        driver=DriverRecord(**asdict(stored.driver)),
        packages=PackagesRecord(**asdict(stored.packages or _Packages())),
        files=_files(stored),
    )


def encode_receipt(receipt: Receipt) -> bytes:
    earlier = receipt.previous
    has_packages = receipt.packages != PackagesRecord() or receipt.package.installer == SYSTEM_PACKAGES
    stored = _Receipt(
        format=WITH_PACKAGES if has_packages else FORMAT,
        name=receipt.name,
        kind=receipt.kind,
        target=receipt.target,
        release=_release(receipt.package, receipt.kind),
        mount=receipt.mount,
        into=receipt.into,
        plans={plan: (*share.paths, *share.variables) for plan, share in receipt.plans.items()},
        requests=receipt.requests,
        previous=_Earlier(_release(earlier.package, receipt.kind), earlier.request) if earlier else None,
        host_compiler=receipt.host_compiler,
        needs=receipt.needs,
        env=receipt.env,
        links={at: _Claim(**asdict(claim)) for at, claim in receipt.links.items()},
        displaced=receipt.displaced,
        steps=tuple(_Step(**asdict(step)) for step in receipt.steps),
        driver=_Driver(**asdict(receipt.driver)),
        packages=_Packages(**asdict(receipt.packages)) if has_packages else None,
        files={key: _entry(_Entry, entry) for key, entry in receipt.files.items()},
    )
    return _encode(stored) + b"\n"


def decode_listing(data: bytes, path: str) -> Listing:
    stored = _decode(data, path, _Listing)
    if any(not name or name[0] == "/" or "/../" in f"/{name}/" or fault_in(name) for name in stored.entries):
        raise ValueError("a path in it would leave the target")
    return Listing(
        stored.size, {name: _entry(Entry, one) if one else None for name, one in stored.entries.items()}
    )


def encode_listing(listing: Listing) -> bytes:
    entries = {name: _entry(_Entry, one) if one else None for name, one in listing.entries.items()}
    return _encode(_Listing(FORMAT, listing.size, entries))


def decode_locks(data: bytes, path: str) -> Locks:
    stored = _decode(data, path, _Lock)
    locks: Locks = {}
    for pins in (stored.components, *stored.more_platforms):
        for name, pin in pins.items():
            locks.setdefault(pin.release.platform, {})[name] = Pin(pin.kind, _package(pin.release, pin.kind))
    return locks


def encode_locks(locks: Locks) -> bytes:
    first, *more = [
        {name: _Pin(pin.kind, _release(pin.package, pin.kind)) for name, pin in lock.items()}
        for lock in locks.values()
    ]
    return msgspec.json.format(_encode(_Lock(FORMAT, first, more))) + b"\n"


def decode_journal(data: bytes, path: str) -> Journal:
    return _decode(data, path, Journal)


def encode_journal(journal: Journal) -> bytes:
    return _encode(journal)


def _decode(data: bytes, path: str, shape: type[T], newest: int = FORMAT) -> T:
    try:
        found = msgspec.json.decode(data, type=_Versioned).format
        if found > newest:
            message = f"{path} has format {found}, from a newer gpusetup; this one reads up to {newest}"
            raise NewerFormat(message, "Upgrade gpusetup.")
        return msgspec.json.decode(data, type=shape)
    except msgspec.DecodeError as error:
        raise ValueError(error) from None


def _encode(stored: Struct) -> bytes:
    try:
        return msgspec.json.encode(stored)
    except UnicodeEncodeError as error:
        raise RefusedError(f"{error.object!r} is not UTF-8, so it cannot be recorded", "Rename it.") from None


def _check_paths(receipt: _Receipt) -> None:
    if not re.fullmatch(r"[\w-]+", receipt.kind) or "/" in spelled(
        receipt.name
    ):  # its file is named after them
        raise ValueError("its kind or name is not a word")
    if not all(map(is_absolute, [receipt.target, *receipt.links, *receipt.displaced])):
        raise ValueError("a path in it is not absolute")
    packages = receipt.packages or _Packages()
    if not all(name[:1].isalnum() for name in (*packages.added, *packages.held)):  # or it were an option
        raise ValueError("a package in it has no proper name")
    for path in [receipt.target, *receipt.links, *receipt.displaced, *receipt.files]:
        if not path or "\0" in path or "/../" in f"/{spelled(path)}/":
            raise ValueError(f"it holds the path {path!r}")


def _entry(shape: Callable[..., T], entry: Entry | _Entry) -> T:
    return shape(
        type=entry.type,
        sha256=entry.sha256,
        size=entry.size,
        mode=entry.mode,
        mtime=entry.mtime,
        to=entry.to,
        origin=entry.origin,
        patched=entry.patched,
        borrowed=entry.borrowed,
        doubtful=entry.doubtful,
    )


def _files(receipt: _Receipt) -> Tree:
    """The first receipts mark nothing as doubtful, so that is made up for here."""
    files = {key: _entry(Entry, entry) for key, entry in receipt.files.items()}
    doubtful = set()
    if receipt.release.source == ADOPTED:
        doubtful = likely_added({key: one.mtime / 1e9 for key, one in files.items() if one.type == "file"})
    if any(step.seen_at for step in receipt.steps):
        made = (key for key, one in files.items() if one.origin == "step" and one.type != "folder")
        doubtful |= {key for key in made if files[key].patched or len(receipt.steps) > 1}
    return files | {key: replace(files[key], doubtful=True) for key in doubtful}


def _step(step: _Step) -> StepRecord:
    fields = asdict(step)
    del fields["seen_at"]
    return StepRecord(**fields)


def _steps(receipt: _Receipt) -> tuple[StepRecord, ...]:
    steps = tuple(map(_step, receipt.steps))
    if not steps or any(step.touched for step in steps):
        return steps
    # The first receipts tell what was patched, but not by which step. One with no guard is likeliest.
    patched = tuple(key for key, entry in receipt.files.items() if entry.patched)
    current = [step for step in steps if step.state != "retired"] or list(steps)
    suspects = [step for step in current if not step.creates] or current
    return tuple(replace(step, touched=patched) if step in suspects else step for step in steps)


def _share(asked: tuple[str, ...]) -> Share:
    paths = tuple(word for word in asked if is_absolute(word))
    return Share(paths, tuple(word for word in asked if not is_absolute(word)))


def _package(release: _Release, kind: str) -> Package:
    fields = asdict(release)
    fields["artifacts"] = tuple(Artifact(**asdict(artifact)) for artifact in release.artifacts)
    fields["installer"] = release.installer or _IMPLIED_INSTALLERS.get(kind, "")
    return Package(**fields)


def _release(package: Package, kind: str) -> _Release:
    fields = asdict(package)
    fields["artifacts"] = tuple(_Artifact(**asdict(artifact)) for artifact in package.artifacts)
    if package.installer == _IMPLIED_INSTALLERS.get(kind):
        del fields["installer"]
    return _Release(**fields)
