"""Turn an archive of any known format into a stream of members."""

import bz2
import lzma
import os
import re
import stat
import struct
import sys
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from isal import igzip, isal_zlib
from msgspec import Struct
from msgspec.structs import replace

from gpusetup.errors import CannotBeDescribed
from gpusetup.paths import relative
from gpusetup.system import programs
from gpusetup.unpack import makeself, xz
from gpusetup.unpack.streams import Chunk, Damaged, Stream, decode_one, read_ahead

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK = 1 << 20
_MAX_LAYERS = 8
_Decompress = Callable[[Stream], Iterator[bytes]]
_DECOMPRESSORS: dict[bytes, _Decompress] = {
    b"\x1f\x8b": lambda stream: _opened(igzip.open, stream),
    xz.MAGIC: xz.decode,
    b"BZh": lambda stream: _opened(bz2.open, stream),
    b"\x28\xb5\x2f\xfd": lambda stream: _zstd_frames(stream),
}
_DECODING: tuple[Any, ...] = (
    EOFError,
    lzma.LZMAError,
    zlib.error,
    isal_zlib.error,
    OSError,
    zipfile.BadZipFile,
)
_ARCHIVE_NAME = r"\.(tar|tgz|txz|tbz2|gz|xz|bz2|zst|zip|whl|conda|deb|rpm|run|7z)$"
_CONDA_PAYLOAD = r"pkg-[^/]*\.tar\.zst"


class Member(Struct, frozen=True):
    name: str
    type: Literal["file", "link", "hardlink", "folder", "special"]
    executable: bool = False
    size: int = 0  # as stated, where a format states it
    to: str = ""
    content: Iterable[Chunk] = ()  # readable until the next member is asked for


Members = Generator[Member, None, None]


class Origin(Struct, frozen=True):
    name: str
    whole: str | None = None  # the verified file, once there is one
    scratch: str | None = None  # where a runfile may unpack itself
    layers: int = 0

    def inside(self, name: str) -> "Origin":
        if self.layers == _MAX_LAYERS:
            raise Damaged(f"is wrapped in more than {_MAX_LAYERS} layers")
        return Origin(name, layers=self.layers + 1)


class NeedsWholeFile(Exception):
    """This format cannot be read from the front, or not before it is verified."""


def members(stream: Stream, origin: Origin) -> Members:
    head = stream.peek(1024)
    if _is_tar(head):
        return _tar(stream)
    if decompress := _decompressor(head):
        return _compressed(decompress(stream), origin)
    if makeself.is_runfile(head):
        return _runfile(stream, origin)
    if head.startswith(b"!<arch>\ndebian-binary"):
        return _deb(stream, origin)
    if head.startswith(b"PK\x03\x04"):
        is_conda = not origin.whole and re.search(rb"(pkg|info)-[^/]*\.tar\.zst", head[:512])
        return _conda(stream, origin) if is_conda else _zip(origin)
    if re.search(_ARCHIVE_NAME, origin.name):
        raise Damaged("is not an archive of a known format")
    return _plain(stream, origin)


def _plain(stream: Stream, origin: Origin) -> Members:
    yield Member(origin.name, "file", stream.peek(4).startswith((b"#!", b"\x7fELF")), content=stream.rest())


@contextmanager
def open_decompressed(path: str) -> Iterator[Iterator[bytes]]:
    """The content of a file that may be compressed."""
    with open(path, "rb") as file:
        decompress = _decompressor(file.peek(8))
        yield decompress(Stream(_decoded(file))) if decompress else _decoded(file)


def _decompressor(head: bytes) -> _Decompress | None:
    return next((one for magic, one in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def _opened(opener: Callable[..., Any], stream: Stream) -> Iterator[bytes]:
    return _decoded(opener(stream, "rb"))


def _zstd_frames(stream: Stream) -> Iterator[bytes]:
    try:
        while stream.peek(1):
            stream.put_back((yield from decode_one(zstd.ZstdDecompressor(), stream.rest())))
    except zstd.ZstdError as error:
        raise Damaged(f"is damaged: {error}") from None


def _is_tar(head: bytes) -> bool:
    try:
        return bool(tarfile.TarInfo.frombuf(head[:512], "utf-8", "surrogateescape"))
    except tarfile.HeaderError:
        return False


def _decoded(file: Any) -> Iterator[bytes]:
    try:
        while chunk := file.read(_CHUNK):
            yield chunk
    except _DECODING as error:
        if getattr(error, "errno", None):  # the disk's error; gzip and bzip2 raise OSError without one
            raise
        raise Damaged(f"is damaged: {error}") from None


def _compressed(decoded: Iterator[bytes], origin: Origin) -> Members:
    with read_ahead(decoded) as chunks:
        stream = Stream(chunks)
        yield from members(stream, origin.inside(re.sub(r"\.(gz|xz|bz2|zst)$", "", origin.name)))
        deque(stream.rest(), maxlen=0)  # the format's own checksum comes last


def _tar(stream: Stream) -> Members:
    try:
        tar: Any = tarfile.TarFile(fileobj=stream, encoding="utf-8")  # type: ignore[arg-type]
        while info := tar.next():
            tar.members.clear()  # or it would remember them all
            yield _tar_member(tar, info, stream)
            # tarfile takes a cut or spoilt header for the archive's end, so look at it first.
            stream.seek(tar.offset)
            if stream.peek(512) == bytes(512):
                return
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise Damaged(f"is damaged: {error}") from None
    raise Damaged("ends early, or has a damaged header")


def _tar_member(tar: Any, info: tarfile.TarInfo, stream: Stream) -> Member:
    if info.isreg():
        content = _decoded(tar.extractfile(info)) if info.issparse() else stream.take(info.size)
        return Member(info.name, "file", bool(info.mode & 0o111), info.size, content=content)
    if info.issym() or info.islnk():
        return Member(info.name, "link" if info.issym() else "hardlink", to=info.linkname)
    return Member(info.name, "folder" if info.isdir() else "special")


def _runfile(stream: Stream, origin: Origin) -> Members:
    payload = makeself.find_payload(stream.peek(makeself.LONGEST_HEADER))
    if payload is None:
        yield from _self_extracted(origin)
        return
    stream.seek(offset := payload.offset)
    for size in payload.sizes:
        yield from members(Stream(stream.take(size)), origin.inside("payload.tar"))
        stream.seek(offset := offset + size)


def _self_extracted(origin: Origin) -> Members:
    if not origin.whole:
        raise NeedsWholeFile
    if not origin.scratch:
        raise CannotBeDescribed(f"{origin.name} tells what it holds only when it is run")
    into = f"{origin.scratch}/extracted"
    argv = ["sh", origin.whole, "--noexec", "--nox11", "--target", into]
    ran = programs.probe(argv, timeout=1800)
    if not ran.ok:
        raise Damaged(f"has a header that cannot be read, and asked to unpack itself it {ran.failure}")
    for folder, folders, files in os.walk(into):
        for path in (f"{folder}/{name}" for name in sorted(folders + files)):
            name, status = relative(path, into), os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    yield Member(name, "file", bool(status.st_mode & 0o111), content=_decoded(file))
            elif stat.S_ISLNK(status.st_mode):
                yield Member(name, "link", to=os.readlink(path))
            else:
                yield Member(name, "folder" if stat.S_ISDIR(status.st_mode) else "special")


def _deb(stream: Stream, origin: Origin) -> Members:
    stream.seek(8)
    while (header := stream.read(60))[48:58].strip().isdigit():
        size = int(header[48:58])
        if header.startswith(b"data.tar"):
            return members(Stream(stream.take(size)), origin.inside("data.tar"))
        stream.seek(stream.tell() + size + size % 2)
    raise Damaged("is a Debian package with no data")


def _conda(stream: Stream, origin: Origin) -> Members:
    """A zip whose members are stored with their sizes in front, so that it can be streamed."""
    while len(header := stream.read(30)) == 30 and header.startswith(b"PK\x03\x04"):
        flags, method, size, name_length, extra_length = struct.unpack("<6xHH8xI4xHH", header)
        name, extra = stream.read(name_length), stream.read(extra_length)
        if size == 0xFFFFFFFF and extra.startswith(b"\x01\x00\x10\x00"):  # zip64
            size = int.from_bytes(extra[12:20], "little")
        if method or flags & 0x9 or size == 0xFFFFFFFF:
            break
        if re.fullmatch(_CONDA_PAYLOAD.encode(), name):
            return members(Stream(stream.take(size)), origin.inside("pkg.tar.zst"))
        stream.seek(stream.tell() + size)
    raise NeedsWholeFile


def _zip(origin: Origin) -> Members:
    if not origin.whole:
        raise NeedsWholeFile
    try:
        with zipfile.ZipFile(origin.whole) as archive:
            names = archive.namelist()
            payloads = [name for name in names if re.fullmatch(_CONDA_PAYLOAD, name)]
            if payloads and "metadata.json" in names:
                yield from members(Stream(_decoded(archive.open(payloads[0]))), origin.inside("pkg.tar.zst"))
                return
            for info in archive.infolist():
                with archive.open(info) as file:
                    yield _zip_member(info, _decoded(file))
    except (
        zipfile.BadZipFile,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:  # RuntimeError: encrypted, or a rare method
        raise Damaged(f"cannot be read as a zip: {error}") from None


def _zip_member(info: zipfile.ZipInfo, content: Iterator[bytes]) -> Member:
    mode = info.external_attr >> 16
    name = (
        info.orig_filename if "\\" in info.orig_filename else info.filename
    )  # zipfile may have changed those
    member = Member(name, "file", bool(mode & 0o111), info.file_size, content=content)
    if stat.S_ISLNK(mode):
        return Member(name, "link", to=os.fsdecode(next(content, b"")))
    return replace(member, type="folder") if info.is_dir() else member
