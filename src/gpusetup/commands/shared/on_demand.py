"""Install what a command finds missing, for `exec` and `open`. Nothing is linked, so PATH is not affected."""

from msgspec.structs import replace

from gpusetup.commands.ad_hoc.installing import install_line
from gpusetup.commands.ad_hoc.resolution import InstallLine
from gpusetup.common.reporter import Reporter
from gpusetup.installation.engine.begin import begin_command
from gpusetup.model.operation import Outcome
from gpusetup.model.options import Options


def install_on_demand(line: InstallLine, options: Options, reporter: Reporter, *, purpose: str) -> Outcome:
    """Install a line's products, and report each as installed for `purpose`."""
    with begin_command(options, reporter) as context:
        outcome = install_line(replace(line, adds_links=False), context)
    for operation in outcome.operations:
        if operation.changed and not options.dry_run:
            receipt = operation.receipt
            verb = "Added parts to" if operation.verb == "change" else "Installed"
            reporter.status(f"{verb} {receipt.label} in {receipt.target}, for {purpose}")
    return outcome
