"""A Linux library or program with GPU code in it."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import BinaryIO

from anygfx._support import limits
from anygfx._support.errors import BadBinary
from anygfx.binary import elf, elf_shim
from anygfx.binary.bundle import ALIGNMENT, BundleWriter
from anygfx.binary.elf import Elf, Section, Tag
from anygfx.binary.elf_copy import ElfCopy
from anygfx.binary.host import HostFile, Renaming, pointer_offsets
from anygfx.binary.region import Region, pad
from anygfx.binary.shim import ALIASES_SECTION, Alias, pack_aliases, unpack_aliases

_LONGEST_PATH = 4096
# Offsets in a symbol and a relocation
_SYMBOL_VALUE, _ADDEND = 8, 16


def may_be_ported(start: bytes) -> bool:
    """A linker puts the table of segments first and a writable segment last. A port changes one of these."""
    offset, count = struct.unpack_from("<32xQ16xH", start.ljust(64, b"\0"))
    rows = start[64 : 64 + count * elf.SEGMENT.size]
    if offset != 64 or len(rows) < count * elf.SEGMENT.size:
        return bool(count)
    flags = [flags for kind, flags, *_ in elf.SEGMENT.iter_unpack(rows) if kind == elf.SEGMENT_LOAD]
    return flags[-1:] == [elf.SEGMENT_READABLE]


class HostElf(HostFile):
    def __init__(self, data: Region) -> None:
        super().__init__(data)
        self._elf = Elf(data, "file")
        self.section_names = self._elf.section_names()
        self.fat_binary = self._content(".hip_fatbin")
        self.kpack_reference = self._content(".rocm_kpack_ref")
        tags = list(self._dynamic_strings())
        self.needed = [text for tag, text in tags if tag == Tag.NEEDED]
        single = dict(tags)
        self.soname = single.get(Tag.SONAME)
        self.search_path = list(filter(None, single.get(Tag.RUNPATH, single.get(Tag.RPATH, "")).split(":")))
        self.search_path_wins = Tag.RUNPATH not in single and Tag.RPATH in single
        has_interpreter = any(segment.kind == elf.SEGMENT_INTERPRETER for segment in self._elf.segments)
        self.is_program = self._elf.kind == elf.EXECUTABLE or (has_interpreter and not self.soname)

    @cached_property
    def imports(self) -> frozenset[str]:
        return frozenset(self._elf.dynamic_names(defined=False))

    @cached_property
    def exports(self) -> frozenset[str]:
        return frozenset(self._elf.dynamic_names(defined=True))

    @cached_property
    def aliases(self) -> list[Alias]:
        table = self._content(ALIASES_SECTION)
        return [] if table is None else unpack_aliases(table.read())

    @property
    def shim_target(self) -> str:
        return elf_shim.PROCESSORS[self._elf.machine].target

    def shim_obstacle(self, asking: Collection[str]) -> str | None:
        return elf_shim.obstacle(self._elf)

    def constants(self) -> list[Region]:
        names = (name for name in self.section_names if name.startswith((".rodata", ".lrodata", ".data")))
        return [content for name in names if (content := self._content(name))]

    def _rewrite(self, file: BinaryIO, write: BundleWriter | None, renaming: Renaming | None) -> None:
        if self._elf.kind == elf.RELOCATABLE:
            raise BadBinary("an object file can't be ported: link it first")
        fat = self._section(".hip_fatbin") if write else None
        is_loaded = fat is not None and any(segment.holds(fat) for segment in self._elf.loaded_segments)
        table = self._section(ALIASES_SECTION)
        new_shim = renaming if table is None else None
        more_segments = int(is_loaded) + (elf_shim.SEGMENTS if new_shim else 0)
        # Once nothing points at the old bundles, they can leave the file.
        vacated = fat if fat and is_loaded and self._registered(fat) else None
        copy = ElfCopy(self._elf, self.data, file, more_segments, vacated)
        if new_shim:
            elf_shim.add_shim(self._elf, copy, file, new_shim.shim, pack_aliases(new_shim.aliases))
        elif more_segments:
            copy.move_tables({})
        if renaming and table:
            copy.overwrite(table.offset, f"{table.size}s", pack_aliases(renaming.aliases))
        if fat and write:
            self._move_bundles(copy, file, write, is_loaded)
        copy.finish()

    def _move_bundles(self, copy: ElfCopy, file: BinaryIO, write: BundleWriter, is_loaded: bool) -> None:
        """The bundles get a segment to themselves, which the next port can drop whole."""
        index = self.section_names.index(".hip_fatbin")
        old = self._elf.sections[index]
        pad(file, ALIGNMENT)
        offset = file.tell()
        with copy.segment(elf.SEGMENT_READABLE) if is_loaded else contextlib.nullcontext(-offset) as bias:
            moves = self._write_bundles(file, write)
        copy.sections[index] = old._replace(offset=offset, address=offset + bias, size=file.tell() - offset)
        if is_loaded:
            moved = {old.address + before: offset + bias + after for before, after in moves.items()}
            for place, value in self._repointed(index, moved):
                copy.overwrite(place, "<q", value)

    def _section(self, name: str) -> Section | None:
        section = self._elf.sections[self.section_names.index(name)] if name in self.section_names else None
        return section if section and section.kind != elf.SECTION_NO_BITS else None  # as in debug symbols

    def _content(self, name: str) -> Region | None:
        section = self._section(name)
        return self.data.part(section.offset, section.size) if section else None

    def _dynamic_strings(self) -> Iterator[tuple[int, str]]:
        if (section := self._elf.section_of(elf.SECTION_DYNAMIC)) is None:
            return
        strings, wanted = self._elf.linked(section), (Tag.NEEDED, Tag.SONAME, Tag.RPATH, Tag.RUNPATH)
        for count, (_, tag, value) in enumerate(row for row in self._elf.dynamic_tags() if row[1] in wanted):
            limits.LINKED_LIBRARIES.check(count + 1, "what it links to")
            text = self.data[strings.offset + value : strings.offset + value + _LONGEST_PATH]
            yield tag, text.partition(b"\0")[0].decode(errors="replace")

    def _symbols(self, kind: int) -> Iterator[tuple[int, int, int]]:
        """The file offset of each symbol's value, its section's index and its value."""
        if section := self._elf.section_of(kind):
            for number, (_, _, home, value, _) in enumerate(self._elf.rows(section, elf.SYMBOL)):
                yield section.offset + number * elf.SYMBOL.size + _SYMBOL_VALUE, home, value

    def _record_pointers(self) -> Iterator[tuple[int, int, int]]:
        """The address, file offset and stored value of each record's pointer."""
        if records := self._section(".hipFatBinSegment"):
            content = self.data.read(records.offset, records.size)
            for at in pointer_offsets(content):
                yield records.address + at, records.offset + at, struct.unpack_from("<Q", content, at)[0]

    def _relocations(self) -> Iterator[tuple[int, int, int, int]]:
        """Each relocation's address, its addend's file offset, its symbol's value and its addend."""
        values = [value for _, _, value in self._symbols(elf.SECTION_DYNAMIC_SYMBOLS)] or [0]
        for section in self._elf.relocation_sections():
            for number, (address, _, symbol, addend) in enumerate(self._elf.rows(section, elf.RELOCATION)):
                if symbol >= len(values):
                    raise BadBinary("the file is damaged: a relocation names a missing symbol")
                yield address, section.offset + number * elf.RELOCATION.size + _ADDEND, values[symbol], addend

    def _registered(self, fat: Section) -> bool:
        """Whether HIP's records account for every bundle, so that no code finds one by itself."""
        pointers = {address: value for address, _, value in self._record_pointers()}
        pointers |= {at: base + addend for at, _, base, addend in self._relocations() if at in pointers}
        starts = {fat.address + bundle.stored.start - fat.offset for bundle in self.bundles()}
        return starts <= set(pointers.values())

    def _repointed(self, fat_index: int, moved: dict[int, int]) -> Iterator[tuple[int, int]]:
        """The file offset and new value of each word that names a bundle."""
        for _, offset, value in self._record_pointers():
            if value in moved:
                yield offset, moved[value]
        for _, offset, base, addend in self._relocations():
            if base + addend in moved:
                yield offset, moved[base + addend] - moved.get(base, base)
        for kind in (elf.SECTION_DYNAMIC_SYMBOLS, elf.SECTION_SYMBOLS):
            for offset, home, value in self._symbols(kind):
                if home == fat_index and value in moved:
                    yield offset, moved[value]
