"""`gpusetup install`: install products by name, without a plan file. Such installs are called *ad hoc*.

The arguments are turned into the components of a plan in memory (ad_hoc/specs.py), merged with what is
installed already and resolved (ad_hoc/resolution.py), and then carried out by the same engine as `apply`.
"""

import os
from collections.abc import Sequence

from gpusetup.commands.ad_hoc.installing import install_line
from gpusetup.commands.ad_hoc.library_toolkit import find_toolkit_to_follow, resolve_into_option
from gpusetup.commands.ad_hoc.resolution import InstallLine
from gpusetup.commands.ad_hoc.specs import InstallFlags, make_components, names_toolkit
from gpusetup.commands.build_env.requirements import BuildRequirements, find_build_requirements
from gpusetup.commands.build_env.toolkit import find_owning_plan, find_toolkit, warn_of_missing_parts
from gpusetup.commands.readers.for_report import add_reader_versions, install_readers
from gpusetup.commands.save.plan_file import load_existing_plan
from gpusetup.commands.shared.arguments import PathLike
from gpusetup.commands.shared.results import returns_public_outcome
from gpusetup.common.errors import UsageError
from gpusetup.common.reporter import SILENT, Reporter
from gpusetup.installation.context import Context
from gpusetup.installation.engine.begin import begin_command
from gpusetup.model.operation import Outcome
from gpusetup.model.options import Options
from gpusetup.model.receipt import TOOLKIT
from gpusetup.products.kinds import SHORT_NAMES
from gpusetup.products.reports import is_meant_as_report, read_report


@returns_public_outcome
def install(
    *specs: str,
    prefix: PathLike = "",
    target: PathLike = "",
    parts: Sequence[str] = (),
    bin_dir: PathLike = "",
    no_links: bool = False,
    cuda: str = "",
    into: PathLike = "",
    exact: bool = False,
    desktop: bool = False,
    gpu: str = "",
    driver: str = "",
    for_env: PathLike = "",
    save: PathLike = "",
    dry_run: bool = False,
    source: str = "",
    mirror: str = "",
    offline: bool = False,
    force: bool = False,
    skip_checks: bool = False,
    link_mode: str = "",
    reporter: Reporter = SILENT,
) -> Outcome:
    """Install products, each given as KIND or KIND@VERSION. An existing install is added to, not replaced."""
    flags = InstallFlags(
        prefix=os.fspath(prefix),
        target=os.fspath(target),
        parts=(parts,) if isinstance(parts, str) else tuple(parts),
        bin_dir=os.fspath(bin_dir),
        no_links=no_links,
        cuda=cuda,
        into=os.fspath(into),
        exact=exact,
        desktop=desktop,
        gpu=gpu,
        driver=driver,
    )
    options = Options(
        dry_run=dry_run,
        source=source,
        mirror=mirror,
        offline=offline,
        force=force,
        skip_checks=skip_checks,
        link_mode=link_mode,
        gpu=gpu,
        driver=driver,
    )
    for_env = os.fspath(for_env)
    save = os.fspath(save)
    if not specs and not for_env:
        fix = "Name a product, such as ncu or cuda@12.9, or give --for."
        raise UsageError("nothing is named to install", fix)

    if is_meant_as_report(for_env):
        report = read_report(for_env)
        if not specs:
            if save or flags != InstallFlags(no_links=no_links):
                message = "options such as --target, --parts and --desktop are for a profiler that you name"
                raise UsageError(message, f"Add `{report.format.program}` to the line.")
            return install_readers(report, options, reporter)
        specs = add_reader_versions(specs, report, options, reporter)
        for_env = ""

    with begin_command(options, reporter) as context:
        requirements = None
        if for_env:
            requirements = find_build_requirements(for_env, context.machine.hardware, reporter)
            specs = _add_required_toolkit(specs, requirements)
        saved_plan = load_existing_plan(save) if save else None
        toolkit = resolve_into_option(flags.into, specs, saved_plan, context)
        components = make_components(specs, flags, into=toolkit)
        if requirements and "compiler" in components[TOOLKIT].get("parts", ()) and not flags.parts:
            build_parts = _choose_build_parts(for_env, requirements, flags, context)
            all_parts = [*build_parts, *components[TOOLKIT]["parts"]]
            components[TOOLKIT]["parts"] = list(dict.fromkeys(all_parts))
        line = InstallLine(
            components=components,
            flags=flags,
            requirements=requirements,
            save_path=save,
            saved_plan=saved_plan,
            active_toolkit=find_toolkit_to_follow(components, saved_plan),
        )
        return install_line(line, context)


def _choose_build_parts(
    for_env: str, requirements: BuildRequirements, flags: InstallFlags, context: Context
) -> list[str]:
    """Return the parts that --for adds to nvcc. It adds none to a toolkit whose parts a plan decides."""
    toolkit = find_toolkit(requirements, context.machine, context.options.source)
    if flags.prefix or flags.target or not toolkit or not find_owning_plan(toolkit):
        return requirements.parts
    warn_of_missing_parts(for_env, requirements, toolkit, context.reporter)
    return []


def _add_required_toolkit(specs: Sequence[str], requirements: BuildRequirements) -> tuple[str, ...]:
    """Return the specs with the toolkit first, at the version that --for requires. The default is nvcc."""
    toolkit_specs = [spec for spec in specs if names_toolkit([spec])]
    other_specs = [spec for spec in specs if spec not in toolkit_specs]
    if any(spec not in (TOOLKIT, *SHORT_NAMES) for spec in toolkit_specs):
        message = f"--for decides the version of CUDA, which is {requirements.cuda}"
        raise UsageError(message, "Leave the version out.")
    if TOOLKIT not in toolkit_specs:
        toolkit_specs = list(dict.fromkeys(["nvcc", *toolkit_specs]))
    versioned_specs = [f"{name}@{requirements.cuda}" for name in toolkit_specs]
    return (*versioned_specs, *other_specs)
