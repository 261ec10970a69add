"""One edit of the disk, or one command."""

from typing import Literal

from msgspec import Struct

from gpusetup.model.tree import Entry

Action = Literal["create", "replace", "remove", "restore", "keep", "link", "run", "unknown"]


class Edit(Struct, frozen=True):
    """How one path changes on disk."""

    found: Entry | None
    wanted: Entry | None
    save_to: str = ""  # the backup that what was found goes to
    restore_from: str = ""  # the backup that takes its place
    whole: bool = False  # a folder goes with all that is in it, not only once it is empty


class Change(Struct, frozen=True):
    component: str
    action: Action
    path: str
    note: str = ""
    edit: Edit | None = None  # None for a remark on the whole, or on what stays
    minor: bool = False  # implied by the change to its folder, and listed only on request
