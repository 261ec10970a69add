"""Time gpusetup, plain download and unpack commands, and similar tools on the same work, and compare them."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import inputs
import report
import server

from gpusetup.system.files import hash_file

NEEDED = ("wget", "aria2c", "makeself", "micromamba", "xz", "zstd", "unzip", "time", "uv")
CLEAN, FAST = "/40/40", f"/{server.UNLIMITED}/{server.UNLIMITED}"
FILES = {"conda": inputs.CONDA, "tar.gz": "ncu.tar.gz", "run": "ncu.run", "tar.xz": "ncu.tar.xz"}
UNPACK = {
    "conda": "unzip -p {file} 'pkg-*' | zstd -dc | tar -C out -x",
    "tar.gz": "tar -C out -xf {file}",
    "run": "sh {file} --quiet --nox11 --noexec --target out",
    "tar.xz": "tar -C out -xf {file}",
}
# Like gpusetup, this skips the garbage collector and Python's shutdown.
ONLY_IMPORT = "import gc, os; gc.disable(); import click, msgspec{}; os._exit(0)"
PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  tasks:
    - get_url: {{url: "{url}", dest: "{here}/a.tar.gz", checksum: "sha256:{sha256}"}}
    - unarchive: {{src: "{here}/a.tar.gz", dest: "{here}/out", remote_src: true, creates: "{here}/out/pkg"}}
"""
DEPLOY = """
from pyinfra.operations import files, server
download = files.download(src="{url}", dest="{here}/a.tar.gz", sha256sum="{sha256}")
server.shell(commands="tar -C {here}/out -xf {here}/a.tar.gz", _if=download.did_change)
"""


class Bench:
    """The benchmark's server, working directory and results, with a method for each group of measurements."""

    def __init__(self, work: Path) -> None:
        self.served = inputs.prepare(work)
        self.stack = inputs.prepare_stack(work)
        self.url = server.serve(self.served)
        self.here = work / "run"
        self.results: dict[str, list[dict[str, float]]] = defaultdict(list)
        self.sha256 = cache(lambda name: hash_file(str(self.served / name)))

    def clear(self, *only: str) -> None:
        """Empty the working directory, or only the named parts of it."""
        for path in [self.here / name for name in only] or [self.here]:
            shutil.rmtree(path, ignore_errors=True)
        (self.here / "out").mkdir(parents=True, exist_ok=True)
        os.sync()

    def time(self, name: str, command: str | list[str], times: int = 1) -> None:
        """Time a command. A shell string runs under GNU time, which also measures memory."""
        env = os.environ | {"GPUSETUP_HOME": f"{self.here}/own", "HOME": str(self.here), "LC_ALL": "C.UTF-8"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        argv = command
        if isinstance(command, str):
            argv = ["time", "-o", "usage", "-f", "%M %U %S", "bash", "-eo", "pipefail", "-c", command]
        for _ in range(times):
            start_time = time.perf_counter()
            process = subprocess.run(
                argv, cwd=self.here, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            result = {"seconds": time.perf_counter() - start_time}
            if process.returncode:
                sys.exit(f"{name} failed:\n{process.stdout}{process.stderr}")
            if isinstance(command, str):
                peak, user, system = map(float, (self.here / "usage").read_text().split())
                result |= {"megabytes": peak * 1024 / 1e6, "cpu": user + system}
            self.results[name].append(result)
        print(f"{name}: {result['seconds']:.3f} s", file=sys.stderr)

    def downloads(self, names: Iterable[str], under: str) -> list[dict[str, str]]:
        """Return a plan's `downloads` for these files. `under` is the URL prefix that sets the bandwidth."""
        return [{"url": f"{self.url}{under}/{name}", "sha256": self.sha256(name)} for name in names]

    def plan(self, kind: str, *names: str, under: str = CLEAN) -> None:
        """Write plan.yaml with one component that downloads these files."""
        component = {"version": "2025.3.1", "target": "out/target", "downloads": self.downloads(names, under)}
        (self.here / "plan.yaml").write_text(json.dumps({"components": {kind: component}}))

    def one_format(self, form: str) -> None:
        name = FILES[form]
        url, sha256, file = f"{self.url}{CLEAN}/{name}", self.sha256(name), self.served / name
        self.clear()
        self.time(f"{form}: download alone", f"wget -q {url}")
        self.clear()
        self.time(f"{form}: unpack alone", UNPACK[form].format(file=file))
        self.clear()
        self.plan("nsight-compute", name)
        self.time(f"{form}: gpusetup", "gpusetup apply plan.yaml")
        if form in ("tar.gz", "run"):
            self.time(f"{form}: sha256sum alone", f"sha256sum {file}")
            self.clear("out", "own/state")
            self.time(f"{form}: gpusetup from the cache", "gpusetup apply plan.yaml")
        if form == "tar.gz":
            self.time("bare Python", [sys.executable, "-c", "pass"], 10)
            self.time("second apply", ["gpusetup", "apply", "plan.yaml", "--exit-code"], 10)
            self.time("second dry-run", ["gpusetup", "apply", "plan.yaml", "--exit-code", "-n"], 10)
        self.clear()
        if form == "conda":
            self.time(
                "conda: micromamba",
                f"micromamba create -qy --no-rc -r mamba -p out/env '{url}#sha256:{sha256}'",
            )
            return
        install = (
            f"sh {name} --quiet --nox11 -- $PWD/out/target"
            if form == "run"
            else UNPACK[form].format(file=name)
        )
        self.time(f"{form}: shell", f"wget -q {url}; echo '{sha256}  {name}' | sha256sum -c; {install}")
        if form == "tar.gz":
            self.configuration_tools(url, sha256)

    def configuration_tools(self, url: str, sha256: str) -> None:
        self.clear()
        (self.here / "play.yml").write_text(PLAYBOOK.format(url=url, sha256=sha256, here=self.here))
        self.time("tar.gz: Ansible", "ansible-playbook play.yml")
        self.clear()
        (self.here / "deploy.py").write_text(DEPLOY.format(url=url, sha256=sha256, here=self.here))
        self.time("tar.gz: pyinfra", "pyinfra -y @local deploy.py")
        self.time("second pyinfra", "pyinfra -y @local deploy.py")

    def aria2(self, title: str, under: str, names: list[str]) -> None:
        self.clear()
        urls = " ".join(f"{self.url}{under}/{name}" for name in names)
        self.time(f"{title}: aria2", f"aria2c -q --no-conf -Z -x8 -s8 -k4M --file-allocation=none {urls}")

    def far_server(self) -> None:
        self.aria2("far", "/40/8", [inputs.CONDA])
        self.clear()
        self.plan("nsight-compute", inputs.CONDA, under="/40/8")
        self.time("far: gpusetup", "gpusetup apply plan.yaml")

    def stack_plan(self, under: str, prefix: str) -> str:
        """Write a plan for the whole stack, and return the command that applies it."""
        components = {
            kind: keys | {"downloads": self.downloads(self.stack[kind], under)}
            for kind, keys in inputs.STACK.items()
        }
        (self.here / f"{prefix}.yaml").write_text(
            json.dumps({"prefix": f"out/{prefix}", "components": components})
        )
        return f"gpusetup apply {prefix}.yaml"

    def stacks(self) -> None:
        names = [name for files in self.stack.values() for name in files]
        self.aria2("far stack", "/110/25", names)
        self.clear()
        self.time("far stack: gpusetup", self.stack_plan("/110/25", "one"))
        self.clear()
        self.time("stack: gpusetup", self.stack_plan("/110/110", "one"))
        # gpusetup makes no hard links for root.
        as_user = "" if os.geteuid() else "unshare --user --map-user=1000 --map-group=1000 "
        linking = f"{as_user}{self.stack_plan('/110/110', 'two')} --link-mode hardlink"
        self.time("stack again: gpusetup", linking)
        self.time("stack again: gpusetup, copying", self.stack_plan("/110/110", "three"))
        self.clear()
        links = " ".join(
            f"'{download['url']}#{download['sha256']}'" for download in self.downloads(names, "/110/110")
        )
        rattler = f"{sys.executable} {Path(__file__).resolve().with_name('with_rattler.py')}"
        self.time("stack: rattler", f"{rattler} out/one {links}")
        self.time("stack again: rattler", f"{rattler} out/two {links}")

    def xz(self) -> None:
        for title, name in (("xz, one block", "ncu.tar.xz"), ("xz, many blocks", "blocks.tar.xz")):
            self.clear()
            self.time(f"{title}: xz and tar", f"xz -dc -T0 {self.served / name} | tar -C out -x")
            self.clear()
            self.plan("nsight-compute", name, under=FAST)
            self.time(f"{title}: gpusetup", "gpusetup apply plan.yaml")

    def unthrottled(self, title: str, *names: str) -> None:
        self.clear()
        self.plan("custom", *names, under=FAST)
        self.time(title, "gpusetup apply plan.yaml")

    def formats(self) -> None:
        for form in FILES:
            self.one_format(form)

    def sizes(self) -> None:
        for name in ("files-1", "files-10", "bytes-1", "bytes-10"):
            self.unthrottled(name, f"{name}.tar")
        self.unthrottled("many archives", *(f"piece{number:02}.tar.xz" for number in range(inputs.PIECES)))
        self.unthrottled("5 GB runfile", "huge.run")

    def toolkit(self) -> None:
        """Time installing CUDA and changing its parts. It uses conda-forge itself, so the network matters."""
        self.clear()
        for title, parts in (("CUDA", []), ("adding a part", ["opencl"]), ("dropping a part", [])):
            cuda = {"version": "12.9", "parts": ["default", *parts]}
            plan = {"prefix": "out", "source": "conda-forge", "components": {"cuda": cuda}}
            (self.here / "plan.yaml").write_text(json.dumps(plan))
            self.time(f"{title}: gpusetup", "gpusetup apply plan.yaml")
            self.clear("own/cache/downloads")

    def wheels(self) -> None:
        """Time gpusetup and uv in turn on the same wheels, from the index that this machine uses."""
        for title, components in inputs.WHEELS.items():
            plan = json.dumps({"prefix": "out", "source": "pypi", "components": components})
            for _ in range(3):
                self.clear()
                (self.here / "plan.yaml").write_text(plan)
                self.time(f"{title}: gpusetup", "gpusetup apply plan.yaml")
                names = [
                    path.name.split("-")[:2] for path in self.here.glob("own/cache/downloads/*/nvidia*.whl")
                ]
                requirements = " ".join(f"{project}=={version}" for project, version in names)
                self.clear()
                uv = f"uv pip install -q -p {sys.executable} --cache-dir uv --no-deps --target out"
                self.time(f"{title}: uv", f"{uv} {requirements}")

    def start(self) -> None:
        """Time the commands that have almost nothing to do, on a toolkit of about 2,000 files."""
        self.clear()
        plan = {"prefix": "out", "source": "pypi", "components": inputs.WHEELS["compiler wheels"]}
        (self.here / "plan.yaml").write_text(json.dumps(plan))
        self.time("start: installing", "gpusetup apply plan.yaml")
        for _ in range(10):
            self.time("start: Python", [sys.executable, "-c", "pass"])
            self.time("start: Python, click and msgspec", [sys.executable, "-c", ONLY_IMPORT.format("")])
            self.time(
                "start: those, PyYAML and hashlib",
                [sys.executable, "-c", ONLY_IMPORT.format(", yaml, hashlib")],
            )
            self.time("start: exec", ["gpusetup", "exec", "cuda", "--", "true"])
            self.time("start: second apply", ["gpusetup", "apply", "plan.yaml", "--exit-code"])

    def doctor(self) -> None:
        """Time `doctor` with a real PyTorch active, and a real toolkit for it to try."""
        environment, toolkit = inputs.prepare_pytorch(self.here.parent)
        self.clear()
        self.time("doctor", f"VIRTUAL_ENV={environment} CUDA_HOME={toolkit} gpusetup doctor", 3)


GROUPS = {
    "formats": Bench.formats,
    "far": Bench.far_server,
    "stack": Bench.stacks,
    "xz": Bench.xz,
    "sizes": Bench.sizes,
    "toolkit": Bench.toolkit,
    "wheels": Bench.wheels,
    "start": Bench.start,
    "doctor": Bench.doctor,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(tempfile.gettempdir(), "gpusetup-benchmark"),
        help="25 GB; inputs are kept",
    )
    parser.add_argument("--only", nargs="+", choices=GROUPS)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    arguments = parser.parse_args()
    if missing := [program for program in NEEDED if not shutil.which(program)]:
        sys.exit(f"The benchmark needs: {', '.join(missing)}")

    bench = Bench(arguments.work.resolve())
    for _ in range(arguments.rounds):
        for group in arguments.only or GROUPS:
            GROUPS[group](bench)
        (arguments.work / "results.json").write_text(json.dumps(bench.results))
    bench.clear()
    print(report.tables(bench.results))
    if arguments.chart:
        arguments.chart.write_text(report.chart(bench.results))


if __name__ == "__main__":
    main()
