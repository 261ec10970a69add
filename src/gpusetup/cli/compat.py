"""Parse the arguments of `gpusetup compat`, call `commands/compat.py`, and print a table."""

import click

from gpusetup.cli import options
from gpusetup.cli.output.as_json import print_json
from gpusetup.cli.output.terminal import echo, print_table
from gpusetup.commands.compat import compat
from gpusetup.products.tables import Row
from gpusetup.system.identity import OS_NAME

_Match = tuple[Row, list[str]]  # A row of a table, and the references that its facts come from.


@click.command(
    "compat",
    epilog=options.format_examples(
        "compat tensorflow 2.1", 'compat gpu "GTX 1080 Ti"', "compat cuda 12.9 --sources"
    ),
)
@click.argument("subject")
@click.argument("value", nargs=-1)
@click.option(
    "--os",
    "system",
    type=click.Choice(["linux", "windows"], case_sensitive=False),
    default=OS_NAME,
    help="Look up the facts for this operating system.",
)
@click.option("-v", "--sources", is_flag=True, help="Also show where each fact comes from.")
@options.json_option
def command(subject: str, value: tuple[str, ...], system: str, sources: bool, as_json: bool) -> None:
    """Look up which versions, drivers and GPUs are compatible.

    SUBJECT is tensorflow, pytorch, jax, onnxruntime, cuda, cudnn, driver, gpu or nsight-compute.
    VALUE is a version, or the name of a GPU.
    """
    # Split the arguments again, so that "cuda 12.9" in quotes means the same as without them.
    words = " ".join((subject, *value)).split()
    name = words[0].lower() if words else ""
    matches = compat(name, " ".join(words[1:]), system)
    if as_json:
        print_json({"matches": [row | {"source": "; ".join(references)} for row, references in matches]})
        return
    _print_matches(matches)
    if sources:
        _print_references(matches)


def _print_matches(matches: list[_Match]) -> None:
    """Print the rows as a table, without the columns that are empty in all of them."""
    rows = [row for row, _ in matches]
    columns = [column for column in rows[0] if column != "source" and any(row[column] for row in rows)]
    headings = [column.replace("_", " ").upper() for column in columns]
    table = [[*headings, ""]]
    for row, references in matches:
        cells = [row[column] or "-" for column in columns]
        remark = "unverified" if "unverified" in references else ""
        table.append([*cells, remark])
    print_table(table)


def _print_references(matches: list[_Match]) -> None:
    all_references = []
    for _, references in matches:
        all_references += references
    echo("\nSources:")
    echo("\n".join(f"  {reference}" for reference in dict.fromkeys(all_references)))
