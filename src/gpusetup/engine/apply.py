"""Make the machine match a plan. This is the whole pipeline; each stage has a file of its own."""

from gpusetup.engine.begin import begin
from gpusetup.engine.execute import execute, refuse_problems
from gpusetup.engine.planning import plan_again, plan_operations
from gpusetup.engine.prepare import prepare, read_at_hand
from gpusetup.engine.pruning import with_pruning
from gpusetup.engine.resolve import resolve
from gpusetup.model.operation import Outcome
from gpusetup.model.options import Options
from gpusetup.model.plan import Plan
from gpusetup.reporter import Reporter


def apply(plan: Plan, options: Options, reporter: Reporter) -> Outcome:
    with begin(options, reporter) as context:
        machine = context.machine
        agenda = with_pruning(resolve(plan, machine, options), machine, options)
        forecast = plan_operations(agenda, machine, options)
        if options.dry_run:
            forecast = plan_again(forecast, read_at_hand(forecast, context), machine, options)
            refuse_problems(forecast, context)
            return Outcome(forecast.operations, dry_run=True)

        refuse_problems(forecast, context)
        with prepare(forecast, context) as prepared:  # download, verify and unpack everything
            forecast = plan_again(forecast, prepared, machine, options)
            return execute(forecast, context)  # commit one by one
