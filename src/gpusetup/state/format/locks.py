"""Lock files as they are stored."""

import msgspec

from gpusetup.model.package import Locks, Pin
from gpusetup.state.format.base import (
    FORMAT,
    Stored,
    StoredPackage,
    decode,
    encode,
    package_from,
    stored_package,
)


class _Pin(Stored, frozen=True):
    kind: str
    release: StoredPackage


class _Lock(Stored, frozen=True):
    format: int
    components: dict[str, _Pin]
    more_platforms: list[dict[str, _Pin]] = []


def decode_locks(data: bytes, path: str) -> Locks:
    stored = decode(data, path, _Lock)
    locks: Locks = {}
    for pins in (stored.components, *stored.more_platforms):
        for name, pin in pins.items():
            locks.setdefault(pin.release.platform, {})[name] = Pin(
                pin.kind, package_from(pin.release, pin.kind)
            )
    return locks


def encode_locks(locks: Locks) -> bytes:
    first, *more = [
        {name: _Pin(pin.kind, stored_package(pin.package, pin.kind)) for name, pin in lock.items()}
        for lock in locks.values()
    ]
    return msgspec.json.format(encode(_Lock(FORMAT, first, more))) + b"\n"
