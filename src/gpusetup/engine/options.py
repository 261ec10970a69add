"""How a plan is to be applied."""

from msgspec import Struct


class Options(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    only: tuple[str, ...] = ()  # these components, and those that they need
    source: str = ""
    mirror: str = ""
    offline: bool = False
    upgrade: bool = False
    force: bool = False
    skip_checks: bool = False
    list_files: bool = False  # a preview reads the archives that are at hand, to name every file
