"""Read a zip while it arrives.

Each member of a zip has a local header before its data. The central directory, at the end of the file, lists
them all again, with their modes. That list is the authority, so a zip is refused if the two disagree.
While the file arrives, whatever is unusual or wrong raises NeedsWholeFile. The whole file is then judged by
`check_local_headers`, and read by zipfile.
"""

import io
import os
import re
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from isal import igzip_lib, isal_zlib

from gpusetup.archives.unpack.members import ArchiveInfo, Member, Members, NeedsWholeFile
from gpusetup.archives.unpack.streams import BadArchive, Chunk, Stream, run_decompressor
from gpusetup.common.paths import normalize

MAGIC = b"PK\x03\x04"
# zipfile raises RuntimeError for a feature that it lacks.
ERRORS = (BadZipFile, EOFError, OSError, RuntimeError, ValueError)
_DECODING_ERRORS: tuple[Any, ...] = (isal_zlib.error, BadArchive)

# Its flags, method, CRC, two sizes, and the lengths of its name and its extra field. Each `x` is skipped.
_LOCAL_HEADER = struct.Struct("<6xHH4xIIIHH")
_ZSTD = (93,) if sys.version_info >= (3, 14) else ()
_READABLE_METHODS = (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA, *_ZSTD)  # those that zipfile has
_DEFLATE64 = 9  # Windows uses it for large files.
_FLAG_ENCRYPTED = 0x1
_FLAGS_ENCRYPTED_OR_PATCHED = 0x61
_FLAG_UNSIZED = 0x8  # The CRC and the sizes follow the data, and are not in the local header.
_FLAG_UTF8 = 0x800
_ZIP64_SIZE_MARKER = 0xFFFFFFFF  # This size means that the real size is in the zip64 extra field.
_ZIP64_EXTRA_ID = 1
_MADE_ON_UNIX = 3  # Zips from other systems store no file modes.
_MIN_SIZE_FOR_A_THREAD = 1 << 20  # in compressed bytes
_MAX_DIRECTORY_SIZE = 16 << 20
_MAX_COMMENT_SEARCH = 1 << 17  # zipfile looks up to 64 KiB back for a comment at the end.


class _Encrypted(BadArchive):
    fix = "Pack it again without a password, or give the download a `var` and unpack it in a step."


class _UnreadableMethod(BadArchive):
    fix = "Pack it again as tar, or give the download a `var` and unpack it in a step."


def stream_members(stream: Stream, archive: ArchiveInfo) -> Members:
    """Yield the members by their local headers, and then the modes that the central directory gives them."""
    if not archive.read_from:
        raise NeedsWholeFile
    local_headers = []
    while header := read_local_header(stream):
        check_can_stream(header)
        if is_conda_payload(header.filename):
            raise NeedsWholeFile
        local_headers.append(header)
        data_start = stream.tell()
        is_large = header.compress_size >= _MIN_SIZE_FOR_A_THREAD
        source = Stream(archive.read_from(data_start)) if is_large else stream
        content = _decompress(header, source.iter_exactly(header.compress_size))
        yield make_member(header, content, is_independent=is_large)
        stream.seek(data_start + header.compress_size)

    directory = _read_central_directory(stream)
    for local, listed in _pair_headers(local_headers, directory):
        if stat.S_IMODE(_read_mode(listed)) != _read_mode(local):
            yield Member(_read_name(listed), "mode", _read_mode(listed))


def read_local_header(stream: Stream) -> ZipInfo | None:
    """Return the local header that comes next, or None if something else does."""
    offset = stream.tell()
    fixed_part = stream.peek(_LOCAL_HEADER.size)
    if len(fixed_part) < _LOCAL_HEADER.size or not fixed_part.startswith(MAGIC):
        return None
    fields = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    flags, method, crc, compressed_size, size, name_length, extra_length = fields
    name = stream.read(name_length)
    header = ZipInfo(name.decode("utf-8" if flags & _FLAG_UTF8 else "cp437", "surrogateescape"))
    header.header_offset, header.flag_bits, header.compress_type, header.CRC = offset, flags, method, crc
    # The extra field has, in this order, only those sizes that are too large for the header.
    large_sizes = _parse_zip64_sizes(stream.read(extra_length))
    header.file_size = next(large_sizes, size) if size == _ZIP64_SIZE_MARKER else size
    has_zip64_size = compressed_size == _ZIP64_SIZE_MARKER
    header.compress_size = next(large_sizes, compressed_size) if has_zip64_size else compressed_size
    return header


def check_can_stream(header: ZipInfo) -> None:
    is_usual_method = header.compress_type in (ZIP_STORED, ZIP_DEFLATED)
    if header.flag_bits & (_FLAGS_ENCRYPTED_OR_PATCHED | _FLAG_UNSIZED) or not is_usual_method:
        raise NeedsWholeFile


def check_local_headers(zip_file: ZipFile, path: str) -> None:
    """Refuse a whole file whose local headers disagree with its central directory."""
    next_offsets = {0}  # where a reader that goes from header to header would look for a member
    with open(path, "rb") as file:
        for listed in zip_file.infolist():
            file.seek(listed.header_offset)
            stream = Stream(iter(partial(file.read, 512), b""))
            local = read_local_header(stream)
            if not local or not _agree(local, listed):
                name = listed.filename[:200]
                raise BadArchive(f"is a zip whose directory disagrees with the header of {name!r}")
            next_offsets.add(listed.header_offset + stream.tell() + listed.compress_size)
        for offset in next_offsets - {listed.header_offset for listed in zip_file.infolist()}:
            file.seek(offset)
            if file.read(len(MAGIC)) == MAGIC:
                raise BadArchive("is a zip whose directory does not list all the members that it holds")


def check_can_read(header: ZipInfo) -> None:
    """Refuse a member that zipfile cannot read, with the reason."""
    name = header.filename[:200]
    if header.flag_bits & _FLAG_ENCRYPTED:
        raise _Encrypted(f"is a zip that needs a password for {name!r}")
    if header.compress_type not in _READABLE_METHODS:
        method = (
            "Deflate64"
            if header.compress_type == _DEFLATE64
            else f"compression method {header.compress_type}"
        )
        raise _UnreadableMethod(f"is a zip that uses {method} for {name!r}")


def is_conda_payload(name: str) -> bool:
    return bool(re.fullmatch(r"pkg-[^/]*\.tar\.zst", name))


def make_member(header: ZipInfo, content: Iterator[Chunk], *, is_independent: bool = False) -> Member:
    name, mode = _read_name(header), _read_mode(header)
    if stat.S_ISLNK(mode):  # A zip stores a link's target as its content.
        return Member(name, "link", link_target=os.fsdecode(bytes(next(content, b""))))
    if header.filename.endswith("/"):
        return Member(name, "directory", mode)
    return Member(name, "file", mode, header.file_size, content=content, is_independent=is_independent)


def _read_name(header: ZipInfo) -> str:
    # On Windows, zipfile turns backslashes into slashes. The checks on names must see the original.
    return header.orig_filename if "\\" in header.orig_filename else header.filename


def _read_mode(header: ZipInfo) -> int:
    mode = header.external_attr >> 16  # The upper 16 bits hold the Unix mode.
    if not mode & 0o777 or header.create_system != _MADE_ON_UNIX:
        mode |= 0o755 if header.filename.endswith("/") else 0o644
    return mode


def _parse_zip64_sizes(extra_field: bytes) -> Iterator[int]:
    """Yield the numbers in the zip64 record of an extra field. Each record starts with an id and a length."""
    while len(extra_field) >= 4:
        record_id, length = struct.unpack_from("<HH", extra_field)
        record, extra_field = extra_field[4 : 4 + length], extra_field[4 + length :]
        if record_id == _ZIP64_EXTRA_ID:
            yield from (int.from_bytes(record[start : start + 8], "little") for start in (0, 8))


def _decompress(header: ZipInfo, data: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield a member's content. If that is not what its header says, leave it to zipfile to say why."""
    if header.compress_type == ZIP_DEFLATED:
        data = run_decompressor(igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE), data)
    size = crc = 0
    try:
        for chunk in data:
            size += len(chunk)
            if size > header.file_size:
                raise NeedsWholeFile
            crc = isal_zlib.crc32(chunk, crc)
            yield chunk
    except _DECODING_ERRORS:
        raise NeedsWholeFile from None
    if (size, crc) != (header.file_size, header.CRC):
        raise NeedsWholeFile


class _EndOfFile(io.BytesIO):
    """The last bytes of a file, at the offsets that they have in it."""

    def __init__(self, data: bytes, start: int) -> None:
        super().__init__(data)
        self._start = start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        super().seek(offset - self._start if whence == os.SEEK_SET else offset, whence)
        return self.tell()

    def tell(self) -> int:
        return super().tell() + self._start


def _read_central_directory(stream: Stream) -> list[ZipInfo]:
    start = stream.tell()
    data = stream.read(_MAX_DIRECTORY_SIZE)
    if stream.peek(1):
        raise NeedsWholeFile
    try:
        padding = bytes(min(start, _MAX_COMMENT_SEARCH))
        return ZipFile(_EndOfFile(padding + data, start - len(padding))).infolist()
    except ERRORS:
        raise NeedsWholeFile from None


def _pair_headers(local_headers: list[ZipInfo], directory: list[ZipInfo]) -> list[tuple[ZipInfo, ZipInfo]]:
    """Return each local header with its entry in the directory, if that describes the same file."""
    directory = sorted(directory, key=lambda listed: listed.header_offset)
    if [listed.header_offset for listed in directory] != [local.header_offset for local in local_headers]:
        raise NeedsWholeFile
    if len({normalize(f"/{listed.filename}") for listed in directory}) < len(directory):
        raise NeedsWholeFile  # Of several members with one name, the last in the directory wins.
    pairs = list(zip(local_headers, directory, strict=True))
    for local, listed in pairs:
        check_can_stream(listed)
        is_link = stat.S_ISLNK(_read_mode(listed))
        if is_link or not _agree(local, listed) or _read_name(listed) != _read_name(local):
            raise NeedsWholeFile
    return pairs


def _agree(local: ZipInfo, listed: ZipInfo) -> bool:
    fields = ["orig_filename", "compress_type"]
    if not local.flag_bits & _FLAG_UNSIZED:
        fields += ["CRC", "compress_size", "file_size"]
    return all(getattr(local, field) == getattr(listed, field) for field in fields)
