"""The commands that help to write a plan."""

import click
from msgspec.structs import replace

from gpusetup.cli import common
from gpusetup.cli.knowing import described_machine, driver_option, gpu_option
from gpusetup.cli.terminal import own_command, pasteable, say, show_table
from gpusetup.errors import RefusedError
from gpusetup.system import disk


def _example_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from gpusetup.starters import example_names

    return [name for name in example_names() if name.startswith(typed)]


@click.command(epilog=common.example("init nsight-compute", 'init --for "tensorflow 2.1" --gpu V100'))
@click.argument("example", required=False, shell_complete=_example_names)
@click.option(
    "--for", "framework", metavar="FRAMEWORK", help='Choose versions for this, such as "tensorflow 2.1".'
)
@gpu_option
@driver_option
@click.option(
    "-o", "--output", default="plan.yaml", show_default=True, metavar="FILE", help="Where to write; - prints."
)
@click.option("--list", "list_examples", is_flag=True, help="Describe the examples.")
@common.json_option
def init(
    example: str | None,
    framework: str | None,
    gpu: str | None,
    driver: str | None,
    output: str,
    list_examples: bool,
    as_json: bool,
) -> None:
    """Write a commented plan: an example (cuda-cudnn by default), or one that suits a framework."""
    from gpusetup import starters

    if list_examples:
        described = {
            name: starters.example(name).partition("\n")[0].lstrip("# ") for name in starters.example_names()
        }
        common.print_json({"examples": described}) if as_json else show_table(list(described.items()))
        return
    if (example and framework) or ((gpu or driver) and not framework):
        raise click.UsageError("give either an EXAMPLE or --for; --gpu and --driver go with --for")
    if framework:
        text = starters.plan_for(replace(described_machine(gpu, driver), framework=framework))
    else:
        text = starters.example(example or "cuda-cudnn")
    if output != "-":
        try:
            with disk.create_text_file(output) as file:
                file.write(text)
        except FileExistsError:
            raise RefusedError(
                f"{output} exists, and init never overwrites", "Name another file with -o."
            ) from None
    if as_json:
        common.print_json({"path": output, "text": text})
    elif output == "-":
        say(text.rstrip())
    else:
        say(f"{text}\nWrote {output}. Next: {own_command()} apply {pasteable(output)} --dry-run")


@click.command(epilog=common.example("schema > gpusetup.schema.json"))
@click.option("--json", is_flag=True, expose_value=False, help="It is JSON in any case.")
def schema() -> None:
    """Print the JSON Schema of plans, for completion and checking in an editor."""
    from gpusetup.plan.schema import plan_schema

    common.print_json(plan_schema())
