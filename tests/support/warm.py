"""Run the real command in a fork of a Python that has imported it, since a start is most of a test."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from gpusetup.__main__ import main

_CONTEXT = multiprocessing.get_context("forkserver")
# Of our own modules, only those that every start imports.
_CONTEXT.set_forkserver_preload([__name__, "gpusetup.cli", "requests"])
_READ_AT_START = ("PYTHON", "LC_", "LANG", "LD_", "TZ")


def can_run(arguments, env):
    return not any(name.startswith(_READ_AT_START) for name in env)


def run(arguments, env, cwd, timeout):
    """The exit status, and what it printed to stdout and stderr."""
    umask = os.umask(0o022)
    os.umask(umask)
    with tempfile.TemporaryDirectory() as folder:
        process = _CONTEXT.Process(target=_become, args=(arguments, env, cwd, umask, folder))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"{arguments} did not end"
        finally:
            process.kill()
        return process.exitcode, Path(folder, "1").read_text(), Path(folder, "2").read_text()


def _become(arguments, env, cwd, umask, folder):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), number)
        setattr(sys, name, open(number, "w", errors="backslashreplace", closefd=False))  # noqa: SIM115
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in env.items()})
    os.chdir(cwd)
    os.umask(umask)
    sys.argv = ["gpusetup", *arguments]
    main()
