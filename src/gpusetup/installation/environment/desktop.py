"""Write a GUI's menu entry and its types of report for `desktop: true`, in freedesktop.org's formats."""

import re
from collections.abc import Iterator

from gpusetup.common import versions
from gpusetup.common.digests import hash_text
from gpusetup.common.errors import Finding
from gpusetup.model.goal import ToInstall
from gpusetup.model.package import LINUX
from gpusetup.plan.defaults import default_data_dir
from gpusetup.products.kinds import KIND_OF_REPORT_SUFFIX, KINDS
from gpusetup.products.kinds.kind import GUI_PART, Gui, to_mime_type


def make_desktop_files(goal: ToInstall) -> dict[str, str]:
    """Return the texts of a component's two files by their paths, or nothing if it is to have none."""
    kind = KINDS[goal.component.kind]
    if not goal.component.desktop or not kind.gui or any(check_desktop(goal)):
        return {}
    # Each install has files of its own, even beside another of the same version.
    digest = hash_text(ascii(goal.component.target))[:8]
    name = f"gpusetup-{kind.name}-{digest}"
    title = f"{kind.title} {versions.truncate(2, goal.package.version)}"
    data_dir = default_data_dir()
    return {
        f"{data_dir}/applications/{name}.desktop": _format_entry(title, kind.gui, goal),
        f"{data_dir}/mime/packages/{name}.xml": _format_types(kind.gui),
    }


def check_desktop(goal: ToInstall) -> Iterator[Finding]:
    """Yield the reason for which a component that asks for a menu entry gets none."""
    if not goal.component.desktop:
        return
    if goal.package.platform not in LINUX:
        yield Finding("warning", "it gets no menu entry, since gpusetup makes those only on Linux")
    elif GUI_PART in goal.package.missing_parts:
        fix = "The entry of `gpusetup install ncu --desktop` opens its reports too."
        yield Finding("note", "it gets no menu entry, since this build has no GUI", fix)
    elif GUI_PART not in goal.package.parts:
        yield Finding("warning", "it gets no menu entry, since it has no GUI", "Add the part `gui`.")


def _format_entry(title: str, gui: Gui, goal: ToInstall) -> str:
    target = goal.component.target
    keys = {
        "Type": "Application",
        "Name": title,
        "Exec": f"{_quote_argument(f'{target}/{gui.command}')} %F",
        "Icon": f"{target}/{gui.locate_icon(goal.package.platform)}",
        "Categories": "Development;Profiling;",
        "MimeType": "".join(f"{to_mime_type(suffix)};" for suffix in gui.report_suffixes),
    }
    return "[Desktop Entry]\n" + "".join(f"{key}={_escape_value(value)}\n" for key, value in keys.items())


def _quote_argument(text: str) -> str:
    """Quote one argument of the key Exec, in which % also begins a placeholder."""
    return '"' + re.sub(r'["`$\\]', r"\\\g<0>", text).replace("%", "%%") + '"'


def _escape_value(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")


def _format_types(gui: Gui) -> str:
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        '<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">',
    ]
    for suffix in gui.report_suffixes:
        lines += [
            f'  <mime-type type="{to_mime_type(suffix)}">',
            f"    <comment>{KIND_OF_REPORT_SUFFIX[suffix].title} report</comment>",
            f'    <glob pattern="*{suffix}"/>',
            "  </mime-type>",
        ]
    return "\n".join([*lines, "</mime-info>", ""])
