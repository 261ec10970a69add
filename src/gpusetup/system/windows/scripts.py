"""What of a step's text cmd would not run as it reads."""

import re
from collections.abc import Mapping

from gpusetup.errors import Finding

VARIABLE = r"%([\w-]+)(?=[%:])"
# Joined to the lines after them, these would swallow those, or come too late for them.
_ONLY_AT_THE_END = r"(?i)@?(rem\b|::|if\b|for\b|set\b)"


def lines_of(script: str) -> list[str]:
    return [line.strip() for line in script.splitlines() if line.strip()]


def check_script(script: str, variables: Mapping[str, str]) -> Finding | None:
    for line in lines_of(script)[:-1]:
        if found := re.match(_ONLY_AT_THE_END, line):
            fix = "Give it a step of its own, or write a .cmd under `files` and run that."
            return Finding("error", f"cmd cannot go on after a line that begins with `{found[1]}`", fix)
    for name in re.findall(r"\$\{?(\w+)", script):
        if name in variables:
            fix = f'Write "%{name}%", or give the command as a list, which serves both systems.'
            return Finding("error", f"a step goes to cmd here, where ${name} is no variable", fix)
    return check_values(script, variables)


def check_values(script: str, variables: Mapping[str, str]) -> Finding | None:
    values = {name.upper(): value for name, value in variables.items()}
    # Unlike sh, cmd puts a variable's value in before it looks for commands.
    for mention in re.finditer(VARIABLE, script):
        is_quoted = script[: mention.start()].rpartition("\n")[2].count('"') % 2
        if re.search('["\r\n]' if is_quoted else '["\r\n&|<>^]', values.get(mention[1].upper(), "")):
            fix = (
                f'Write "%{mention[1]}%" in quotes. If it has quotes of its own, give the command as a list.'
            )
            return Finding("error", f"cmd would run part of the value of `{mention[1]}` as a command", fix)
    return None
