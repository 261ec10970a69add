"""Run the real command in a fork of a Python that has imported it, since starting takes most of a test.

A fork inherits its parent's hash seed, but each command that a user runs has a seed of its own. So there
are two fork servers with different seeds, and a test's commands alternate between them. A result that
depends on the order of a set then differs from one command to the next, as it would for a user.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections import defaultdict
from functools import cache
from itertools import cycle
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from gpusetup.__main__ import main

_HASH_SEEDS = ("1", "2")
# Of gpusetup's modules, only those that the commands of most tests import are loaded before the fork.
_PRELOADED = [
    __name__,
    "gpusetup.cli.apply",
    "gpusetup.installation.engine.prepare",
    "gpusetup.installation.backends.extras",
    "gpusetup.products.sources.auto",
    "gpusetup.archives.download.transfer",
    "gpusetup.archives.unpack.writer",
    "unittest.mock",
]
# Variables with these prefixes are read when a process starts, so they have no effect on a fork.
_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TZ")

# Each test has its own directory, so it gets the same seeds whichever tests ran before it.
_seeds_by_directory = defaultdict(lambda: cycle(_HASH_SEEDS))
_start_lock = threading.Lock()


def can_run(arguments, env):
    """Return whether a fork behaves as a new process would with these variables."""
    return not any(name.startswith(_READ_AT_START) for name in env)


def run(arguments, env, cwd, timeout):
    """Run the command, and return its exit status and what it printed to stdout and to stderr."""
    umask = os.umask(0o022)
    os.umask(umask)
    with tempfile.TemporaryDirectory() as output_dir:
        process = multiprocessing.get_context("forkserver").Process(
            target=_run_in_child, args=(arguments, env, cwd, umask, output_dir)
        )
        _start(process, hash_seed=next(_seeds_by_directory[cwd]))
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"{arguments} did not end"
        finally:
            process.kill()
        stdout = Path(output_dir, "stdout").read_text()
        stderr = Path(output_dir, "stderr").read_text()
        return process.exitcode, stdout, stderr


def _start(process, hash_seed):
    """Start the process as a fork of the server that has this hash seed."""
    with _start_lock:
        server = _start_server(hash_seed)
        # multiprocessing has no setting for the server to use: it always calls this function.
        with patch.object(forkserver, "connect_to_new_process", server.connect_to_new_process):
            process.start()


@cache
def _start_server(hash_seed):
    server = forkserver.ForkServer()
    server.set_forkserver_preload(_PRELOADED)
    with patch.dict(os.environ, PYTHONHASHSEED=hash_seed):
        server.ensure_running()
    return server


def _run_in_child(arguments, env, cwd, umask, output_dir):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(f"{output_dir}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), descriptor)
        setattr(sys, name, open(descriptor, "w", errors="backslashreplace", closefd=False))  # noqa: SIM115
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in env.items()})
    os.chdir(cwd)
    os.umask(umask)
    sys.argv = ["gpusetup", *arguments]
    main()
