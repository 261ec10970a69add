"""Questions to the disk. Nothing here changes it."""

import os

from gpusetup.paths import parents


def real_parent(path: str) -> str:
    """Resolve the links above a path, but not the path itself."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def is_folder(path: str) -> bool:
    """A real one, not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def nearest_folder(path: str) -> str:
    """The path or the closest above it that is a folder, and is reached through no link."""
    places = (path, *parents(path))
    return next((place for place in places if os.path.isdir(place) and os.path.realpath(place) == place), "/")


def sha256_of(path: str) -> str:
    from hashlib import sha256

    digest = sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
