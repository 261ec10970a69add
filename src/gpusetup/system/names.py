"""What files may be called, and what links may lead to."""

import sys
from collections.abc import Iterable, Iterator

if sys.platform == "win32":
    from gpusetup.system.windows import names as _system
else:
    from gpusetup.system.linux import names as _system

HAS_SYMLINKS = _system.HAS_SYMLINKS
IGNORES_CASE = _system.IGNORES_CASE
fault_in = _system.fault_in
check_written = _system.check_written
check_length = _system.check_length
link_between = _system.link_between
launcher_for = _system.launcher_for
shim_for = _system.shim_for
check_link = _system.check_link


def case_clashes(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each path that may be one file with an earlier path here, and that one."""
    spellings: dict[str, str] = {}
    for path in paths if IGNORES_CASE else ():
        if (other := spellings.setdefault(path.upper(), path)) != path:
            yield path, other
