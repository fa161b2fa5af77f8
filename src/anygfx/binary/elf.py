"""The little of ELF64 that code objects and their host libraries use, with every offset checked.

Importing pyelftools and opening a file with it takes longer than a cached kernel's whole first launch.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from anygfx.errors import BadBinary

if TYPE_CHECKING:
    from anygfx.binary.region import Region

SHARED_OBJECT = 3
_SEGMENT_LOAD = 1
_SEGMENT_NOTE = 4
_SEGMENT_WRITABLE = 2
_SECTION_SYMBOLS = 2
_SECTION_RELOCATIONS = 4
_SECTION_DYNAMIC_SYMBOLS = 11
_SECTION_ALLOCATED = 2
_SECTION_EXECUTABLE = 4
_SYMBOL_FUNCTION = 2


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def writable(self) -> bool:
        return bool(self.flags & _SEGMENT_WRITABLE)


class Section(NamedTuple):
    name_offset: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def allocated(self) -> bool:
        return bool(self.flags & _SECTION_ALLOCATED)

    @property
    def executable(self) -> bool:
        return bool(self.flags & _SECTION_EXECUTABLE)


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    defined: bool
    is_function: bool = False


class Relocation(NamedTuple):
    address: int
    kind: int
    symbol: Symbol
    addend: int


class Note(NamedTuple):
    owner: bytes
    kind: int
    content: bytes


class Elf:
    def __init__(self, data: bytes | Region, what: str = "code object") -> None:
        self._data, self._what = data, what
        if data[:6] != b"\x7fELF\x02\x01":
            raise BadBinary(f"not a {what}: it doesn't start as a little-endian 64-bit ELF file does")
        (header,) = self.table("<7xBB7xHH12xQQI4xH2xHH", 0, 1)
        self.os_abi: int = header[0]
        self.abi_version: int = header[1]
        self.kind: int = header[2]
        self.machine: int = header[3]
        self.flags: int = header[6]
        self._names_index: int = header[9]
        self.segments = [Segment(*row) for row in self.table("<IIQQQQQQ", header[4], header[7])]
        self.sections = [Section(*row) for row in self.table("<IIQQQQIIQQ", header[5], header[8])]
        self.loaded_segments = [segment for segment in self.segments if segment.kind == _SEGMENT_LOAD]
        for segment in self.loaded_segments:
            if segment.file_size > segment.memory_size or segment.offset + segment.file_size > len(data):
                raise BadBinary(f"the {self._what} is damaged: a segment doesn't fit the file")

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._data):
            raise BadBinary(
                f"the {self._what} is cut short or damaged: it has {len(self._data)} bytes "
                f"and refers to byte {offset + size}"
            )
        return self._data[offset : offset + size]

    def read_at_address(self, address: int, size: int) -> bytes:
        return self.read(self.offset_of(address, size), size)

    def offset_of(self, address: int, size: int) -> int:
        for segment in self.loaded_segments:
            if segment.address <= address <= segment.address + segment.file_size - size:
                return segment.offset + address - segment.address
        raise BadBinary(f"the {self._what} is damaged: no segment holds address {address:#x}")

    def section_names(self) -> list[str]:
        if self._names_index >= len(self.sections):
            return [""] * len(self.sections)
        strings = self.sections[self._names_index]
        names = self.read(strings.offset, strings.size)
        return [_string_at(names, section.name_offset) for section in self.sections]

    def notes(self) -> Iterator[Note]:
        for segment in self.segments:
            at = segment.offset
            while segment.kind == _SEGMENT_NOTE and at + 12 <= segment.offset + segment.file_size:
                ((owner_size, size, kind),) = self.table("<III", at, 1)
                content_at = at + 12 + (owner_size + 3 & ~3)
                yield Note(self.read(at + 12, owner_size).rstrip(b"\0"), kind, self.read(content_at, size))
                at = content_at + (size + 3 & ~3)

    def symbols(self) -> Iterator[Symbol]:
        for section in self.sections:
            if section.kind in (_SECTION_SYMBOLS, _SECTION_DYNAMIC_SYMBOLS):
                yield from self._symbols_in(section)

    def relocations(self) -> Iterator[Relocation]:
        """The relocations that a loader applies."""
        for section in self.sections:
            if section.kind == _SECTION_RELOCATIONS and section.allocated:
                symbols = self._symbols_in(self.linked(section))
                for address, kind, index, addend in self.table("<QIIq", section.offset, section.size // 24):
                    if index >= len(symbols):
                        raise BadBinary(f"the {self._what} is damaged: a relocation names a missing symbol")
                    yield Relocation(address, kind, symbols[index], addend)

    def _symbols_in(self, section: Section) -> list[Symbol]:
        strings = self.linked(section)
        names = self.read(strings.offset, strings.size)
        return [
            Symbol(_string_at(names, at), address, size, home != 0, info & 0xF == _SYMBOL_FUNCTION)
            for at, info, home, address, size in self.table("<IBxHQQ", section.offset, section.size // 24)
        ]

    def linked(self, section: Section) -> Section:
        if section.link >= len(self.sections):
            raise BadBinary(f"the {self._what} is damaged: a section refers to one that is missing")
        return self.sections[section.link]

    def table(self, row: str, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(row, self.read(offset, count * struct.calcsize(row)))


def _string_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.find(0, offset)].decode(errors="replace")
