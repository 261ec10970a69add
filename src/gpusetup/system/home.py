"""Where gpusetup keeps its own state and cache."""

import os

from msgspec import Struct

from gpusetup.system.identity import is_root, require_supported

_SYSTEM_STATE = "/var/lib/gpusetup"
_SYSTEM_CACHE = "/var/cache/gpusetup"


class Home(Struct, frozen=True):
    state: str
    cache: str
    system_state: str | None = None  # root's, which a user may read but not change


def find_home() -> Home:
    require_supported()
    real = os.path.realpath
    if chosen := os.environ.get("GPUSETUP_HOME"):
        chosen = os.path.expanduser(chosen)
        return Home(real(f"{chosen}/state"), real(f"{chosen}/cache"))
    if is_root():
        return Home(real(_SYSTEM_STATE), real(_SYSTEM_CACHE))
    from platformdirs import user_cache_dir, user_state_dir  # noqa: PLC0415

    return Home(real(user_state_dir("gpusetup")), real(user_cache_dir("gpusetup")), _SYSTEM_STATE)
