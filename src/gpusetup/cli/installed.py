"""The commands that look at what is installed."""

import click

from gpusetup import versions, words
from gpusetup.cli import common
from gpusetup.cli.terminal import TerminalReporter, say, short, show_findings, show_table
from gpusetup.engine.context import warn_if_pending
from gpusetup.engine.select import not_installed, select
from gpusetup.errors import Finding
from gpusetup.model.receipt import Receipt
from gpusetup.reconcile.links import top_claimant
from gpusetup.state.machine import Machine
from gpusetup.state.receipts import State, read_visible
from gpusetup.system.home import find_home


def visible_state() -> State:
    home = find_home()
    warn_if_pending(home, TerminalReporter())
    return read_visible(home)


@click.command("list", epilog=common.example("list --json"))
@common.json_option
def list_installs(as_json: bool) -> None:
    """Show what gpusetup has installed."""
    state = visible_state()
    show_findings(state.damaged, err=True)
    receipts = sorted(
        state.receipts.values(), key=lambda one: (one.name, versions.fields(one.version), one.target)
    )

    def held(receipt: Receipt) -> list[str]:
        return [path for path in receipt.links if top_claimant(path, receipts) is receipt]

    if as_json:
        rows = [
            {"name": one.name, "kind": one.kind, "version": one.version, "target": one.target}
            | {"source": one.package.source, "links": held(one), "plans": list(one.plans)}
            for one in receipts
        ]
        common.print_json({"installs": rows})
    elif receipts:
        table = [
            (one.name, one.version or "-", short(one.target), short(", ".join(held(one)))) for one in receipts
        ]
        show_table([("NAME", "VERSION", "TARGET", "LINKS"), *table])
    else:
        say("Nothing is installed.")


@click.command(epilog=common.example("verify", "verify nsight-compute"))
@click.argument("what", required=False, shell_complete=common.installed_names)
@common.json_option
def verify(what: str | None, as_json: bool) -> None:
    """Rehash installs and try that they work. Needs no GPU."""
    from gpusetup.engine.verify import verify as verify_install

    state = visible_state()
    chosen = select(what, state).receipts if what else list(state.receipts.values())
    if what and not chosen:
        raise not_installed(what)
    findings = [] if what else [Finding("error", one.message, one.fix) for one in state.damaged]
    machine = Machine(find_home().state)
    for receipt in chosen:
        findings += verify_install(receipt, list(state.receipts.values()), machine)
    files = sum(
        entry.type != "folder" and entry.origin != "step"
        for receipt in chosen
        for entry in receipt.files.values()
    )
    names = ", ".join(receipt.label for receipt in chosen)
    all_well = (
        f"Verified {names}: {words.count(files, 'file')} intact." if chosen else "Nothing is installed."
    )
    common.end_with_findings(findings, all_well, as_json)
