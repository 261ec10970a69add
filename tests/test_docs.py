"""The manual against the product."""

import re
import shlex

import click
import pytest
from support.machine import REPOSITORY, write

from gpusetup import load_plan
from gpusetup.cli import gpusetup
from gpusetup.kinds import KINDS
from gpusetup.plan.schema import plan_schema

PAGES = {
    path: path.read_text() for path in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
}
MANUAL = "\n".join(PAGES.values())
PLANS = [block for block in re.findall(r"(?s)```yaml\n(.*?)```", MANUAL) if "components:" in block]


@pytest.mark.parametrize("text", PLANS, ids=lambda text: text[:20])
def test_its_plans_load(tmp_path, text):
    assert load_plan(write(tmp_path / "plan.yaml", text)).components


def test_its_commands_parse():
    in_code = "\n".join(re.findall(r"(?s)```.*?```|`[^`\n]+`", MANUAL))
    lines = re.findall(r"(?m)(?:^|`|\$ |\$\(|run: |/gpusetup )gpusetup ([a-z][^`#>|)\n]*)", in_code)
    assert len(lines) > 30
    for line in lines:
        name, *arguments = shlex.split(line)
        assert name in gpusetup.commands, line
        # Prose may name a command without its arguments.
        if arguments and not isinstance(gpusetup.commands[name], click.Group):
            gpusetup.commands[name].make_context(name, arguments)


def test_every_command_flag_key_and_part_is_in_it():
    def keys(schema):
        if isinstance(schema, dict):
            yield from schema.get("properties", ())
            yield from (key for inner in schema.values() for key in keys(inner))

    flags = {
        max(one.opts, key=len)
        for command in gpusetup.commands.values()
        for one in command.params
        if one.opts[0][0] == "-"
    }
    parts = {part for kind in KINDS.values() for part in kind.parts}
    names = {*gpusetup.commands, *flags, *keys(plan_schema()), *parts}
    assert [name for name in names if not re.search(rf"[`\[]{name}[`\] :]", MANUAL)] == []


def test_its_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", text):
            headings = re.findall(r"(?m)^#+ (.*)", (path.parent / target).read_text())
            assert not anchor or anchor in (heading.lower().replace(" ", "-") for heading in headings)


def test_the_messages_that_it_explains_exist():
    source = "".join(path.read_text() for path in (REPOSITORY / "src").rglob("*.py"))
    messages = re.findall(r"(?m)^\| `([^`]+)` \|", PAGES[REPOSITORY / "docs/troubleshooting.md"])
    assert messages
    assert [message for message in messages if message not in source] == []


@pytest.mark.real
def test_the_readmes_preview_is_real(machine):
    def general(text):
        """The channel may rebuild a package."""
        return re.sub(r"-h\w+_\d+\.conda|\d+ MB", "", text)

    del machine.env["GPUSETUP_MIRROR"]
    (machine.home / ".local/bin").mkdir(parents=True)
    shown = re.search(r"(?s)```console\n\$ gpusetup (.*?)\n(.*?)```", MANUAL)
    machine.plan(PLANS[0])
    assert general(machine(*shown[1].split()).out) == general(shown[2])
