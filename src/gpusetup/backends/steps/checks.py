"""What a step would get wrong, as far as its text tells."""

from collections.abc import Iterator, Mapping

from gpusetup.environment import SEARCH_PATHS
from gpusetup.errors import Finding
from gpusetup.model.plan import Component, Step
from gpusetup.system import programs


def check_step(step: Step, variables: Mapping[str, str], component: Component) -> Iterator[Finding]:
    """`variables` are the plan's."""
    written = {**component.env, **step.env}
    variables = {**variables, **{one.var: "" for one in component.downloads if one.var}}
    given = (*programs.base_environment(), *programs.USER_VARIABLES, *programs.TEMPORARY_VARIABLES)
    taken = {*given, *SEARCH_PATHS, *written}
    for name in variables:
        for other in sorted(taken - {name}):
            if programs.variable_name(other) == programs.variable_name(name):
                message = f"for steps here, `{name}` and `{other}` are one variable"
                yield Finding("error", message, "Rename the one under `vars` or `env`.")
        taken.add(name)
    for command in (step.run, step.unless, step.undo):
        if isinstance(command, str) and (problem := programs.check_script(command, {**variables, **written})):
            yield problem
