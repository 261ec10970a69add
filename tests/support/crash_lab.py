"""Strike one operation at every point, recover, and print what went wrong as JSON.

Usage, inside `unshare -Urm`: python -m support.crash_lab FOLDER SCENARIO FAULT
The targets, the links and the state are on three filesystems.
"""

import errno
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from itertools import product
from pathlib import Path

from support import faults
from support.archives import Link, tar
from support.machine import write

RECOVER = ("uninstall", "nothing-at-all")
TREES = {
    "1": {
        "bin/run": "1",
        "lib/a.so": Link("a.so.1"),
        "lib/a.so.1": "a",
        "x/in": "a folder, then a file",
        "y": "file",
    },
    "2": {
        "bin/run": "2",
        "lib/a.so": Link("a.so.2"),
        "lib/a.so.2": "b",
        "x": "file",
        "y/in": "a file, then a folder",
    },
    "cudnn": {
        "include/cudnn.h": "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 1\n#define CUDNN_PATCHLEVEL 0\n",
        "lib/libcudnn.so.9": "",
    },
}


class Lab:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.filesystems = [self.folder / name for name in ("opt", "home", "own")]
        for path in (*self.filesystems, self.folder / "tmp"):
            path.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", path], check=True)
        opt, home, own = map(str, self.filesystems)
        os.environ.update(HOME=home, GPUSETUP_HOME=own, GPUSETUP_SYSROOT=opt, TMPDIR=f"{folder}/tmp")

    def plan(self, name, tree, **keys):
        archive = write(self.folder / f"{tree}.tar", tar(TREES[tree], ""))
        component = {
            "kind": "custom",
            "version": tree,
            "downloads": [{"path": str(archive)}],
            "links": {"~/bin/run": "bin/run"},
        }
        document = {
            "name": name,
            "prefix": f"{self.folder}/opt/prefix",
            "components": {name: component | keys},
        }
        return write(self.folder / f"{name}-{tree}.yaml", json.dumps(document))

    def prepare(self, scenario):
        """Set the machine up, and return the command to strike."""
        self.must(RECOVER)
        (self.folder / "own/state/installs").mkdir()
        if scenario == "install":
            return "apply", self.plan("a", "1", files={"~/etc/rc": "x"})
        if scenario == "cudnn into a toolkit":
            write(self.folder / "opt/cuda/include/cuda.h", "#define CUDA_VERSION 12090\n")
            return "apply", self.plan(
                "cudnn", "cudnn", kind="cudnn", version="9.1", links={}, into=f"{self.folder}/opt/cuda"
            )
        self.must(("apply", self.plan("a", "1")))
        if scenario == "upgrade":
            return "apply", self.plan("a", "2")
        if scenario == "force":
            write(self.folder / "opt/prefix/a/bin/run", "edited")
            (self.folder / "own/state/backups").mkdir()
            return "apply", self.plan("a", "1"), "--force"
        if scenario == "link switch":
            self.must(("apply", self.plan("b", "2")))
            return "use", "a"
        return "uninstall", "a"

    def must(self, command):
        status, printed, _ = faults.run(command)
        assert status == 0, printed

    def picture(self):
        return tuple(faults.image(os.stat(path).st_ino, faults.read_nodes(path)) for path in self.filesystems)

    def restore(self, picture):
        for path, tree in zip(self.filesystems, picture, strict=True):
            for child in path.iterdir():
                shutil.rmtree(child) if child.is_dir() else child.unlink()
            faults.restore(path, tree)

    def state(self):
        """Every path on the three filesystems, without times."""

        def flat(path, node):
            mode, _, content = node
            text = "" if stat.S_ISDIR(mode) else os.fsdecode(content)
            yield re.sub(r"\d{8}-\d{6}", "TIME", path), mode, re.sub(r'"mtime":\d+', "", text)
            for name, child in content if stat.S_ISDIR(mode) else ():
                yield from flat(f"{path}/{name}", child)

        return {entry for number, tree in enumerate(self.picture()) for entry in flat(str(number), tree)}


def changes_of(command):
    counter = faults.Fault(0)
    status, printed, count = faults.run(command, counter, lambda: counter.count)
    assert status == 0, printed
    return count


def sweep(lab, scenario, fault):
    command = lab.prepare(scenario)
    start, old = lab.picture(), lab.state()
    total, new = changes_of(command), lab.state()
    outcomes, problems = [], []

    def judge(when, allowed=("old", "new")):
        lab.must(RECOVER)
        now = lab.state()
        outcomes.append("old" if now == old else "new" if now == new else "neither")
        if outcomes[-1] not in allowed:
            problems.append(
                f"{when}: {outcomes[-1]}; {sorted(map(str, min(now ^ old, now ^ new, key=len)))[:6]}"
            )

    def strike(picture, arguments, number, code=None):
        lab.restore(picture)
        status, printed, _ = faults.run(arguments, faults.Fault(number, code))
        if status not in ((faults.KILLED,) if code is None else (0, 1)):
            problems.append(f"change {number}: exit {status}: {printed}")
        return status

    def cut_power(picture, arguments, last):
        lab.restore(picture)
        cuts = faults.PowerCuts(lab.filesystems)
        moments = faults.run(arguments, cuts, cuts.note)[2]
        seen = set()
        for number, moment in reversed(list(enumerate(moments, 1))):
            for found in set(product(*moment)) - seen:
                seen.add(found)
                lab.restore(found)
                judge(f"power cut before change {number}", last if number == len(moments) else ("old", "new"))

    if fault == "power cut":
        cut_power(start, command, last=("new",))
    for number in range(1, total + 1) if fault != "power cut" else ():
        status = strike(start, command, number, getattr(errno, fault, None))
        judge(f"{fault} at change {number}", ("new",) if status == 0 else ("old", "new"))
    if fault == "kill in recovery":
        # The last kill that is undone and the first that is finished leave recovery the most to do.
        for number, expected in ((outcomes.index("new"), "old"), (outcomes.index("new") + 1, "new")):
            strike(start, command, number)
            wreck = lab.picture()
            for second in range(1, changes_of(RECOVER) + 1):
                strike(wreck, RECOVER, second)
                judge(f"kill at change {number}, and at {second} of recovery", (expected,))
            cut_power(wreck, RECOVER, last=(expected,))
    return {"outcomes": {name: outcomes.count(name) for name in set(outcomes)}, "problems": problems}


if __name__ == "__main__":
    faults.preload()
    json.dump(sweep(Lab(sys.argv[1]), *sys.argv[2:]), sys.stdout)
