"""The commands that ask sources, and install nothing."""

from typing import TYPE_CHECKING, Any

import click

from gpusetup import sources, words
from gpusetup.cli import common
from gpusetup.cli.terminal import TerminalReporter, say, short, show_table
from gpusetup.engine.options import access_for
from gpusetup.kinds import KINDS
from gpusetup.plan.load import load_plan
from gpusetup.sources.base import Query
from gpusetup.system.home import find_home
from gpusetup.system.identity import platform
from gpusetup.versions import in_order

if TYPE_CHECKING:
    from gpusetup.engine.fetch import Fetched


@click.command(epilog=common.example("versions cudnn", "versions cuda --source conda-forge"))
@click.argument("kind", type=click.Choice([kind for kind in KINDS if kind != "custom"]), metavar="KIND")
@common.source_options
@common.json_option
def versions(kind: str, as_json: bool, **flags: Any) -> None:
    """List the versions that a source offers for this machine's processor."""
    options = common.options_from(flags)
    query = Query(kind, "", options.source or "nvidia", platform())
    sources.require(sources.SOURCES[query.source], kind)
    found = sources.SOURCES[query.source].offered(query, access_for(find_home().cache, options))
    offered = [(one.version, one.cuda, one.remark) for one in found]
    rows = []
    for version in in_order(version for version, _, _ in offered):
        builds = [(cuda, remark) for same, cuda, remark in offered if same == version]
        remark = min(remark for _, remark in builds)  # none, if any build has none
        rows.append((version, in_order(cuda for cuda, _ in builds if cuda), remark))
    if as_json:
        listed = [{"version": version, "cuda": cuda, "note": remark} for version, cuda, remark in rows]
        common.print_json({"kind": kind, "source": query.source, "versions": listed})
    else:
        show_table(
            [(version, f"CUDA {', '.join(cuda)}" if cuda else "", remark) for version, cuda, remark in rows]
        )


@click.command(epilog=common.example("lock plan.yaml", "lock plan.yaml --upgrade"))
@common.plan_argument
@common.set_option
@common.source_options
@common.upgrade_option
@common.json_option
def lock(plan: str, vars: dict[str, str], as_json: bool, **flags: Any) -> None:
    """Write PLAN.lock, which pins every file. Pins that still fit are kept."""
    from gpusetup.engine.fetch import lock as lock_plan

    locked = lock_plan(load_plan(plan, vars), common.options_from(flags), TerminalReporter())
    _show(locked, as_json, f"{'Wrote' if locked.changed else 'Up to date:'} {short(locked.path)}")


@click.command(
    epilog=common.example("fetch plan.yaml --to bundle", "apply plan.yaml --offline --from bundle")
)
@common.plan_argument
@click.option(
    "--to", type=click.Path(file_okay=False), metavar="DIR", help="Also write the files and a lock there."
)
@common.set_option
@common.source_options
@common.upgrade_option
@common.json_option
def fetch(plan: str, to: str | None, vars: dict[str, str], as_json: bool, **flags: Any) -> None:
    """Download and verify a plan's files, without installing."""
    from gpusetup.engine.fetch import fetch as fetch_plan

    fetched = fetch_plan(load_plan(plan, vars), to, common.options_from(flags), TerminalReporter())
    _show(fetched, as_json, f"The files are in {short(fetched.path)}")


def _show(fetched: "Fetched", as_json: bool, ending: str) -> None:
    if as_json:
        common.print_json({"changed": fetched.changed, "path": fetched.path, "downloads": fetched.artifacts})
        return
    rows = []
    for name, pinned in fetched.lock.items():
        files = pinned.package.artifacts
        size = words.size(sum(file.size or 0 for file in files)) if all(file.size for file in files) else ""
        rows.append((name, pinned.package.version, words.count(len(files), "file"), size))
    show_table(rows)
    say(ending)
