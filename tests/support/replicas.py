"""Trees shaped like NVIDIA's products, with small programs that answer as the real ones do."""

from support.archives import Link, within

_NCU_LAUNCHER = """#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
[ "$(uname -m)" = aarch64 ] && exec "$here/target/linux-desktop-t210-a64/ncu" "$@"
exec "$here/target/linux-desktop-glibc_2_11_3-x64/ncu" "$@"
"""


def ncu_program(version):
    lines = f"NVIDIA (R) Nsight Compute Command Line Profiler\\nCopyright\\nVersion {version}.0 (build 1)\\n"
    return f"#!/bin/sh\nprintf '{lines}'\n"


def nsight_compute(version):
    return {
        "ncu": _NCU_LAUNCHER,
        "ncu-ui": "#!/bin/sh\n",
        "target/linux-desktop-glibc_2_11_3-x64/ncu": ncu_program(version),
        "target/linux-desktop-t210-a64/ncu": ncu_program(version),
        "host/linux-desktop-glibc_2_11_3-x64/libssl.so.3": "ssl",
        "host/linux-desktop-glibc_2_11_3-x64/libssl.so": Link("libssl.so.3"),
        "sections/Occupancy.section": version,
        "docs/index.html": "<html>",
    }


def nsight_runfile_payload(tree):
    return {"install-linux.pl": "#!/usr/bin/perl\ndie;\n", **within("pkg", tree)}
