"""Run the real command in a forked process, with a hook before each system call that changes the disk.

The hook sits on Python's `os` and on libc's syncfs, so it sees every change whichever module makes it.
"""

import ctypes
import importlib
import os
import pickle
import pkgutil
import stat
import sys
import tempfile
import traceback
from pathlib import Path

import gpusetup
from gpusetup.cli import main

_CHANGING = (
    "mkdir",
    "rmdir",
    "unlink",
    "rename",
    "replace",
    "link",
    "symlink",
    "write",
    "sendfile",
    "fchmod",
    "fsync",
)
KILLED = 137


def preload():
    """So that no forked process has to."""
    for module in pkgutil.walk_packages(gpusetup.__path__, "gpusetup."):
        if module.name != "gpusetup.__main__":
            importlib.import_module(module.name)


def _install(hook):
    def hooked(name, function):
        def call(*arguments, **keywords):
            if name != "open" or arguments[1] & os.O_CREAT:
                hook(name, arguments)
            return function(*arguments, **keywords)

        return call

    for name in (*_CHANGING, "open"):
        setattr(os, name, hooked(name, getattr(os, name)))

    class Libc(ctypes.CDLL):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.syncfs = hooked("syncfs", self.syncfs)

    ctypes.CDLL = Libc


def run(arguments, hook=None, result=lambda: None):
    """Returns the exit status, what was printed, and what `result` gives in the process at its end."""
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as answer:
        if not (child := os.fork()):
            for stream in (1, 2):
                os.dup2(printed.fileno(), stream)
            sys.argv = ["gpusetup", *map(str, arguments)]
            try:
                if hook:
                    _install(hook)
                main()
            except SystemExit as ending:
                pickle.dump(result(), answer)
                for file in (answer, sys.stdout, sys.stderr):
                    file.flush()
                os._exit(ending.code or 0)
            except BaseException:
                traceback.print_exc()
            os._exit(99)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        for file in (printed, answer):
            file.seek(0)
        return status, printed.read().decode(), pickle.load(answer) if status not in (KILLED, 99) else None


class Fault:
    """Strikes before the change with a given number: kills, or fails that one call with an errno."""

    def __init__(self, number, errno=None):
        self.number, self.errno, self.count = number, errno, 0

    def __call__(self, name, arguments):
        self.count += 1
        if self.count == self.number:
            if self.errno is None:
                os._exit(KILLED)
            raise OSError(self.errno, os.strerror(self.errno))


def read_node(path):
    """One inode: its mode, its time, and its text, bytes, or names with their inodes."""
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        content = tuple(sorted((entry.name, entry.inode()) for entry in os.scandir(path)))
    else:
        content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else Path(path).read_bytes()
    return status.st_mode, status.st_mtime_ns, content


def read_nodes(path):
    nodes = {os.lstat(path).st_ino: (node := read_node(path))}
    for name, _ in node[2] if stat.S_ISDIR(node[0]) else ():
        nodes |= read_nodes(f"{path}/{name}")
    return nodes


def image(root, nodes):
    """A tree as nested tuples. A file whose content is unknown is empty, as after a real crash."""
    mode, time, content = nodes.get(root, (stat.S_IFREG | 0o644, 0, b""))
    return (
        mode,
        time,
        tuple((name, image(inode, nodes)) for name, inode in content) if stat.S_ISDIR(mode) else content,
    )


def restore(path, picture):
    mode, time, content = picture
    if stat.S_ISLNK(mode):
        os.symlink(content, path)
    else:
        Path(path).mkdir(exist_ok=True) if stat.S_ISDIR(mode) else Path(path).write_bytes(content)
        for name, child in content if stat.S_ISDIR(mode) else ():
            restore(f"{path}/{name}", child)
        os.chmod(path, stat.S_IMODE(mode))
    os.utime(path, ns=(time, time), follow_symlinks=False)


class PowerCuts:
    """Notes, before each change, every way in which the filesystems could be found after a power cut.

    Only what was synced is sure: all of a filesystem by syncfs, one file's bytes or one folder's names by
    fsync. Each filesystem, whatever the others do, may lose all the rest, keep it, or keep the new names
    without their bytes. It needs inode numbers that are not used twice, as those of a tmpfs.
    """

    def __init__(self, filesystems):
        self.roots = {os.stat(path).st_dev: path for path in filesystems}
        self.synced = {device: read_nodes(path) for device, path in self.roots.items()}
        self.moments = []

    def __call__(self, name, arguments):
        self.note()
        if name in ("syncfs", "fsync") and (status := os.fstat(arguments[0])).st_dev in self.roots:
            now = read_nodes(self.roots[status.st_dev])
            self.synced[status.st_dev] |= now if name == "syncfs" else {status.st_ino: now[status.st_ino]}

    def note(self):
        moment = []
        for device, path in self.roots.items():
            root, now, synced = os.stat(path).st_ino, read_nodes(path), self.synced[device]
            names = {inode: node for inode, node in now.items() if not stat.S_ISREG(node[0])}
            moment.append((image(root, synced), image(root, synced | names), image(root, now)))
        self.moments.append(moment)
        return self.moments
