"""How a plan is to be applied."""

import os

from msgspec import Struct

from gpusetup.download.cache import Cache
from gpusetup.errors import UsageError
from gpusetup.sources.base import Access
from gpusetup.state.lockfile import FETCHED_LOCK


class Options(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    only: tuple[str, ...] = ()  # these components, and those that they need
    source: str = ""
    mirror: str = ""
    offline: bool = False
    from_folder: str = ""  # written by `fetch --to`
    upgrade: bool = False
    prune: bool = False
    force: bool = False
    skip_checks: bool = False
    skip_undo: bool = False
    list_files: bool = False  # a preview reads the archives that are at hand, to name every file


def access_for(cache_folder: str, options: Options) -> Access:
    mirror = (options.mirror or os.environ.get("GPUSETUP_MIRROR", "")).rstrip("/")
    if mirror and (not mirror.startswith(("http://", "https://")) or "?" in mirror):
        raise UsageError(
            "the mirror is not a web address without a query", "Write --mirror https://host/path."
        )
    fetched = options.from_folder and os.path.realpath(options.from_folder)
    if fetched and not os.path.isfile(f"{fetched}/{FETCHED_LOCK}"):
        fix = "Give a whole folder that `gpusetup fetch --to` wrote."
        raise UsageError(f"{fetched} has no {FETCHED_LOCK}", fix)
    return Access(Cache(cache_folder, options.offline, fetched), mirror)
