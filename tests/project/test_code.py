"""The source's structure. pyproject.toml has the contracts, and docs/architecture.md the reasons."""

import ast
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.archives import make_tar
from support.machine import REPOSITORY

import gpusetup
from gpusetup.cli import gpusetup as command_line
from gpusetup.model.package import SOURCE_NAMES
from gpusetup.products.kinds import KINDS, SHORT_NAMES
from gpusetup.products.sources import load_source

HEAVY = {
    "requests",
    "rattler",
    "distlib",
    "plumbum",
    "tqdm",
    "ctypes",
    "asyncio",
    "concurrent.futures",
    "gpusetup.archives.unpack",
    "gpusetup.commands.doctor",
}
TITLES = {"CUDA", "cuDNN", "Nsight", "GCC", "Linux", "Windows"}
PRODUCT_WORDS = {
    *TITLES,
    *KINDS,
    *SHORT_NAMES,
    *SOURCE_NAMES,
    *("g++", "nvcc", "TOOLKIT", "AD_HOC_PLAN", "RUNFILE_DRIVER", "SYSTEM_PACKAGES"),
    *("linux", "windows", "win32", "posix", "IS_WINDOWS", "WINDOWS", "LINUX"),
}
PRINT_IMPORTS = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from gpusetup.cli import main
main()
"""


def assert_passes(program, *arguments):
    result = subprocess.run(
        [Path(sys.executable).parent / program, *arguments], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_imports_keep_to_the_design():
    assert_passes("lint-imports", "--no-cache")


def test_nothing_is_defined_and_never_used():
    assert_passes("vulture")


def find_product_knowledge(source):
    """Yield each string, attribute and imported name in some source that is particular to one product."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            words = set(re.split(r"[^\w+-]", node.value))
            if " " in node.value:  # In a sentence, a word such as "system" has its everyday meaning.
                words &= TITLES
        elif isinstance(node, ast.Attribute) and node.attr != "cuda":  # Any library has a CUDA version.
            words = {node.attr}
        elif isinstance(node, ast.ImportFrom):
            words = {*re.split("[._]", node.module)[3:], *(alias.name for alias in node.names)}
        else:
            continue
        yield from (f"line {node.lineno}: {word}" for word in words & PRODUCT_WORDS)


def test_the_engine_names_no_product_source_or_system():
    paths = list((REPOSITORY / "src/gpusetup/installation/engine").rglob("*.py"))
    assert any(path.parent.name == "checks" for path in paths)
    found = {path.name: list(find_product_knowledge(path.read_text())) for path in paths}
    assert {name: words for name, words in found.items() if words} == {}


@pytest.mark.parametrize(
    "line",
    [
        'if kind in ("cuda", "windows"): pass',
        'compiler = f"{target}/bin/g++"',
        "settings = component.driver",
        'message = "this is not a CUDA toolkit"',
        "from gpusetup.products.kinds.windows_limits import refuse_kind_on_windows",
        "from gpusetup.model.receipt import TOOLKIT",
        "from gpusetup.model.plan import AD_HOC_PLAN",
        "from gpusetup.products.kinds.gcc import GCC",
        "from gpusetup.system.identity import IS_WINDOWS",
    ],
)
def test_the_check_of_the_engine_notices(line):
    assert list(find_product_knowledge(line))


def test_each_command_has_a_module_for_its_logic_and_one_for_its_arguments():
    for name in command_line.commands:
        assert find_spec(f"gpusetup.commands.{name}"), name
        assert find_spec(f"gpusetup.cli.{name}"), name


def test_a_second_apply_imports_no_heavy_library(machine, tool):
    plan = tool(make_tar({"f": ""}))
    machine.command = [sys.executable, "-c", PRINT_IMPORTS]
    assert "requests" in machine("apply", plan).err.split()
    unneeded = {
        "gpusetup.archives.download.job",
        "gpusetup.host.hardware",
        "gpusetup.installation.backends.extras",
        "gpusetup.installation.engine.prepare",
        "gpusetup.package_managers",
        "gpusetup.products.sources.pypi.source",
    }
    assert all(map(find_spec, unneeded))
    assert (HEAVY | unneeded) & set(machine("apply", plan).err.split()) == set()


def test_every_source_is_offered_by_name():
    assert tuple(load_source(name).name for name in SOURCE_NAMES) == SOURCE_NAMES


def test_exec_of_an_install_imports_neither_the_engine_nor_yaml(machine, tool):
    machine("apply", tool(make_tar({"f": ""})))
    machine.command = [sys.executable, "-c", PRINT_IMPORTS]
    imported = set(machine("exec", "tool", "--", "missing-program", code=127).err.split())
    assert "gpusetup.commands.exec" in imported
    unneeded = {
        *("difflib", "hashlib", "json", "pathlib"),
        "yaml",
        "gpusetup.installation.reconcile.links",
        "gpusetup.installation.context",
        "gpusetup.installation.backends",
        "gpusetup.products.sources",
    }
    assert all(map(find_spec, unneeded))
    assert (HEAVY | unneeded) & imported == set()


def test_every_export_can_be_imported():
    assert [getattr(gpusetup, name).__name__ for name in gpusetup.__all__] == gpusetup.__all__
    assert set(gpusetup.__all__) <= set(dir(gpusetup))
    assert not hasattr(gpusetup, "Options")


def test_each_command_can_be_the_first_to_be_imported():
    for name in command_line.commands:
        assert_passes("gpusetup", name, "--help")
