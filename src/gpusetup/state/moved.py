"""A receipt that is found in another folder than the one it names."""

import os

from msgspec.structs import replace

from gpusetup.model.receipt import Receipt, StepRecord
from gpusetup.paths import absolute, is_inside, key_for
from gpusetup.system.files import nearest_folder


def was_moved(receipt: Receipt, target: str) -> bool:
    """Rather than copied: it is no longer at its own target, or that is another way to the same folder."""
    if os.path.realpath(receipt.copy_path) != receipt.copy_path or not os.path.exists(receipt.copy_path):
        return True
    return os.path.samefile(receipt.target, target)


def as_moved(receipt: Receipt, target: str) -> Receipt:
    """With every path that went along. What its links lead to stays as it is on the disk, until an apply."""
    old_root, new_root = receipt.target, target
    while os.path.basename(old_root) == os.path.basename(new_root) and _is_gone(os.path.dirname(old_root)):
        old_root, new_root = os.path.dirname(old_root), os.path.dirname(new_root)

    def moved(path: str) -> str:
        return new_root + path.removeprefix(old_root) if is_inside(path, old_root) else path

    def moved_step(step: StepRecord) -> StepRecord:
        folders = tuple(map(moved, step.folders))
        return replace(
            step, plan=moved(step.plan), creates=moved(step.creates), folders=folders, cwd=moved(step.cwd)
        )

    def moved_key(key: str) -> str:
        return key_for(target, moved(absolute(receipt.target, key)))

    return replace(
        receipt,
        target=target,
        into=moved(receipt.into),
        plans={
            moved(plan): replace(one, paths=tuple(map(moved, one.paths)))
            for plan, one in receipt.plans.items()
        },
        requests={moved(plan): request for plan, request in receipt.requests.items()},
        needs=tuple((moved(folder), slot) for folder, slot in receipt.needs),
        links={moved(path): claim for path, claim in receipt.links.items()},
        displaced={moved(path): backup for path, backup in receipt.displaced.items()},
        steps=tuple(
            replace(moved_step(one), touched=tuple(map(moved_key, one.touched))) for one in receipt.steps
        ),
        files={moved_key(key): entry for key, entry in receipt.files.items()},
    )


def _is_gone(folder: str) -> bool:
    return nearest_folder(folder) != folder
