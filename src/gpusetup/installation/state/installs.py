"""The receipts of all installs on a machine, and the questions that concern several of them."""

import os
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.common.errors import Finding
from gpusetup.common.paths import is_absolute, key_of_path, parents
from gpusetup.installation.state.moved import relocate_receipt, was_moved
from gpusetup.installation.state.receipts import (
    find_differing_copy,
    find_other_state_owner,
    list_receipt_files,
    read_receipt_copy,
    read_receipts_by_path,
    receipt_path,
)
from gpusetup.model.plan import AD_HOC_PLAN
from gpusetup.model.receipt import InstallId, Receipt
from gpusetup.model.tree import RECEIPT_DIR
from gpusetup.system.files import glob_in, read_ctime
from gpusetup.system.identity import is_root
from gpusetup.system.owners import find_untrusted_owner
from gpusetup.system.path_rules import to_launcher_path

_InstallIds = dict[InstallId, None]  # a set that keeps its order


class Installs(Struct):
    """The receipts in the state directory, and those that have been found in targets since."""

    state_dir: str
    receipts: dict[InstallId, Receipt] = {}
    unreadable: list[Finding] = []  # a warning for each receipt that cannot be read
    rediscovered: set[InstallId] = set()  # the installs that are known only from the copy in their target
    # The uid of each install's owner, where that is another user. Such installs are read but never changed.
    other_owners: dict[InstallId, int] = {}
    # For each install whose target now holds a different install, the receipt that is there.
    replaced_by_other: dict[InstallId, Receipt] = {}
    _moved_from: dict[InstallId, InstallId] = {}
    # These indexes only ever grow, so all copies share them. `_existing` filters out what has gone.
    _by_target: dict[str, _InstallIds] = {}
    _by_outside_path: dict[str, _InstallIds] = {}
    _by_dependency: dict[InstallId, _InstallIds] = {}

    def copy(self) -> "Installs":
        return replace(self, receipts=dict(self.receipts), rediscovered=set(self.rediscovered))

    def add(self, receipt: Receipt) -> None:
        install_id = receipt.id
        self.receipts[install_id] = receipt
        self._by_target.setdefault(receipt.target, {})[install_id] = None
        launchers = [to_launcher_path(path, claim.to) for path, claim in receipt.links.items()]
        for path in (*receipt.links, *launchers, *filter(is_absolute, receipt.files)):
            self._by_outside_path.setdefault(path, {})[install_id] = None
        for dependency in receipt.dependencies:
            self._by_dependency.setdefault(dependency, {})[install_id] = None

    def record(self, install_id: InstallId, receipt: Receipt | None) -> None:
        """Note in memory that an install's receipt has been written or, with None, removed."""
        self.rediscovered.discard(install_id)
        # Copies share this dict, so it is replaced and not edited.
        self.replaced_by_other = {
            other_id: copy for other_id, copy in self.replaced_by_other.items() if other_id != install_id
        }
        if receipt:
            self.add(receipt)
        else:
            self.receipts.pop(install_id, None)

    def rediscover(self, target: str) -> None:
        """Load the receipts in a target that the state directory lacks, or has under another target."""
        for path in glob_in(f"{target}/{RECEIPT_DIR}", "*.json"):
            slot = os.path.basename(path).removesuffix(".json")
            install_id = (target, slot)
            if install_id in self.receipts:
                continue
            receipt = read_receipt_copy(path)
            if not receipt or receipt.slot != slot:
                continue
            names_other_target = receipt.target != target
            if names_other_target and not was_moved(receipt, target):
                continue  # The user copied the directory, so it is theirs.
            other_owner = find_untrusted_owner(path)
            if other_owner is None:
                self.rediscovered.add(install_id)
            else:
                self.other_owners[install_id] = other_owner
            if names_other_target:
                if other_owner is None and receipt.id in self.receipts:
                    del self.receipts[receipt.id]
                    self._moved_from[install_id] = receipt.id
                receipt = relocate_receipt(receipt, target)
            self.add(receipt)

    def reread(self, targets: Collection[str]) -> bool:
        """Load what a run with another state directory did at these targets. Return whether it did any."""
        before = dict(self.receipts)
        for install_id, receipt in before.items():
            if receipt.target not in targets or self.id_before_move(install_id):
                continue
            if install_id in self.rediscovered:
                del self.receipts[install_id]  # It is rediscovered below, if it still exists.
                continue
            copy = find_differing_copy(receipt, receipt_path(self.state_dir, install_id))
            if copy and copy.id == install_id:
                self.add(copy)
        for target in targets:
            self.rediscover(target)
        return self.receipts != before

    def id_before_move(self, install_id: InstallId) -> InstallId | None:
        """Return the id under which the state directory still has an install that was moved, if it does."""
        former_id = self._moved_from.get(install_id)
        # If another install has since taken the former id, the stored receipt is that one's.
        return None if former_id in self.receipts else former_id

    def may_run(self, install_id: InstallId) -> bool:
        """Return whether an install's programs may be run. Root runs none that another user installed."""
        return install_id not in self.other_owners or not is_root()

    def runnable(self) -> dict[InstallId, Receipt]:
        """Return the installs whose programs may be run."""
        return {
            install_id: receipt for install_id, receipt in self.receipts.items() if self.may_run(install_id)
        }

    def of_plans(self, plans: Iterable[str]) -> list[Receipt]:
        """Return the installs of these plans. The ad hoc plan is left out, as its installs are unrelated."""
        names = set(plans) - {AD_HOC_PLAN}
        return [receipt for receipt in self.runnable().values() if names & receipt.plans.keys()]

    def others(self, install_id: InstallId) -> list[Receipt]:
        """Return the other installs that a change to this one must take into account."""
        return [
            receipt for other_id, receipt in self.receipts.items() if self._counts_for(other_id, install_id)
        ]

    def dependents_of(self, install_id: InstallId) -> list[Receipt]:
        """Return the installs that depend on this one, or are inside it."""
        candidates = self._existing(self._by_dependency.get(install_id, ()), install_id)
        return [receipt for receipt in candidates if install_id in receipt.dependencies]

    def owner_of(self, path: str, besides: InstallId | None = None) -> Receipt | None:
        """Return an install that owns a path, if any does."""
        for receipt in self.possible_owners(path, besides):
            if owns(receipt, path):
                return receipt
        return None

    def possible_owners(self, path: str, besides: InstallId | None = None) -> Iterator[Receipt]:
        """Yield the installs that list a path outside their target, or whose target contains it."""
        containing = [self._by_target.get(directory, ()) for directory in (path, *parents(path))]
        return self._existing(chain(self._by_outside_path.get(path, ()), *containing), besides)

    def _existing(self, install_ids: Iterable[InstallId], besides: InstallId | None) -> Iterator[Receipt]:
        for install_id in install_ids:
            if install_id in self.receipts and (not besides or self._counts_for(install_id, besides)):
                yield self.receipts[install_id]

    def _counts_for(self, other_id: InstallId, install_id: InstallId) -> bool:
        """Return whether another receipt may affect an install.

        Anyone can write a receipt, so another user's counts for this user's installs only if it is root's.
        """
        if other_id == install_id:
            return False
        # An install that `other_owners` lacks is this user's, and counts like root's, whose uid is 0.
        return install_id in self.other_owners or self.other_owners.get(other_id, 0) == 0


def read_installs(state_dir: str) -> Installs:
    """Read the receipts in the state directory. Where a target's copy differs, the copy is used."""
    receipts, unreadable = read_receipts_by_path(state_dir)
    installs = Installs(state_dir, unreadable=unreadable)
    for path, receipt in receipts.items():
        copy = find_differing_copy(receipt, path)
        if copy and copy.id == receipt.id:
            receipt = copy
        elif copy:
            installs.replaced_by_other[receipt.id] = copy
        installs.add(receipt)
    other_owner = find_other_state_owner(state_dir)
    if other_owner is not None:
        installs.other_owners = dict.fromkeys(installs.receipts, other_owner)
    return installs


def owns(receipt: Receipt, path: str) -> bool:
    """Return whether an install created a path, as one of its files, its links or its receipt's copy."""
    entry = receipt.files.get(key_of_path(receipt.target, path))
    if entry and not entry.preexisting:
        return True
    return path in receipt.links or path in list_copy_files(receipt)


def list_copy_files(receipt: Receipt) -> tuple[str, ...]:
    """Return the files of a receipt's copy in its target."""
    return list_receipt_files(receipt.copy_in_target)


def written_at(receipt: Receipt) -> int:
    """Return when the receipt's copy was put in place, which is after every file that it lists."""
    return read_ctime(receipt.copy_in_target)
