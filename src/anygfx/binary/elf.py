"""The little of ELF64 that code objects and their host libraries use, with every offset checked.

Importing pyelftools and opening a file with it takes longer than a cached kernel's whole first launch.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from anygfx._support import limits
from anygfx._support.errors import BadBinary
from anygfx.binary.region import Region, round_up

MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
MACHINE_AMDGPU = 224
RELOCATABLE, EXECUTABLE, SHARED_OBJECT = 1, 2, 3
SEGMENT_LOAD, SEGMENT_DYNAMIC, SEGMENT_INTERPRETER, SEGMENT_NOTE, SEGMENT_TABLE = 1, 2, 3, 4, 6
SEGMENT_RELRO, SEGMENT_PROPERTY = 0x6474E552, 0x6474E553
SEGMENT_EXECUTABLE, SEGMENT_WRITABLE, SEGMENT_READABLE = 1, 2, 4
SECTION_BITS, SECTION_SYMBOLS, SECTION_RELOCATIONS, SECTION_DYNAMIC = 1, 2, 4, 6
SECTION_NOTE, SECTION_NO_BITS, SECTION_DYNAMIC_SYMBOLS = 7, 8, 11
SECTION_WRITABLE, SECTION_ALLOCATED, SECTION_EXECUTABLE = 1, 2, 4
SEGMENT, SECTION = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ")
SYMBOL, RELOCATION = struct.Struct("<IBxHQQ"), struct.Struct("<QIIq")

_HEADER = struct.Struct("<7xBB7xHH12xQQI4xH2xHH")
_NOTE = struct.Struct("<III")
_TAG = struct.Struct("<qQ")
_SYMBOL_FUNCTION = 2
_NAME_SHARING = 8  # names share their endings, so together they may be longer than their table


class Tag(IntEnum):
    """The entries of the dynamic section, less their prefix DT_."""

    NEEDED = 1
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    JMPREL = 23
    RUNPATH = 29
    RELR = 36
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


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
        return bool(self.flags & SEGMENT_WRITABLE)

    def covers(self, address: int) -> bool:
        return 0 <= address - self.address < self.memory_size

    def holds(self, section: Section) -> bool:
        return section.allocated and 0 <= section.offset - self.offset <= self.file_size - section.size

    def at(self, offset: int, address: int, size: int) -> Segment:
        return Segment(self.kind, self.flags, offset, address, address, size, size, self.alignment)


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
        return bool(self.flags & SECTION_ALLOCATED)

    @property
    def writable(self) -> bool:
        return bool(self.flags & SECTION_WRITABLE)

    @property
    def has_bytes(self) -> bool:
        return self.size > 0 and self.kind != SECTION_NO_BITS

    @property
    def executable(self) -> bool:
        return bool(self.flags & SECTION_EXECUTABLE)


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    defined: bool
    is_function: bool


class Relocation(NamedTuple):
    address: int
    kind: int
    symbol: Symbol
    addend: int


class Note(NamedTuple):
    owner: bytes
    kind: int
    content: Region


class Elf:
    def __init__(self, data: Region, what: str = "code object") -> None:
        self._data, self._what = data, what
        if data[: len(MAGIC)] != MAGIC:
            raise BadBinary(f"not a {what}: it doesn't start as a little-endian 64-bit ELF file does")
        header: tuple[int, ...] = next(self._table(_HEADER, 0, 1))
        self.os_abi, self.abi_version, self.kind, self.machine = header[:4]
        segments_at, self.sections_offset, self.flags, segments, sections, self.names_index = header[4:]
        if self.machine == MACHINE_AMDGPU:  # a host's core dump has thousands, and is never searched
            limits.SEGMENTS.check(segments, f"the {what}")
        self.segments = [Segment(*row) for row in self._table(SEGMENT, segments_at, segments)]
        self._section_table = self._part(self.sections_offset, sections * SECTION.size)
        self.loaded_segments = [segment for segment in self.segments if segment.kind == SEGMENT_LOAD]
        for segment in self.loaded_segments:
            if segment.file_size > segment.memory_size or segment.offset + segment.file_size > len(data):
                raise self._damaged("a segment doesn't fit the file")

    @cached_property
    def sections(self) -> list[Section]:
        return [Section(*row) for row in SECTION.iter_unpack(self._section_table.read())]

    def read(self, offset: int, size: int) -> bytes:
        return self._part(offset, size).read()

    def read_at_address(self, address: int, size: int) -> bytes:
        return self.read(self.offset_of(address, size), size)

    def offset_of(self, address: int, size: int) -> int:
        for segment in self.loaded_segments:
            if segment.address <= address <= segment.address + segment.file_size - size:
                return segment.offset + address - segment.address
        raise self._damaged(f"no segment holds address {address:#x}")

    def section_names(self) -> list[str]:
        if self.names_index >= len(self.sections):
            return [""] * len(self.sections)
        offsets = (section.name_offset for section in self.sections)
        return self.names(self.sections[self.names_index], offsets)

    def section_of(self, kind: int) -> Section | None:
        """The section of a kind that ELF allows only once."""
        return next((section for section in self.sections if section.kind == kind), None)

    def linked(self, section: Section) -> Section:
        if section.link >= len(self.sections):
            raise self._damaged("a section refers to one that is missing")
        return self.sections[section.link]

    def rows(self, section: Section, row: struct.Struct) -> Iterator[tuple[Any, ...]]:
        return self._table(row, section.offset, section.size // row.size)

    def names(self, strings: Section, offsets: Iterable[int]) -> list[str]:
        table, names, room = self.read(strings.offset, strings.size), [], _NAME_SHARING * len(self._data)
        for offset in offsets:
            name = table[offset : table.find(0, offset)]
            if (room := room - len(name)) < 0:
                raise self._damaged("its names run into each other")
            names.append(name.decode(errors="replace"))
        return names

    def code_sections(self) -> list[Section]:
        sections = [section for section in self.sections if section.executable]
        self._refuse_overlap(section.size for section in sections)
        return sections

    def relocation_sections(self) -> list[Section]:
        """The sections of relocations that a loader applies."""
        sections = [
            section for section in self.sections if section.kind == SECTION_RELOCATIONS and section.allocated
        ]
        self._refuse_overlap(section.size for section in sections)
        return sections

    def notes(self) -> Iterator[Note]:
        segments = [segment for segment in self.segments if segment.kind == SEGMENT_NOTE]
        self._refuse_overlap(segment.file_size for segment in segments)
        for segment in segments:
            at = segment.offset
            while at + _NOTE.size <= segment.offset + segment.file_size:
                ((owner_size, size, kind),) = self._table(_NOTE, at, 1)
                content_at = at + _NOTE.size + round_up(owner_size, 4)
                owner = self.read(at + _NOTE.size, owner_size).rstrip(b"\0")
                yield Note(owner, kind, self._part(content_at, size))
                at = content_at + round_up(size, 4)

    def dynamic_tags(self) -> Iterator[tuple[int, int, int]]:
        """The file offset, tag and value of each entry."""
        if section := self.section_of(SECTION_DYNAMIC):
            for number, (tag, value) in enumerate(self.rows(section, _TAG)):
                if not tag:
                    return
                yield section.offset + number * _TAG.size, tag, value

    def dynamic_names(self, defined: bool) -> list[str]:
        """What the file exports, or what it imports."""
        if (section := self.section_of(SECTION_DYNAMIC_SYMBOLS)) is None:
            return []
        offsets = (row[0] for row in self.rows(section, SYMBOL) if bool(row[2]) == defined)
        return self.names(self.linked(section), offsets)

    def dynamic_symbols(self) -> list[Symbol]:
        return self._symbols(SECTION_DYNAMIC_SYMBOLS)

    def symbols(self) -> list[Symbol]:
        return self.dynamic_symbols() + self._symbols(SECTION_SYMBOLS)

    def relocations(self) -> Iterator[Relocation]:
        symbols = self.dynamic_symbols()
        for section in self.relocation_sections():
            for address, kind, index, addend in self.rows(section, RELOCATION):
                if index >= len(symbols):
                    raise self._damaged("a relocation names a missing symbol")
                yield Relocation(address, kind, symbols[index], addend)

    def _symbols(self, kind: int) -> list[Symbol]:
        if (section := self.section_of(kind)) is None:
            return []
        names = self.names(self.linked(section), (row[0] for row in self.rows(section, SYMBOL)))
        return [
            Symbol(name, address, size, home != 0, info & 0xF == _SYMBOL_FUNCTION)
            for name, (_, info, home, address, size) in zip(names, self.rows(section, SYMBOL), strict=True)
        ]

    def _table(self, row: struct.Struct, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        return row.iter_unpack(self.read(offset, count * row.size))

    def _part(self, offset: int, size: int) -> Region:
        if offset + size > len(self._data):
            raise BadBinary(
                f"the {self._what} is cut short or damaged: it has {len(self._data)} bytes "
                f"and refers to byte {offset + size}"
            )
        return self._data.part(offset, size)

    def _refuse_overlap(self, sizes: Iterable[int]) -> None:
        """With overlaps, a small file could be read thousands of times over."""
        if sum(sizes) > len(self._data):
            raise self._damaged("its parts add up to more than the whole")

    def _damaged(self, how: str) -> BadBinary:
        return BadBinary(f"the {self._what} is damaged: {how}")
