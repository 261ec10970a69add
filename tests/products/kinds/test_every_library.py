"""A row in LIBRARIES is all that a library needs, so each test here runs for every row."""

import pytest
from support import replicas
from support.archives import prefix_paths
from support.hosts import format_findings, run_doctor, write_sysroot

from gpusetup.products.kinds.libraries import LIBRARIES
from gpusetup.products.kinds.windows import WINDOWS_KINDS

VERSION = "9.8.7"
SITE_PACKAGES = "opt/venv/lib/python3.12/site-packages"

pytestmark = pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)


def library_tree(library, directory):
    header = (library.version_headers or library.headers).replace("*/", "detail/").replace("*", "") or "x.h"
    return prefix_paths(directory, replicas.library_tree(library.stem, header, library.macros, VERSION))


def installs_in(report):
    return [(install["kind"], install["version"], install["installer"]) for install in report["installs"]]


def test_doctor_lists_the_wheel(machine, library):
    wheel = library.published.name_wheel(12).replace("-", "_")
    root = write_sysroot(machine, {f"{SITE_PACKAGES}/{wheel}-{VERSION}.dist-info": None})
    report = run_doctor(machine, root / "opt/venv")
    assert installs_in(report) == [(library.name, VERSION, "wheels")]
    assert report["findings"] == []


def test_doctor_lists_the_directory(machine, library):
    root = write_sysroot(machine, library_tree(library, "opt/library"))
    report = run_doctor(machine, root / "opt/library")
    assert installs_in(report) == [(library.name, VERSION, "runfile or by hand")]
    assert format_findings(report, "error") == format_findings(report, "warning") == ""


def test_doctor_finds_the_directory_that_the_root_variable_names(machine, library):
    write_sysroot(machine, library_tree(library, "opt/library"))
    report = run_doctor(machine, **{f"{library.name.upper().replace('-', '_')}_ROOT": "/opt/library"})
    assert installs_in(report) == [(library.name, VERSION, "runfile or by hand")]


def test_doctor_names_the_copy_that_the_loader_takes(machine, library):
    root = write_sysroot(machine, library_tree(library, "opt/first"), library_tree(library, "opt/second"))
    report = run_doctor(machine, LD_LIBRARY_PATH="/opt/first/lib:/opt/second/lib")
    soname = f"{library.stem}.so.9"
    assert report["winners"] == [
        {
            "name": soname,
            "path": f"{root}/opt/first/lib/{soname}",
            "shadowed": [f"{root}/opt/second/lib/{soname}"],
        }
    ]
    assert format_findings(report, "error") == format_findings(report, "warning") == ""


def test_doctor_warns_of_an_older_copy_that_hides_the_wheel(machine, library):
    soname = f"{library.stem}.so.9"
    wheel = {
        f"{SITE_PACKAGES}/torch-2.5.1.dist-info": None,
        f"{SITE_PACKAGES}/torch/version.py": "__version__ = '2.5.1'\ncuda = '12.4'\n",
        f"{SITE_PACKAGES}/{library.wheel_name}_cu12-9.9.0.dist-info": None,
        f"{SITE_PACKAGES}/nvidia/{library.name}/lib/{soname}": "ELF",
    }
    root = write_sysroot(machine, wheel, library_tree(library, "opt/older"))
    report = run_doctor(machine, root / "opt/venv", LD_LIBRARY_PATH="/opt/older/lib")
    assert f"{library.stem} {VERSION} in place of 9.9.0" in format_findings(report, "warning")


def test_the_library_is_described_for_windows(library):
    assert library.name in [kind.name for kind in WINDOWS_KINDS]
