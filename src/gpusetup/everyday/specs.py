"""From what is typed after `install` to the components of a plan."""

import os
import re
from collections.abc import Container, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpusetup import versions
from gpusetup.errors import UsageError
from gpusetup.kinds import KINDS, SHORT_NAMES, instead_of
from gpusetup.model.plan import LATEST
from gpusetup.model.receipt import TOOLKIT
from gpusetup.plan.defaults import default_bin_dir
from gpusetup.system.files import full_path, with_home

Components = dict[str, dict[str, Any]]  # as a plan has them


class Placing(Struct, frozen=True, kw_only=True):
    """The flags of `install` that a plan would have as keys."""

    prefix: str = ""
    target: str = ""
    parts: tuple[str, ...] = ()
    bin_dir: str = ""
    no_links: bool = False


def components_for(specs: Sequence[str], placing: Placing) -> Components:
    """Without their links, which depend on their parts."""
    components: Components = {}
    for kind, component in map(_component, specs):
        if components.setdefault(kind, component) is not component:
            raise UsageError(
                f"{kind} is named twice", "For two versions side by side, run `install` for each."
            )
    for kind, component in components.items():
        if KINDS[kind].library and TOOLKIT in components:
            component["into"] = TOOLKIT
    _add_parts(components, [part for listed in placing.parts for part in re.split("[, ]+", listed) if part])
    if placing.target:
        own = [one for kind, one in components.items() if "into" not in one and not KINDS[kind].installer]
        if len(own) != 1:
            raise UsageError("--target is the directory of one product", "Name one, or use --prefix.")
        own[0]["target"] = as_written(placing.target)
    return components


def with_links(components: Components, placing: Placing, lacking: Container[str] = ()) -> Components:
    """`lacking` are parts that the source has turned out not to have."""
    if placing.no_links:
        return components
    folder, linked = placing.bin_dir or default_bin_dir(), {}
    for name, component in components.items():
        choice = KINDS[name].choose_parts(tuple(component.get("parts", ())))
        commands = KINDS[name].linked(
            replace(choice, parts=tuple(one for one in choice.parts if one not in lacking))
        )
        links = {as_written(f"{folder}/{os.path.basename(command)}"): command for command in commands}
        linked[name] = component | ({"links": links} if links else {})
    return linked


def as_written(path: str) -> str:
    """A path from the command line, as a plan must have it to mean the same."""
    return full_path(with_home(path)).replace("${", "$${")


def _component(spec: str) -> tuple[str, dict[str, Any]]:
    name, mark, version = (*re.split("(@|==?)", spec.strip(), maxsplit=1), "", "")[:3]
    kind, parts = SHORT_NAMES.get(name.lower(), (name.lower(), ()))
    if kind not in KINDS or not KINDS[kind].sources:
        raise UsageError(f"`{name}` is not something that gpusetup installs", _what_was_meant(name))
    if mark and not re.fullmatch(f"{versions.PASTED}|{LATEST}", version):
        raise UsageError(
            f"in `{spec}`, `{version}` is not a version" if version else f"`{spec}` lacks its version",
            f"Write it like {name}@12.9, or just {name}.",
        )
    return kind, {"version": version or LATEST, **({"parts": list(parts)} if parts else {})}


def _what_was_meant(name: str) -> str:
    if name.endswith((".yaml", ".yml")):
        return "For a plan, use `gpusetup apply`."
    if re.match("[0-9]", name):
        return f"Join a version to its product, as in cuda@{name}."
    return instead_of(name, [*(kind for kind in KINDS if KINDS[kind].sources), *SHORT_NAMES])


def _add_parts(components: Components, parts: list[str]) -> None:
    """Each goes to the products that have it."""
    for part in parts:
        owners = [component for kind, component in components.items() if part in KINDS[kind].parts]
        if not owners:
            known = [one for kind in components for one in KINDS[kind].parts]
            fix = instead_of(part, known) or "Leave --parts out."
            raise UsageError(f"`{part}` is not a part of {' or '.join(components)}", fix)
        for component in owners:
            component["parts"] = [*component.get("parts", ()), part]
