"""The machine as it is or, during a preview, as the components before this one would leave it."""

import os
import stat
from contextlib import suppress

from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.model.tree import FOLDER, OWN_FOLDER, Entry
from gpusetup.paths import key_for
from gpusetup.state.receipts import State, read_state
from gpusetup.system.files import GONE, changed_at, sha256_of, status_of

_USUAL_MODES = (0o644, 0o755)


class Machine:
    def __init__(self, state_folder: str) -> None:
        self.state_folder = state_folder
        self.state: State = read_state(state_folder)
        self._assumed: dict[str, Entry | None] = {}
        self._folders = {"": True}

    def copy(self) -> "Machine":
        twin = object.__new__(Machine)
        twin.state_folder, twin._assumed, twin._folders = self.state_folder, {}, {"": True}
        twin.state = State(dict(self.state.receipts), [], set(self.state.taken_up))
        return twin

    def assume(self, install: InstallId, receipt: Receipt | None, paths: dict[str, Entry | None]) -> None:
        """Go on as if these changes were made."""
        self._assumed |= paths
        self._folders = {"": True}
        self.state.taken_up.discard(install)
        if receipt:
            self.state.receipts[install] = receipt
        else:
            self.state.receipts.pop(install, None)

    def look(self, path: str, recorded: Entry | None = None, since: int = 0) -> Entry | None:
        """What is at a path. Nothing is, if the way there leads through a link.

        A file is taken for `recorded`, unread, if its size and time agree and its inode has not
        changed after `since`. Unlike the modification time, that cannot be set back.
        """
        if path in self._assumed:
            return self._assumed[path]
        if not self.is_folder(path.rpartition("/")[0]):
            return None
        status = status_of(path)
        if status is None:
            return None
        if status.type != "file":
            return Entry(status.type, to=status.to)
        if recorded is None:
            return Entry(size=status.size, mode=status.mode)
        mode = status.mode
        # Who may read or write an ordinary file is its administrator's choice; whether it runs is not.
        if recorded.mode in _USUAL_MODES:
            mode = 0o755 if mode & stat.S_IXUSR else 0o644
        untouched = status.size == recorded.size and status.mtime == recorded.mtime
        if untouched and status.changed_at <= since and mode == recorded.mode:
            return recorded
        return Entry("file", sha256_of(path), status.size, mode, status.mtime)

    def is_folder(self, path: str) -> bool:
        if path not in self._folders:
            self._folders[path] = (self.look(path) or Entry()).type == "folder"
        return self._folders[path]

    def children(self, folder: str) -> list[str]:
        names: list[str] = []
        with suppress(*GONE):
            names = [name for name in os.listdir(folder) if not name.startswith(f"{OWN_FOLDER}-")]
        return sorted(path for name in names if self._assumed.get(path := f"{folder}/{name}", FOLDER))

    def others(self, install: InstallId) -> list[Receipt]:
        return [receipt for other, receipt in self.state.receipts.items() if other != install]


def owner_of(path: str, receipts: list[Receipt]) -> Receipt | None:
    for receipt in receipts:
        entry = receipt.files.get(key_for(receipt.target, path))
        if (entry and not entry.borrowed) or path in receipt.links or path == receipt.copy_path:
            return receipt
    return None


def written_at(receipt: Receipt) -> int:
    """When the receipt's copy took its place, which is after every file that it lists."""
    return changed_at(receipt.copy_path)
