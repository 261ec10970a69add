"""Files that other users may not read. Windows has no such mode, so there no file counts as one."""

import os
import stat

from gpusetup.system.base import announce


def is_private_file(path: str) -> bool:
    return not os.stat(path).st_mode & stat.S_IROTH


def make_private(path: str) -> None:
    """Take away the rights of the group and of others."""
    mode = os.stat(path).st_mode
    if mode & (stat.S_IRWXG | stat.S_IRWXO):
        announce("chmod", path)
        os.chmod(path, mode & stat.S_IRWXU)
