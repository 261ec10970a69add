"""Write stubs of the driver's libraries, for a toolkit whose downloads have none, as NVIDIA's wheels do not.

A stub lets `-lcuda` or `-lnvidia-ml` link on a machine without a driver. A program that is linked with it
loads the driver's own library. Like NVIDIA's stubs, it defines each function to return an error.

It is written byte by byte, so that it needs no compiler and is the same on every machine. The structures are
those of 64-bit little-endian ELF, as `man 5 elf` describes them.
"""

from struct import pack

from gpusetup.common import versions
from gpusetup.products.tables import read_table

# For each library, how the names of its functions begin, and the error that they return: CUDA's for a stub,
# and NVML's for a driver that is not loaded.
_LIBRARIES = {"libcuda": ("cu", 34), "libnvidia-ml": ("nvml", 9)}
_HEADER_SIZE = 64
_SEGMENT_HEADER_SIZE = 56
_SECTION_HEADER_SIZE = 64
_SYMBOL_SIZE = 24
_PAGE_SIZE = 0x10000  # the largest that Arm's kernels use

# The sections, in their order in the file. Number 0 is reserved.
_SECTION_NAMES = (".text", ".hash", ".dynsym", ".dynstr", ".dynamic")
_TEXT, _DYNSYM, _DYNSTR = 1, 3, 4

_ET_DYN = 3
_EM_X86_64, _EM_AARCH64 = 62, 183
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_PF_READ_EXECUTE, _PF_READ_WRITE = 5, 6
_SHT_PROGBITS, _SHT_STRTAB, _SHT_HASH, _SHT_DYNAMIC, _SHT_DYNSYM = 1, 3, 5, 6, 11
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECUTE = 1, 2, 4
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 0, 4, 5, 6, 10, 11, 14
_GLOBAL_FUNCTION = 0x12


def make_driver_stub(library: str, cuda: str, platform: str) -> bytes:
    """Return a stub of libcuda or libnvidia-ml, with the functions that this version of CUDA has."""
    prefix, error = _LIBRARIES[library]
    functions = [
        row["function"]
        for row in read_table("catalog/driver-functions")
        if row["function"].startswith(prefix) and not versions.is_older(cuda, row["since"])
    ]
    if platform == "linux-x86_64":
        processor, code = _EM_X86_64, pack("<BIB", 0xB8, error, 0xC3)  # mov eax, error; ret
    else:
        processor, code = _EM_AARCH64, pack("<II", 0x52800000 | error << 5, 0xD65F03C0)  # mov w0, error; ret
    return _make_shared_library(f"{library}.so.1", functions, processor, code)


def _make_shared_library(soname: str, functions: list[str], processor: int, code: bytes) -> bytes:
    """Return a library whose functions all have the same machine code."""
    strings = bytearray(b"\0")
    string_offsets = {}
    for name in (soname, *_SECTION_NAMES, *functions):
        string_offsets[name] = len(strings)
        strings += name.encode() + b"\0"

    file = bytearray(_HEADER_SIZE + 4 * _SEGMENT_HEADER_SIZE)
    section_headers = [bytes(_SECTION_HEADER_SIZE)]

    def add_section(content: bytes, kind: int, flags: int = 0, *, link: int = 0, entry_size: int = 0) -> int:
        """Append a section and return its offset, which is also its address unless it is writable."""
        file.extend(bytes(-len(file) % 8))
        offset = len(file)
        file.extend(content)
        name = string_offsets[_SECTION_NAMES[len(section_headers) - 1]]
        address = offset + _PAGE_SIZE if flags & _SHF_WRITE else offset
        first_global_symbol = 1 if kind == _SHT_DYNSYM else 0
        placement = pack("<IIQQQQ", name, kind, flags | _SHF_ALLOC, address, offset, len(content))
        section_headers.append(placement + pack("<IIQQ", link, first_global_symbol, 8, entry_size))
        return offset

    code_at = add_section(code, _SHT_PROGBITS, _SHF_EXECUTE)
    hash_at = add_section(_make_hash_table(len(functions)), _SHT_HASH, link=_DYNSYM, entry_size=4)
    symbols = bytes(_SYMBOL_SIZE) + b"".join(
        pack("<IBBHQQ", string_offsets[name], _GLOBAL_FUNCTION, 0, _TEXT, code_at, len(code))
        for name in functions
    )
    symbols_at = add_section(symbols, _SHT_DYNSYM, link=_DYNSTR, entry_size=_SYMBOL_SIZE)
    strings_at = add_section(bytes(strings), _SHT_STRTAB)
    tags = {
        _DT_SONAME: string_offsets[soname],
        _DT_HASH: hash_at,
        _DT_SYMTAB: symbols_at,
        _DT_SYMENT: _SYMBOL_SIZE,
        _DT_STRTAB: strings_at,
        _DT_STRSZ: len(strings),
        _DT_NULL: 0,
    }
    dynamic = b"".join(pack("<QQ", tag, value) for tag, value in tags.items())
    dynamic_at = add_section(dynamic, _SHT_DYNAMIC, _SHF_WRITE, link=_DYNSTR, entry_size=16)

    segment_headers = [
        _make_segment_header(_PT_LOAD, _PF_READ_EXECUTE, 0, 0, dynamic_at),
        _make_segment_header(_PT_LOAD, _PF_READ_WRITE, dynamic_at, dynamic_at + _PAGE_SIZE, len(dynamic)),
        _make_segment_header(_PT_DYNAMIC, _PF_READ_WRITE, dynamic_at, dynamic_at + _PAGE_SIZE, len(dynamic)),
        _make_segment_header(_PT_GNU_STACK, _PF_READ_WRITE, 0, 0, 0),
    ]
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += pack("<HHIQQQIH", _ET_DYN, processor, 1, 0, _HEADER_SIZE, len(file), 0, _HEADER_SIZE)
    header += pack("<HH", _SEGMENT_HEADER_SIZE, len(segment_headers))
    header += pack("<HHH", _SECTION_HEADER_SIZE, len(section_headers), _DYNSTR)
    front = header + b"".join(segment_headers)
    return front + file[len(front) :] + b"".join(section_headers)


def _make_hash_table(function_count: int) -> bytes:
    """Return a table of one bucket, in whose chain each symbol leads to the one before it."""
    chain = [0, *range(function_count)]
    words = [1, len(chain), function_count, *chain]
    return pack(f"<{len(words)}I", *words)


def _make_segment_header(kind: int, flags: int, offset: int, address: int, size: int) -> bytes:
    alignment = _PAGE_SIZE if kind == _PT_LOAD else 8
    return pack("<IIQQQQQQ", kind, flags, offset, address, address, size, size, alignment)
