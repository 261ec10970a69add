"""Text for cmd.exe. It may be written on any system."""

from collections.abc import Iterable, Iterator

_CHCP = r'"%SystemRoot%\System32\chcp.com"'


def literal(text: str) -> str:
    """For a place between double quotes in a batch file. The text has none of its own."""
    return text.replace("%", "%%")


def in_utf8(lines: Iterable[str]) -> Iterator[str]:
    """cmd reads a batch file in the console's code page, so that is changed while these lines are read."""
    lines = list(lines)
    if all(map(str.isascii, lines)):
        yield from lines
        return
    yield f"""@for /f "tokens=2 delims=:." %%p in ('{_CHCP}') do @set "_GPUSETUP_PAGE=%%p\""""
    yield f"@{_CHCP} 65001 >nul"
    yield from lines
    yield f"@{_CHCP} %_GPUSETUP_PAGE% >nul"
    yield '@set "_GPUSETUP_PAGE="'
