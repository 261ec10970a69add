"""`<plan>.lock`, which pins every file of a plan."""

import os

from gpusetup.errors import PlanError
from gpusetup.model.package import Lock
from gpusetup.model.plan import Plan
from gpusetup.state.format import decode_lock, encode_lock
from gpusetup.system import disk

FETCHED_LOCK = "plan.lock"  # its name in a folder written by `fetch --to`
_REMAKE = "Make it afresh with `gpusetup lock --upgrade`."


def lock_path(plan: Plan) -> str:
    """Empty for a plan that has no file."""
    return plan.path and f"{plan.path}.lock"


def read_lock(path: str) -> Lock | None:
    if not os.path.exists(path):
        return None
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        data = file.read().encode()
    try:
        lock = decode_lock(data, path)
    except ValueError as error:
        raise PlanError(f"{path} is damaged: {error}", _REMAKE) from None
    for artifact in (artifact for pin in lock.values() for artifact in pin.package.artifacts):
        if "/" in artifact.name or len(artifact.sha256) != 64 or not artifact.sha256.isalnum():
            raise PlanError(f"{path} does not pin {artifact.name}", _REMAKE)
    return lock


def write_lock(path: str, lock: Lock) -> bool:
    """Returns whether it changed."""
    data, path = encode_lock(lock), os.path.realpath(path)
    if os.path.exists(path):
        with open(path, "rb") as file:
            if file.read() == data:
                return False
    disk.write_durably(path, data)
    return True
