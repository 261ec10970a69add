"""Test unpacking each archive format, and refusing damaged or unsafe archives."""

import bz2
import gzip
import io
import itertools
import lzma
import re
import subprocess
import tarfile
import zipfile

import pytest
from support import archives
from support.archives import DIRECTORY, Link, make_tar, make_tar_member, prefix_paths, random_bytes
from support.machine import list_files, require_programs, take_snapshot, wait_until, write
from support.server import stall_after

from gpusetup.archives.unpack.members import ArchiveInfo
from gpusetup.archives.unpack.writer import Selection, unpack
from gpusetup.common.errors import ArchiveError

TREE = {
    "bin/run": "#!/bin/sh\n",
    "lib/a.so.1": random_bytes(3_000_000),
    "lib/a.so": Link("a.so.1"),
    f"share/{'long ' * 15}/{'名' * 25}": "",
    "empty": DIRECTORY,
}


def before_2_4_2(runfile):
    """Headers of makeself up to 2.4.0 have their length in the commands, not in a variable."""
    lines = re.search(rb'\nskip="(\d+)"', runfile)[1]
    return runfile.replace(b'\nskip="%s"' % lines, b"\n", 1).replace(b'head -n "$skip"', b"head -n " + lines)


FORMATS = {
    **{
        f"tar.{kind}": lambda tree, kind=kind: make_tar(tree, kind) for kind in ("", "gz", "xz", "bz2", "zst")
    },
    "gzip in two members": lambda tree: (
        gzip.compress(make_tar(tree, "")[:999]) + gzip.compress(make_tar(tree, "")[999:])
    ),
    "zip": archives.make_zip,
    "conda": archives.make_conda_package,
    "conda zip64": lambda tree: archives.make_conda_package(tree, zip64=True),
    "conda deflated": lambda tree: archives.make_conda_package(tree, zipfile.ZIP_DEFLATED),
    "deb": archives.make_deb,
    **{
        f"run {flag}": lambda tree, flag=flag: archives.make_runfile(tree, flag)
        for flag in ("--gzip", "--xz", "--bzip2", "--zstd", "--nocomp")
    },
    "run 2.4.0": lambda tree: before_2_4_2(archives.make_runfile(tree)),
    "run with a header of unknown form": lambda tree: archives.make_runfile(tree).replace(
        b"\nskip=", b"\n skip=", 1
    ),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.sampled("tar.gz", "conda")
def test_every_format_is_known_by_content_and_gives_the_same_tree(machine, tool, name):
    machine("apply", tool(FORMATS[name](TREE), "no-suffix"))
    expected = take_snapshot(archives.write_tree(machine.directory / "expected", TREE))
    found = {
        path: facts
        for path, facts in take_snapshot(machine.prefix / "tool").items()
        if ".gpusetup" not in path
    }
    assert {path: content for path, (_, content) in found.items()} == {p: c for p, (_, c) in expected.items()}
    is_private = name.startswith(("run", "deb"))  # they are packed from the files of `lay_out`
    assert found["bin/run"][0] == ("-rwx------" if is_private else "-rwxr-xr-x")
    assert found["lib/a.so.1"][0] == ("-rw-------" if is_private else "-rw-r--r--")


@pytest.mark.parametrize(
    "name", ["tar.", "tar.gz", "tar.xz", "tar.bz2", "tar.zst", "zip", "conda", "deb", "run --gzip"]
)
@pytest.mark.sampled("tar.", "tar.gz")
def test_a_truncated_archive_installs_nothing(machine, tool, name):
    output = machine.refuses("apply", tool(FORMATS[name](TREE)[:2_000_000], "cut"))
    assert re.search("cut (is damaged|ends early|cannot be read)", output)


def test_a_tar_cut_between_entries_is_not_taken_for_whole(machine, tool):
    assert "ends early" in machine.refuses("apply", tool(make_tar({"a": "x", "b": "y"}, "")[:1024]))


def test_an_unverified_runfile_is_never_run(machine, server):
    ran = machine.root / "ran"
    script = f"#!/bin/sh\n# This script was generated using Makeself 9\ntouch '{ran}'\n".encode()
    download = server.add("x.run", script) | {"sha256": "0" * 64}
    plan = machine.plan({"tool": {"kind": "custom", "downloads": [download]}})
    assert "checksum mismatch" in machine.refuses("apply", plan)


def test_a_plain_file_keeps_its_name_and_a_false_archive_is_refused(machine, tool):
    assert "not an archive of a known format" in machine.refuses("apply", tool(b"Not found", "t.tar.gz"))
    machine("apply", tool(b"#!/bin/sh\n", "hello"))
    assert take_snapshot(machine.prefix / "tool")["hello"][0] == "-rwxr-xr-x"


def test_strip_drops_leading_directories(machine, server):
    def plan(strip):
        download = server.add("t.tgz", make_tar(prefix_paths("./t-1.0", {"bin/a": "x", "a": Link("bin/a")})))
        return machine.plan({"tool": {"kind": "custom", "downloads": [download | {"strip": strip}]}})

    assert "leaves nothing" in machine.refuses("apply", plan(3))
    machine("apply", plan(1))
    assert list_files(machine.prefix / "tool") == {"bin/a", "a"}
    assert (machine.prefix / "tool/a").read_text() == "x"


def test_a_hard_link_becomes_a_copy(machine, tool):
    machine(
        "apply",
        tool(make_tar({"a": "x"}, extra=[(make_tar_member("b", type=tarfile.LNKTYPE, linkname="a"), b"")])),
    )
    copy = machine.prefix / "tool/b"
    assert copy.read_text() == "x"
    assert copy.stat().st_nlink == 1
    machine("verify")


def test_a_sparse_file_is_filled_in(machine, tool):
    require_programs("tar")
    with open(machine.directory / "holes", "wb") as file:
        file.seek(2_000_000)
        file.write(b"end")
    data = subprocess.check_output(["tar", "-cSzf", "-", "holes", "holes"], cwd=machine.directory)
    machine("apply", tool(data))
    assert (machine.prefix / "tool/holes").read_bytes() == bytes(2_000_000) + b"end"


@pytest.mark.parametrize("pack", [make_tar, archives.make_zip])
@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ({"../out": "x"}, "would leave the target"),
        ({"a/../../out": "x"}, "would leave the target"),
        ({"/tmp/out": "x"}, "would leave the target"),
        ({"l": Link("../.."), "l/out": "x"}, "beneath"),
        ({"l": Link("/etc")}, "leads out"),
        ({"l": Link("../out")}, "leads out"),
        ({"a/b/up": Link("../.."), "l": Link("a/b/up/../out")}, "leads out"),
        ({"d": Link("."), "l": Link("d/" * 39 + "../out")}, "leads out"),  # Linux follows 40 links.
        ({".gpusetup/custom-tool.json": "{}"}, "keeps for itself"),
    ],
)
def test_no_entry_leaves_the_target(machine, tool, pack, tree, expected):
    assert expected in machine.refuses("apply", tool(pack({"fine": "x", **tree})))


SMALL = make_tar({"f": "content"}, "")
SKIPPABLE = b"\x5e\x2a\x4d\x18\3\0\0\0abc"


def piped(*command):
    require_programs(command[0])
    return subprocess.check_output(command, input=SMALL)


def in_two(compress, between=b""):
    return compress(SMALL[:600]) + between + compress(SMALL[600:])


def zip64():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("f", "w", force_zip64=True) as file:
        file.write(b"content")
    return buffer.getvalue()


DIALECTS = {
    "pzstd.tzst": lambda: piped("pzstd", "-c"),
    "long.tar.zst": lambda: piped("zstd", "--long=30"),
    "skippable.tar.zst": lambda: in_two(archives.zstd.compress, SKIPPABLE) + SKIPPABLE,
    "padded.tar.zst": lambda: archives.zstd.compress(SMALL) + bytes(1000),
    "padded.tgz": lambda: in_two(gzip.compress, gzip.compress(b"")) + bytes(1000),
    "padded.tbz": lambda: in_two(bz2.compress) + bytes(1000),
    "alone.tar.lzma": lambda: lzma.compress(SMALL, lzma.FORMAT_ALONE),
    "zip64.zip": zip64,
    "self-extracting.zip": lambda: b"#!/bin/sh\nexit\n" + archives.make_zip({"f": "content"}),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_what_other_encoders_write_installs(machine, tool, name):
    machine("apply", tool(DIALECTS[name](), name))
    assert (machine.prefix / "tool/f").read_text() == "content"


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("t.tar.lz4", b"\x04\x22\x4d\x18data", "packed with lz4"),
        ("download", b"LZIP\1data", "packed with lzip"),
        ("t.tar.Z", b"\x1f\x9ddata", "packed with compress"),
        ("t.tzst", b"data", "not an archive"),
        ("T.TGZ", b"data", "not an archive"),
        ("t.tar.br", b"data", "not an archive"),
    ],
)
def test_an_archive_that_cannot_be_unpacked_is_not_installed_as_a_file(machine, tool, name, data, expected):
    assert expected in machine.refuses("apply", tool(data, name))


def test_a_tar_with_a_label_installs(machine, tool):
    write(machine.directory / "in/f", "text")
    data = subprocess.check_output(["tar", "-c", "-V", "a label", "-C", machine.directory / "in", "f"])
    machine("apply", tool(data, "tool.tar"))
    assert list_files(machine.prefix / "tool") == {"f"}


LARGE_FILES = {
    "bin/tool": b"#!" + archives.random_bytes(1 << 20),
    "a": "small",
    **{f"lib/{number}": archives.random_bytes(1 << 20, number) for number in range(1, 6)},
}


@pytest.mark.sampled("deflated")
@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED], ids=["deflated", "stored"])
def test_a_zip_is_unpacked_while_it_arrives_but_installed_only_when_whole(machine, tool, server, method):
    data = archives.make_zip(LARGE_FILES, method)
    plan = tool(data, "tool.whl", stall_after(len(data) - 100))
    with machine.start("apply", plan) as process:
        wait_until(lambda: len(list(machine.root.glob("**/.gpusetup-*/*/0.0/*"))) == len(LARGE_FILES))
        assert not (machine.prefix / "tool").exists()
        server.released.set()
        assert process.wait() == 0
    assert all(
        (machine.prefix / "tool" / name).read_bytes() == LARGE_FILES[name] for name in ("lib/1", "lib/5")
    )
    assert [(machine.prefix / "tool" / name).stat().st_mode & 0o777 for name in ("bin/tool", "a")] == [
        0o755,
        0o644,
    ]
    machine("verify")


def change_local_header(data, name, offset, value):
    start = zipfile.ZipFile(io.BytesIO(data)).getinfo(name).header_offset + offset
    return data[:start] + value + data[start + len(value) :]


def hide_last_member(data):
    """Take a zip's last member out of its central directory, and leave it in the file."""
    buffer = io.BytesIO(data)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.filelist.pop()
        archive.comment = b""  # This makes zipfile write the directory again.
    return buffer.getvalue()


DISAGREEMENTS = {
    "name": lambda data: change_local_header(data, "b", 30, b"c"),
    "CRC": lambda data: change_local_header(data, "b", 14, b"\1\2"),
    "size": lambda data: change_local_header(data, "b", 22, b"\1"),
    "method": lambda data: change_local_header(data, "b", 8, b"\0"),
    "unlisted member": hide_last_member,
}


@pytest.mark.sampled("name", "unlisted member")
@pytest.mark.parametrize("field", DISAGREEMENTS)
def test_a_zip_whose_local_headers_disagree_with_its_directory_is_refused(machine, tool, field):
    data = DISAGREEMENTS[field](archives.make_zip({"a": "first", "b": "second"}))
    assert "tool.zip is a zip whose directory" in machine.refuses("apply", tool(data, "tool.zip"))


@pytest.mark.thorough
def test_a_zip_that_was_written_to_a_pipe_gives_the_same_files(machine, tool):
    class Pipe(io.BytesIO):
        def seek(self, *arguments):
            raise OSError

    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", "first")
        archive.writestr("b", "second")
    machine("apply", tool(pipe.getvalue(), "tool.zip"))
    assert (machine.prefix / "tool/b").read_text() == "second"


@pytest.mark.parametrize(
    ("attribute", "value", "reason", "fix"),
    [
        ("flag_bits", 1, "needs a password", "without a password"),
        ("compress_type", 98, "uses compression method 98", "as tar"),
        ("compress_type", 9, "uses Deflate64", "as tar"),
    ],
)
def test_a_zip_that_cannot_be_read_is_refused_with_the_reason(machine, tool, attribute, value, reason, fix):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("f", "content")
        header = archive.getinfo("f")
        setattr(header, attribute, value)  # zipfile cannot write such a member, so only its headers say so.
        buffer.getbuffer()[: len(header.FileHeader())] = header.FileHeader()
    error = machine.refuses("apply", tool(buffer.getvalue(), "tool.zip"))
    assert f"tool.zip is a zip that {reason} for 'f'" in error
    assert f"Pack it again {fix}," in error


def test_a_name_may_have_255_bytes_and_no_more(machine, tool):
    error = machine.refuses("apply", tool(make_tar({f"d/{'é' * 128}": ""}), "long.tar.gz"))
    assert "tool: a name in its archives is longer than 255 bytes" in error
    machine("apply", tool(make_tar({f"d/{'x' * 255}": ""})))


def test_a_name_that_is_stripped_may_be_longer(machine, server):
    download = server.add("long.tar.gz", make_tar({f"{'x' * 256}/f": "content"})) | {"strip": 1}
    machine("apply", machine.plan({"tool": {"kind": "custom", "downloads": [download]}}))
    assert (machine.prefix / "tool/f").read_text() == "content"


def unpack_zip(path, *, is_whole):
    """Return a zip's entries, or None if they cannot be told while it arrives."""
    data = path.read_bytes()
    archive = ArchiveInfo(
        "a.zip", str(path) if is_whole else None, read_from=lambda start: iter([data[start:]])
    )
    unpacked = unpack([data], archive, Selection(lambda name: True, lambda name: False, keeps_private=True))
    return unpacked and unpacked.entries


def make_zip_with_modes(comment=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = comment
        for name, mode in {"run": 0o755, "key": 0o600, "closed/": 0o40700, "closed/a": 0o644}.items():
            header = zipfile.ZipInfo(name)
            header.external_attr = mode << 16
            archive.writestr(header, "" if name.endswith("/") else name * 9, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@pytest.mark.parametrize("comment", [b"", b"a commit"])
def test_an_ordinary_zip_is_read_in_one_pass_with_its_modes(tmp_path, comment):
    entries = unpack_zip(write(tmp_path / "a.zip", make_zip_with_modes(comment)), is_whole=False)
    assert [entries[name].mode for name in ("run", "key", "closed/a")] == [0o755, 0o600, 0o600]


@pytest.mark.thorough
def test_a_zip_gives_the_same_entries_while_it_arrives_as_when_it_is_whole(tmp_path):
    original = make_zip_with_modes()
    streamed_count = 0
    for position, bit in itertools.product(range(4, len(original)), (1, 0x20)):
        data = bytearray(original)
        data[position] ^= bit
        path = write(tmp_path / "a.zip", bytes(data))
        try:
            streamed = unpack_zip(path, is_whole=False)
        except ArchiveError:
            continue
        if streamed is not None:
            streamed_count += 1
            assert streamed == unpack_zip(path, is_whole=True), position
    assert streamed_count  # Many bytes, such as those of the dates, do not matter.


@pytest.mark.thorough
def test_a_zip_may_have_padding_between_its_members(machine, tool):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a", "first")
        archive.start_dir += buffer.write(bytes(8))
        archive.writestr("b", "second")
    machine("apply", tool(buffer.getvalue(), "tool.zip"))
    assert (machine.prefix / "tool/b").read_text() == "second"


@pytest.mark.thorough
def test_a_zip_with_the_wrong_checksum_leaves_nothing_of_its_large_members(machine, server):
    download = server.add("tool.whl", archives.make_zip(LARGE_FILES)) | {"sha256": "0" * 64}
    plan = machine.plan({"tool": {"kind": "custom", "downloads": [download]}})
    assert "checksum mismatch" in machine.refuses("apply", plan)
