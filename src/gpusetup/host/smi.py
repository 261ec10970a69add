"""Ask nvidia-smi, which may be missing, broken, old or stuck."""

import re

from msgspec import Struct

from gpusetup.host import sysroot
from gpusetup.system.programs import probe

WSL_LIBRARIES = "/usr/lib/wsl/lib"
_TIME_LIMIT = 10
_DRIVER = r"[0-9]{3,}\.[0-9]+(?:\.[0-9]+)?"


class Smi(Struct, frozen=True):
    path: str = ""  # empty if there is none
    failure: str = ""  # what it said, if it failed
    driver: str = ""
    highest_cuda: str = ""  # the most that the driver runs; never an installed toolkit
    gpus: tuple[tuple[str, str], ...] = ()  # name, and capability if it told one


def ask() -> Smi:
    found = sysroot.programs_named("nvidia-smi", also=("/usr/bin", WSL_LIBRARIES))
    if not found:
        return Smi()
    program, env = (
        sysroot.real(found[0]),
        {"LD_LIBRARY_PATH": ":".join(sysroot.search_path("LD_LIBRARY_PATH"))},
    )
    for query in ("name,driver_version,compute_cap", "name,driver_version"):  # old drivers lack the third
        ran = probe([program, f"--query-gpu={query}", "--format=csv,noheader"], env, _TIME_LIMIT)
        if "not a valid field" not in ran.output:
            break
    if ran.status is None:
        return Smi(found[0], f"no answer within {_TIME_LIMIT} seconds")
    # Any cell may be a word in brackets, and warnings may stand between the rows.
    rows = re.findall(
        rf"(?m)^([^,\n]+), *(?:({_DRIVER})|\[[^]]*\])(?:, *(?:([0-9]+\.[0-9]+)|\[[^]]*\]))? *$", ran.output
    )
    failure = "" if ran.ok else next(iter(ran.output.strip().splitlines()), f"exit status {ran.status}")
    banner = probe([program], env, _TIME_LIMIT).output if ran.ok else ""
    drivers = [row[1] for row in rows if row[1]] + re.findall(
        rf"(?:Driver|KMD) Version: *({_DRIVER})", banner
    )
    ceilings = re.findall(r"CUDA (?:UMD )?Version: *([0-9]+\.[0-9]+)", banner)
    gpus = tuple((name.strip(), capability) for name, _, capability in rows)
    return Smi(found[0], failure, next(iter(drivers), ""), next(iter(ceilings), ""), gpus)
