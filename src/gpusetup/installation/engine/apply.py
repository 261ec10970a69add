"""Make the machine match a plan. This is the whole pipeline; each stage has a module of its own.

`plan` is the user's YAML file. `planned` is the operations that it calls for, which are worked out again
whenever a stage has learnt more about the files.
"""

from gpusetup.common.reporter import Reporter
from gpusetup.installation.context import Context
from gpusetup.installation.engine.begin import begin_command
from gpusetup.installation.engine.execute import execute, preview, raise_if_errors
from gpusetup.installation.engine.locking import lock_planned_targets
from gpusetup.installation.engine.planning import plan_operations
from gpusetup.installation.engine.pruning import add_pruning
from gpusetup.installation.engine.resolve import resolve
from gpusetup.installation.engine.reuse import add_reuse
from gpusetup.installation.state import pending_reboots
from gpusetup.model.goal import Resolution
from gpusetup.model.operation import Outcome
from gpusetup.model.options import Options
from gpusetup.model.plan import Plan


def apply_plan(plan: Plan, options: Options, reporter: Reporter) -> Outcome:
    with begin_command(options, reporter) as context:
        resolution = resolve(plan, context.machine, options, reporter)
        resolution = add_pruning(resolution, context.machine, options)
        outcome = apply_goals(resolution, context)
        return pending_reboots.add_to_outcome(outcome, plan.name, context.machine)


def apply_goals(resolution: Resolution, context: Context) -> Outcome:
    """Work out the goals' operations, prepare their files and commit them. A dry run only previews them."""
    machine, options = context.machine, context.options
    planned = plan_operations(resolution, machine, options)
    with lock_planned_targets(planned, context) as (planned, context):
        resolution = add_reuse(planned, context)
        if any(goal.reused for goal in resolution.installs):
            planned = plan_operations(resolution, machine, options)
        if not options.dry_run:  # A dry run reads its archives first, so as to report all that it can.
            raise_if_errors(planned, context)
        if planned.reads_files:
            # This imports the downloader and the trials, which a rerun does not need.
            from gpusetup.installation.engine.prepare import prepare  # noqa: PLC0415

            resolution = prepare(planned, context)  # Download, verify and unpack everything.
            planned = plan_operations(resolution, machine, options)
        if options.dry_run:
            return preview(planned, context)
        return execute(planned, context)
