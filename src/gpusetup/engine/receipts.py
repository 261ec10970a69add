"""The stored record of one install. This is a file format: add fields with defaults, change none."""

import os
from typing import Literal

import msgspec
from msgspec import Struct

from gpusetup.errors import RefusedError, StateError
from gpusetup.kinds import KINDS
from gpusetup.kinds.kind import Build
from gpusetup.kinds.libraries import toolkit_folders
from gpusetup.sources.release import Release
from gpusetup.tree import OWN_FOLDER, Tree, key_for

FORMAT = 1

InstallId = tuple[str, str]  # the target, and the slot in it


class Claim(Struct, frozen=True, omit_defaults=True):
    """An install's wish for a link. Of the claims on one link, the highest rank holds it."""

    to: str
    rank: int = 0
    before: str = ""  # the foreign link that the first claim replaced


class StepRecord(Struct, frozen=True, omit_defaults=True):
    """A step that was run. It holds no secret."""

    id: str
    summary: str
    plan: str
    seen_at: int = 0  # nanoseconds; when it was last known to be at work
    state: Literal["started", "done", "retired"] = "started"
    creates: str = ""  # which did not exist before it
    folders: tuple[str, ...] = ()  # nor did these, above that path
    undo: str | tuple[str, ...] = ""
    env: dict[str, str] = {}
    cwd: str = ""
    timeout: int = 3600


class DriverRecord(Struct, frozen=True, omit_defaults=True):
    tried: tuple[str, ...] = ()  # the versions that gpusetup ran an installer for
    unfinished: bool = False
    kernel_modules: bool = True
    nouveau_off_at: str = ""  # the boot in which the initramfs was rebuilt without nouveau
    leftovers: tuple[str, ...] = ()  # paths that the installer may make, and that were not there


class Receipt(Struct, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    name: str
    kind: str
    target: str
    release: Release
    into: str = ""  # as the plan wrote it; the target is then a toolkit
    plans: dict[
        str, tuple[str, ...]
    ] = {}  # those that claim it, each with the links, files and env it asks for
    needs: tuple[InstallId, ...] = ()
    env: dict[str, str] = {}
    links: dict[str, Claim] = {}
    displaced: dict[str, str] = {}  # from a path to the backup of what stood there
    steps: tuple[StepRecord, ...] = ()
    driver: DriverRecord = DriverRecord()
    files: Tree = {}

    def asked_by_others(self, plan: str) -> set[str]:
        return {asked for other, wishes in self.plans.items() if other != plan for asked in wishes}

    def unrecorded(self) -> list[StepRecord]:
        """The steps whose work is on disk, but which were cut off before it was listed in `files`."""
        made = (step for step in self.steps if step.creates and os.path.lexists(step.creates))
        return [step for step in made if key_for(self.target, step.creates) not in self.files]

    @property
    def id(self) -> InstallId:
        return self.target, slot(self.kind, self.name)

    @property
    def version(self) -> str:
        return self.release.version

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".rstrip()

    @property
    def copy_path(self) -> str:
        return copy_path(self.id)

    @property
    def build(self) -> Build:
        folders = toolkit_folders(self.target) if self.guest else ("include", "lib")
        return Build(self.version, self.release.parts, self.release.platform, *folders, self.guest)

    @property
    def guest(self) -> bool:
        return bool(self.into)


class NewerFormat(StateError):
    pass


class _Versioned(Struct):
    format: int


def slot(kind: str, name: str) -> str:
    """A target holds one install of each kind, and any number of custom ones."""
    return f"custom-{name}" if kind == "custom" else kind


def copy_path(install: InstallId) -> str:
    return f"{install[0]}/{OWN_FOLDER}/{install[1]}.json"


def encode(receipt: Receipt) -> bytes:
    try:
        return msgspec.json.encode(receipt) + b"\n"
    except UnicodeEncodeError as error:
        raise RefusedError(f"{error.object!r} is not UTF-8, so it cannot be recorded", "Rename it.") from None


def check_format(data: bytes, path: str, known: int) -> None:
    if (found := msgspec.json.decode(data, type=_Versioned).format) > known:
        message = f"{path} has format {found}, from a newer gpusetup; this one reads up to {known}"
        raise NewerFormat(message, "Upgrade gpusetup.")


def read(path: str) -> Receipt:
    try:
        with open(path, "rb") as file:
            data = file.read()
        check_format(data, path, FORMAT)
        receipt = msgspec.json.decode(data, type=Receipt)
        _check(receipt)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        fix = "`gpusetup apply` with its plan, or `gpusetup uninstall TARGET`, uses the copy in the target."
        raise StateError(f"the receipt {path} is damaged: {error}", fix) from None
    return receipt


def _check(receipt: Receipt) -> None:
    if receipt.kind not in KINDS or "/" in receipt.name:
        raise ValueError("it names an unknown kind")
    if not all(map(os.path.isabs, [receipt.target, *receipt.links, *receipt.displaced])):
        raise ValueError("a path in it is not absolute")
    for path in [receipt.target, *receipt.links, *receipt.displaced, *receipt.files]:
        if not path or "\0" in path or "/../" in f"/{path}/":
            raise ValueError(f"it holds the path {path!r}")
