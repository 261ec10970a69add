"""What a machine has, and what is wrong with it. Changes nothing, and needs no root or network."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.compat.gpus import Gpu
from gpusetup.doctor import driver, environments, layout, paths
from gpusetup.doctor.driver import DriverFacts
from gpusetup.doctor.paths import Winner
from gpusetup.errors import Finding, UsageError
from gpusetup.host import hardware, products, smi
from gpusetup.host.products import Product

_GRAVITY = ("error", "warning", "note")


class Report(Struct, frozen=True):
    gpus: tuple[Gpu, ...]
    driver: DriverFacts | None
    installs: list[Product]
    winners: list[Winner]
    findings: list[Finding]


def examine(folder: str | None, targets: Sequence[tuple[str, str]]) -> Report:
    """The whole machine, or one tree or environment. `targets` are gpusetup's installs, with their kinds."""
    if folder and not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder", "Give a toolkit, a profiler or a Python environment.")
    answer = smi.ask()
    host = hardware.detect(answer)
    facts = driver.gather(answer)
    if folder:
        root = os.path.realpath(folder)
        found, winners = products.find_in(root), []
        findings = environments.check(root, found, host, [target for target, _ in targets])
    else:
        found, winners = products.find_everywhere(target for target, _ in targets), paths.winners()
        findings = [
            *driver.check(facts, answer, host),
            *paths.check(winners, found),
            *layout.check_default_link(),
        ]
        findings += environments.check_products(found, host)
    findings += [finding for product in found for finding in layout.check(product)]
    installs = [replace(product, installer=products.installer_of(product, targets)) for product in found]
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: _GRAVITY.index(finding.level))
    return Report(host.gpus, facts, installs, winners, ordered)
