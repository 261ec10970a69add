"""Paths as text. A key is a path inside a target ("." is the target), or an absolute path outside it."""

from collections.abc import Iterator


def parents(path: str) -> Iterator[str]:
    """Every folder above a path, nearest first, without `/` or `.`."""
    while path := path.rpartition("/")[0]:
        yield path


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def absolute(target: str, key: str) -> str:
    if key == ".":
        return target
    return key if key[0] == "/" else f"{target}/{key}"


def key_for(target: str, path: str) -> str:
    return (path[len(target) + 1 :] or ".") if is_inside(path, target) else path
