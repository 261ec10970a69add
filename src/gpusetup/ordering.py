"""Put things in the order of their needs."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def needs_first(needs: Mapping[T, Iterable[T]]) -> tuple[list[T], list[T]]:
    """The keys, each after those that it needs and otherwise as written; and those that a circle holds up."""
    sorter = TopologicalSorter({key: needs.keys() & needed for key, needed in needs.items()})
    with suppress(CycleError):  # what is outside the circle can still be had
        sorter.prepare()
    written = list(needs)
    ready: list[T] = []
    ordered: list[T] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=written.index)
        ordered.append(ready.pop(0))
        sorter.done(ordered[-1])
    return ordered, [key for key in written if key not in ordered]
