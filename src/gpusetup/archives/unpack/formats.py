"""Detect an archive's format, and read its members in order.

Formats nest: a .deb holds a data.tar.xz, which is xz around a tar. Each such wrapper is a layer, and its
reader passes what it holds back to `read_members`.
"""

import bz2
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from isal import igzip, isal_zlib

from gpusetup.archives.unpack import makeself, xz, zips, zstd
from gpusetup.archives.unpack.members import ArchiveInfo, Member, Members, NeedsWholeFile
from gpusetup.archives.unpack.streams import BadArchive, Stream, UnsupportedFormat, exhaust, read_ahead
from gpusetup.common.errors import CannotPreviewError
from gpusetup.common.paths import relative_path
from gpusetup.system import programs

_CHUNK_SIZE = 1 << 20

_Decompressor = Callable[[Stream], Iterator[bytes]]
# The keys are patterns for the magic number, which is the bytes that a format starts with.
_DECOMPRESSORS: dict[bytes, _Decompressor] = {
    rb"\x1f\x8b": lambda stream: _decompress_with(igzip.open, stream),
    xz.MAGIC: xz.decode,
    rb"BZh[1-9]": lambda stream: _decompress_with(bz2.open, stream),
    zstd.MAGIC: zstd.decode,
}
_UNSUPPORTED_MAGIC = {
    "lz4": rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18",
    "lzip": rb"LZIP[\0\1]",
    "lzop": rb"\x89LZO\0",
    "compress": rb"\x1f\x9d",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "rpm": rb"\xed\xab\xee\xdb",
}
_DECODING_ERRORS: tuple[Any, ...] = (
    EOFError,
    lzma.LZMAError,
    zlib.error,
    isal_zlib.error,
    OSError,
    zipfile.BadZipFile,
)
_COMPRESSION_SUFFIX = r"(?i)\.(gz|gzip|xz|bz|bz2|bzip2|zst|zstd|lzma)$"
_ARCHIVE_SUFFIX = (
    r"(?i)\.(tar|tgz|taz|txz|tbz|tbz2|tb2|tz2|tzst|tzs|tlz|tlz4|tzo|gz|gzip|xz|bz|bz2|bzip2|bz3|zst|zstd"
    r"|lzma|lz|lz4|lzo|lrz|zip|zipx|whl|conda|deb|rpm|run|7z|rar|cab|cpio|tar\.(z|br|sz))$"
)

# GNU tar adds these types of member.
_TAR_VOLUME_LABEL = b"V"
_TAR_INCREMENTAL_DIR = b"D"

_AR_SIGNATURE_SIZE = 8
_AR_HEADER_SIZE = 60


def read_members(stream: Stream, archive: ArchiveInfo) -> Members:
    """Return the members of an archive. A file that is no archive gives one member: the file itself."""
    head = stream.peek(1024)
    if _is_tar(head):
        return _read_tar(stream)
    if decompress := _find_decompressor(head):
        return _read_decompressed(decompress(stream), archive)
    if makeself.is_runfile(head):
        return _read_runfile(stream, archive)
    if head.startswith(b"!<arch>\ndebian-binary"):
        return _read_deb(stream, archive)
    if head.startswith(zips.MAGIC):
        if archive.verified_path:
            return _read_zip(archive)
        # A .conda is recognised by its first members' names.
        if re.search(rb"(pkg|info)-[^/]*\.tar\.zst", head[:512]):
            return _read_conda_stream(stream, archive)
        return zips.stream_members(stream, archive)
    return _read_by_suffix(stream, archive)


def _read_by_suffix(stream: Stream, archive: ArchiveInfo) -> Members:
    """Read a file whose first bytes match no supported format, judging by its name."""
    head = stream.peek(1024)
    name = archive.name.lower()
    # The lzma format has no magic number, only these usual settings at its start.
    if name.endswith((".lzma", ".tlz")) and head.startswith(b"\x5d\0\0"):
        return _read_decompressed(_decompress_with(lzma.open, stream), archive)
    # A zip is read from its end, so it may start with anything.
    if name.endswith(".zip") and archive.depth == 0:
        return _read_zip(archive)
    has_archive_suffix = re.search(_ARCHIVE_SUFFIX, name)
    # A file with another suffix is installed as it is, whatever its first bytes are.
    if has_archive_suffix or "." not in name:
        for format_name, magic in _UNSUPPORTED_MAGIC.items():
            if re.match(magic, head):
                raise UnsupportedFormat(f"is packed with {format_name}, which gpusetup cannot unpack")
    if has_archive_suffix:
        raise BadArchive("is not an archive of a known format")
    return _read_plain_file(stream, archive)


def _read_plain_file(stream: Stream, archive: ArchiveInfo) -> Members:
    mode = archive.plain_file_mode
    if stream.peek(4).startswith((b"#!", b"\x7fELF")):
        mode |= 0o111
    yield Member(archive.name, "file", mode, content=stream.iter_rest())


@contextmanager
def open_decompressed(path: str) -> Iterator[Iterator[bytes]]:
    """Open a file, and yield an iterator over its content, decompressed if the file is compressed."""
    with open(path, "rb") as file:
        yield decompress_if_compressed(Stream(_read_chunks(file)))


def decompress_if_compressed(stream: Stream) -> Iterator[bytes]:
    """Return an iterator over the rest of a stream, decompressed if that is compressed."""
    decompress = _find_decompressor(stream.peek(8))
    return decompress(stream) if decompress else _read_chunks(stream)


def _find_decompressor(head: bytes) -> _Decompressor | None:
    for magic, decompressor in _DECOMPRESSORS.items():
        if re.match(magic, head):
            return decompressor
    return None


def _decompress_with(open_file: Callable[..., Any], stream: Stream) -> Iterator[bytes]:
    """Decompress a stream with a function like `bz2.open`."""
    return _read_chunks(open_file(stream, "rb"))


def _read_chunks(file: Any) -> Iterator[bytes]:
    """Yield the content of a file object. An error in decompressing it is reported as a damaged archive."""
    try:
        while chunk := file.read(_CHUNK_SIZE):
            yield chunk
    except _DECODING_ERRORS as error:
        # An errno means that the disk failed. For bad data, gzip and bzip2 raise an OSError that has none.
        if getattr(error, "errno", None):
            raise
        raise BadArchive(f"is damaged: {error}") from None


def _read_decompressed(decompressed: Iterator[bytes], archive: ArchiveInfo) -> Members:
    with read_ahead(decompressed) as chunks:
        stream = Stream(chunks)
        inner_name = re.sub(_COMPRESSION_SUFFIX, "", archive.name)
        yield from read_members(stream, archive.make_inner(inner_name))
        exhaust(stream.iter_rest())  # The decompressor verifies the format's own checksum at the very end.


def _is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _read_tar(stream: Stream) -> Members:
    end_marker = bytes(tarfile.BLOCKSIZE)
    try:
        tar: Any = tarfile.TarFile(fileobj=stream, encoding="utf-8")  # type: ignore[arg-type]
        while header := tar.next():
            tar.members.clear()  # Otherwise tarfile keeps every header in memory.
            if header.type != _TAR_VOLUME_LABEL:
                yield _make_tar_member(tar, header, stream)
            # tarfile treats a truncated or corrupt header as the end, so look for the real end marker.
            stream.seek(tar.offset)
            if stream.peek(tarfile.BLOCKSIZE) == end_marker:
                return
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise BadArchive(f"is damaged: {error}") from None
    raise BadArchive("ends early, or has a damaged header")


def _make_tar_member(tar: Any, header: tarfile.TarInfo, stream: Stream) -> Member:
    if header.isreg() and header.issparse():
        content = _read_chunks(tar.extractfile(header))
        return Member(header.name, "file", header.mode, header.size, content=content)
    if header.isreg():  # Reading from the stream directly avoids the copies that tarfile makes.
        return Member(header.name, "file", header.mode, header.size, content=stream.iter_exactly(header.size))
    if header.issym():
        return Member(header.name, "link", link_target=header.linkname)
    if header.islnk():
        return Member(header.name, "hardlink", link_target=header.linkname)
    if header.type == _TAR_INCREMENTAL_DIR:
        raise BadArchive("is an incremental backup, as `tar -g` writes")
    return Member(header.name, "directory" if header.isdir() else "special", header.mode)


def _read_runfile(stream: Stream, archive: ArchiveInfo) -> Members:
    payload = makeself.find_payload(stream.peek(makeself.MAX_HEADER_SIZE))
    if payload is None:
        yield from _extract_by_running(archive)
        return
    offset = payload.offset
    stream.seek(offset)
    for size in payload.sizes:
        yield from read_members(Stream(stream.iter_exactly(size)), archive.make_inner("payload.tar"))
        offset += size
        stream.seek(offset)


def _extract_by_running(archive: ArchiveInfo) -> Members:
    """Have a verified runfile with an unknown header extract itself, and yield the extracted files."""
    if not archive.verified_path:
        raise NeedsWholeFile
    if not archive.scratch_dir:
        raise CannotPreviewError(f"the contents of {archive.name} cannot be listed without running it")
    output_dir = f"{archive.scratch_dir}/extracted"
    argv = ["sh", archive.verified_path, "--noexec", "--nox11", "--target", output_dir]
    result = programs.probe(argv, timeout=1800)
    if not result.ok:
        raise BadArchive(f"has an unknown header, and when run to unpack itself, it {result.failure_text}")
    for directory, dir_names, file_names in os.walk(output_dir):
        for base_name in sorted(dir_names + file_names):
            path = f"{directory}/{base_name}"
            name = relative_path(path, output_dir)
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    yield Member(name, "file", mode, content=_read_chunks(file))
            elif stat.S_ISLNK(mode):
                yield Member(name, "link", link_target=os.readlink(path))
            else:
                yield Member(name, "directory" if stat.S_ISDIR(mode) else "special", mode)


def _read_deb(stream: Stream, archive: ArchiveInfo) -> Members:
    """Read the data.tar of a Debian package, which is an `ar` archive."""
    stream.seek(_AR_SIGNATURE_SIZE)
    while True:
        header = stream.read(_AR_HEADER_SIZE)
        size_field = header[48:58].strip()
        if not size_field.isdigit():
            raise BadArchive("is a Debian package with no data")
        size = int(size_field)
        if header.startswith(b"data.tar"):
            return read_members(Stream(stream.iter_exactly(size)), archive.make_inner("data.tar"))
        stream.seek(stream.tell() + size + size % 2)  # Members are padded to an even size.


def _read_conda_stream(stream: Stream, archive: ArchiveInfo) -> Members:
    """Read the pkg-*.tar.zst of a .conda package, without the zip's directory at the end of the file.

    A .conda is a zip whose members are normally uncompressed and have their sizes in their headers.
    """
    while (header := zips.read_local_header(stream)) and header.compress_type == zipfile.ZIP_STORED:
        zips.check_can_stream(header)
        if zips.is_conda_payload(header.filename):
            return read_members(
                Stream(stream.iter_exactly(header.file_size)), archive.make_inner("pkg.tar.zst")
            )
        stream.seek(stream.tell() + header.compress_size)
    raise NeedsWholeFile


def _read_zip(archive: ArchiveInfo) -> Members:
    """Read a zip from its verified file. If it is a .conda package, read its payload instead."""
    if not archive.verified_path:
        raise NeedsWholeFile
    try:
        with zipfile.ZipFile(archive.verified_path) as zip_file:
            zips.check_local_headers(zip_file, archive.verified_path)
            names = zip_file.namelist()
            conda_payloads = list(filter(zips.is_conda_payload, names))
            if conda_payloads and "metadata.json" in names:
                payload = Stream(_read_chunks(zip_file.open(conda_payloads[0])))
                yield from read_members(payload, archive.make_inner("pkg.tar.zst"))
                return
            for header in zip_file.infolist():
                zips.check_can_read(header)
                with zip_file.open(header) as file:
                    yield zips.make_member(header, _read_chunks(file))
    except zips.ERRORS as error:
        raise BadArchive(f"cannot be read as a zip: {error}") from None
