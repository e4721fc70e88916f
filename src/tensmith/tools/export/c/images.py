"""Takes the kernels out of the shared library that a program keeps them in.

That library links to nothing and has no address to fix up. So its code and constants, at the
distances from each other that a loader would give them, run from any place in any other binary.
They bring no symbols with them, so those of models and variants cannot clash.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensmith.errors import CompileError

ALIGNMENT = 4096
"""AArch64 finds a constant by its page."""


class Image(NamedTuple):
    data: bytes
    """To be placed on a multiple of `ALIGNMENT`, in memory that may be executed."""
    offsets: list[int]
    """Of each entry point."""


class _Contents(NamedTuple):
    sections: dict[int, bytes]
    """The code and the constants, by address."""
    symbols: dict[str, int]
    needs_loader: bool


def image_of(library: bytes, entry_points: Sequence[str]) -> Image:
    read = {b"\x7fE": _elf, b"MZ": _pe, b"\xcf\xfa": _mach_o}.get(library[:2])
    try:
        if read is None or (contents := read(library)).needs_loader:
            raise ValueError("it is not one that Tensmith links")
        start = min(contents.sections) // ALIGNMENT * ALIGNMENT
        offsets = [contents.symbols[name] - start for name in entry_points]
    except (struct.error, ValueError, LookupError) as error:
        raise CompileError(f"cannot take the kernels out of their library: {error}") from None
    data = b""
    for address, section in sorted(contents.sections.items()):
        data = data.ljust(address - start, b"\0") + section
    return Image(data, offsets)


def _elf(file: bytes) -> _Contents:
    program_bits, dynamic_symbols, relocations = 1, 11, {4, 9, 19}
    writable, loaded = 1, 2
    table, count = struct.unpack_from("<40xQ12xH", file)
    headers = list(_records("<4xIQQQQI20x", file, table, count))
    sections, symbols = {}, {}
    for kind, flags, address, offset, size, link in headers:
        if kind == program_bits and flags & (writable | loaded) == loaded:
            sections[address] = file[offset : offset + size]
        elif kind == dynamic_symbols:
            names = headers[link][3]
            for name, value in _records("<I4xQ8x", file, offset, size // 24):
                symbols[_text(file, names + name)] = value
    return _Contents(sections, symbols, any(header[0] in relocations for header in headers))


def _pe(file: bytes) -> _Contents:
    writable, exports, imports, relocations = 1 << 31, 0, 1, 5
    [start] = struct.unpack_from("<60xI", file)
    count, optional_bytes = struct.unpack_from("<6xH12xH", file, start)
    directories = [address for [address] in _records("<I4x", file, start + 136, 6)]
    headers = _records("<8xIIII12xI", file, start + 24 + optional_bytes, count)
    sections = {
        address: file[offset : offset + min(size, stored)]
        for size, address, stored, offset, flags in headers
        if not flags & writable
    }
    memory = b""
    for address, section in sections.items():
        memory = memory.ljust(address, b"\0") + section
    count, addresses, names, numbers = struct.unpack_from("<24x4I", memory, directories[exports])
    symbols = {
        _text(memory, name): struct.unpack_from("<I", memory, addresses + 4 * number)[0]
        for [name], [number] in zip(
            _records("<I", memory, names, count),
            _records("<H", memory, numbers, count),
            strict=True,
        )
    }
    return _Contents(sections, symbols, bool(directories[imports] or directories[relocations]))


def _mach_o(file: bytes) -> _Contents:
    symbol_table, segment = 0x2, 0x19
    sections, symbols, needs_loader, place = {}, {}, False, 32
    for _ in range(struct.unpack_from("<16xI", file)[0]):
        command, command_bytes = struct.unpack_from("<II", file, place)
        if command == segment:
            [count] = struct.unpack_from("<64xI", file, place)
            for name, address, size, at in _records("<32sQQI28x", file, place + 72, count):
                is_fixed = _text(name, 16) == "__TEXT"
                if is_fixed:
                    sections[address] = file[at : at + size]
                needs_loader |= name.startswith(b"__stubs" if is_fixed else b"__const")
        elif command == symbol_table:
            table, count, names = struct.unpack_from("<8xIII", file, place)
            for name, value in _records("<I4xQ", file, table, count):
                symbols[_text(file, names + name).removeprefix("_")] = value
        place += command_bytes
    return _Contents(sections, symbols, needs_loader)


def _records(layout: str, data: bytes, start: int, count: int) -> Iterator[tuple[Any, ...]]:
    return struct.iter_unpack(layout, data[start : start + count * struct.calcsize(layout)])


def _text(data: bytes, start: int) -> str:
    return data[start : data.index(0, start)].decode()
