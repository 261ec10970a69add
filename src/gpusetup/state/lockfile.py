"""`<plan>.lock`, which pins every file of a plan."""

import os

from gpusetup.errors import PlanError
from gpusetup.model.package import Lock, Locks
from gpusetup.model.plan import Plan
from gpusetup.state.format.locks import decode_locks, encode_locks
from gpusetup.system import disk
from gpusetup.system.files import real_path
from gpusetup.system.names import fault_in

FETCHED_LOCK = "plan.lock"  # its name in a folder written by `fetch --to`
_REMAKE = "Make it afresh with `gpusetup lock --upgrade`."


def lock_path(plan: Plan) -> str:
    """Empty for a plan that has no file."""
    return plan.path and f"{plan.path}.lock"


def read_lock(path: str, platform: str) -> Lock | None:
    """None if there is no such file."""
    return read_locks(path).get(platform, {}) if os.path.exists(path) else None


def read_locks(path: str) -> Locks:
    with open(path, "rb") as file:
        return locks_in(file.read(), path)


def locks_in(data: bytes, path: str) -> Locks:
    try:
        locks = decode_locks(data.decode("utf-8-sig", "replace").encode(), path)
    except ValueError as error:
        raise PlanError(f"{path} is damaged: {error}", _REMAKE) from None
    pins = (pin for lock in locks.values() for pin in lock.values())
    for artifact in (artifact for pin in pins for artifact in pin.package.artifacts):
        is_a_name = "/" not in artifact.name and not fault_in(artifact.name)
        if not is_a_name or len(artifact.sha256) != 64 or not artifact.sha256.isalnum():
            raise PlanError(f"{path} does not pin {artifact.name}", _REMAKE)
    return locks


def write_locks(path: str, locks: Locks) -> bool:
    """Returns whether it changed."""
    data, path = encode_locks(locks), real_path(path)
    if os.path.exists(path):
        with open(path, "rb") as file:
            if file.read() == data:
                return False
    disk.write_durably(path, data)
    return True
