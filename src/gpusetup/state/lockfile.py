"""`<plan>.lock`, which pins every file of a plan. This is a file format: add fields, change none."""

import os

import msgspec
from msgspec import Struct

from gpusetup.errors import PlanError
from gpusetup.model.package import Package
from gpusetup.model.plan import Plan
from gpusetup.state.receipts import check_format

FORMAT = 1
FETCHED_LOCK = "plan.lock"  # its name in a folder written by `fetch --to`


class Pinned(Struct, frozen=True):
    kind: str
    release: Package


class Lock(Struct, frozen=True):
    format: int
    components: dict[str, Pinned]


def lock_path(plan: Plan) -> str:
    return f"{plan.path}.lock"


def read_lock(path: str) -> Lock | None:
    if not os.path.exists(path):
        return None
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        data = file.read().encode()
    try:
        check_format(data, path, FORMAT)
        lock = msgspec.json.decode(data, type=Lock)
    except msgspec.DecodeError as error:
        raise PlanError(
            f"{path} is damaged: {error}", "Make it afresh with `gpusetup lock --upgrade`."
        ) from None
    for artifact in (artifact for one in lock.components.values() for artifact in one.release.artifacts):
        if "/" in artifact.name or len(artifact.sha256) != 64 or not artifact.sha256.isalnum():
            raise PlanError(
                f"{path} does not pin {artifact.name}", "Make it afresh with `gpusetup lock --upgrade`."
            )
    return lock


def write_lock(path: str, lock: Lock) -> bool:
    """Returns whether it changed."""
    from gpusetup.system import disk

    data, path = msgspec.json.format(msgspec.json.encode(lock)) + b"\n", os.path.realpath(path)
    if os.path.exists(path):
        with open(path, "rb") as file:
            if file.read() == data:
                return False
    disk.write_durably(path, data)
    return True
