"""The shape of the source."""

import ast
import re
from collections import Counter

from support.machine import REPOSITORY

SOURCE = REPOSITORY / "src/gpusetup"
FILES = {path: path.read_text() for path in SOURCE.rglob("*.py")}
# Each may import only those after it.
LAYERS = """
    __main__ cli __init__ api starters engine doctor backends context environment staging reconcile state
    plan host compat sources kinds unpack download system wording model paths ordering tables
    reporter versions words secrets errors
""".split()  # noqa: SIM905


def imports(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_imports_point_one_way():
    backwards = [
        f"{path.relative_to(SOURCE)} imports {name}"
        for path, text in FILES.items()
        for name in imports(text)
        if name.startswith("gpusetup.")
        and LAYERS.index(name.split(".")[1])
        < LAYERS.index(path.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert backwards == []


def test_only_the_command_line_prints_and_one_module_runs_programs():
    def users(*libraries):
        using = (
            path
            for path, text in FILES.items()
            if any(name.split(".")[0] in libraries for name in imports(text))
        )
        return {path.relative_to(SOURCE).parts[0] for path in using}

    assert (users("click", "tqdm"), users("plumbum", "subprocess")) == ({"cli"}, {"system"})


def test_nothing_is_defined_and_never_used():
    scripts = [path.read_text() for path in (REPOSITORY / "scripts").rglob("*.py")]
    words = Counter(re.findall(r"\w+", "\n".join([*FILES.values(), *scripts])))
    defined = re.findall(r"(?m)^(?:\s*(?:def|class) (\w+)|([A-Z_]+) = )", "\n".join(FILES.values()))
    called_by_libraries = {"__str__", "readinto", "seekable", "list_files", "clean_files"}
    assert {name for pair in defined for name in pair if words[name] == 1} <= called_by_libraries
