"""A Linux library or program with GPU code in it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

from anygfx import limits
from anygfx.binary import elf
from anygfx.binary.bundle import ALIGNMENT, BundleWriter
from anygfx.binary.elf import Elf, Section, Segment
from anygfx.binary.host import HostFile, pointer_offsets
from anygfx.binary.region import Region, overwrite, overwrite_table, pad, round_up
from anygfx.errors import BadBinary

_READABLE = 4
_TAG = struct.Struct("<qQ")
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_LONGEST_PATH = 4096
# Offsets in the file's header, a symbol and a relocation
_SEGMENTS_OFFSET, _SECTIONS_OFFSET, _SEGMENT_COUNT = 32, 40, 56
_SYMBOL_VALUE, _ADDEND = 8, 16


class HostElf(HostFile):
    def __init__(self, data: Region) -> None:
        super().__init__(data)
        self._elf = Elf(data, "file")
        self.section_names = self._elf.section_names()
        self.fat_binary = self._content(".hip_fatbin")
        self.kpack_reference = self._content(".rocm_kpack_ref")
        tags = list(self._dynamic_strings())
        self.needed = [text for tag, text in tags if tag == _NEEDED]
        single = dict(tags)
        self.soname = single.get(_SONAME)
        self.search_path = [each for each in single.get(_RUNPATH, single.get(_RPATH, "")).split(":") if each]
        self.search_path_wins = _RUNPATH not in single and _RPATH in single
        has_interpreter = any(each.kind == elf.SEGMENT_INTERPRETER for each in self._elf.segments)
        self.is_program = self._elf.kind == elf.EXECUTABLE or (has_interpreter and not self.soname)

    def rewrite(self, file: BinaryIO, write: BundleWriter) -> None:
        if self._elf.kind == elf.RELOCATABLE:
            raise BadBinary("an object file can't be ported: link it first")
        index = self.section_names.index(".hip_fatbin")
        old = self._elf.sections[index]
        holder = next((each for each in self._elf.loaded_segments if _holds(each, old)), None)
        page = max([ALIGNMENT, *(each.alignment for each in self._elf.loaded_segments)])
        limits.SEGMENT_ALIGNMENT.check(page, "a segment's alignment")
        registered = self._registered(old)
        table_bytes = (len(self._elf.segments) + 2) * elf.SEGMENT.size
        # Once nothing points at the old bundles, their place takes the longer table of segments, where
        # kernels before 5.18 also find it, and their remaining whole pages leave the file.
        vacated = holder is not None and registered and old.size >= table_bytes + 8
        table_offset = round_up(old.offset, 8)
        cut_at = table_offset + table_bytes
        cut = (old.offset + old.size - cut_at) // page * page if vacated else 0

        def shifted(offset: int) -> int:
            return offset - cut if offset >= cut_at + cut else offset

        if vacated:
            self.data.part(0, old.offset).copy_to(file)
            file.write(bytes(old.size - cut))
            self.data.part(old.offset + old.size).copy_to(file)
        else:
            self.data.copy_to(file)
        pad(file, page)
        segment_offset = file.tell()
        if not vacated:
            table_offset = segment_offset
            file.write(bytes(round_up(table_bytes, ALIGNMENT)))
        section_offset = file.tell()
        moves = self._write_bundles(file, write)
        new = old._replace(offset=section_offset, size=file.tell() - section_offset)

        if holder is not None:
            top = round_up(max(each.address + each.memory_size for each in self._elf.loaded_segments), page)
            size = file.tell() - segment_offset
            added = Segment(elf.SEGMENT_LOAD, _READABLE, segment_offset, top, top, size, size, page)
            new = new._replace(address=top + section_offset - segment_offset)
            moved = {old.address + before: new.address + after for before, after in moves.items()}
            for offset, value in self._repointed(index, moved):
                overwrite(file, shifted(offset), "<q", value)
            segments = [
                each._replace(offset=shifted(each.offset)) for each in self._split(holder, cut_at, cut)
            ]
            last_loaded = max(at for at, each in enumerate(segments) if each.kind == elf.SEGMENT_LOAD)
            segments.insert(last_loaded + 1, added)
            home = holder if vacated else added
            _write_segments(file, segments, table_offset, home.address + table_offset - home.offset)
        sections = [each._replace(offset=shifted(each.offset)) for each in self._elf.sections]
        sections[index] = new
        sections_offset = shifted(self._elf.sections_offset)
        overwrite_table(file, sections_offset, elf.SECTION, sections)
        overwrite(file, _SECTIONS_OFFSET, "<Q", sections_offset)

    def _section(self, name: str) -> Section | None:
        section = self._elf.sections[self.section_names.index(name)] if name in self.section_names else None
        return section if section and section.kind != elf.SECTION_NO_BITS else None  # as in debug symbols

    def _content(self, name: str) -> Region | None:
        section = self._section(name)
        return self.data.part(section.offset, section.size) if section else None

    def _dynamic_strings(self) -> Iterator[tuple[int, str]]:
        if (section := self._elf.section_of(elf.SECTION_DYNAMIC)) is None:
            return
        strings, wanted = self._elf.linked(section), (_NEEDED, _SONAME, _RPATH, _RUNPATH)
        for count, (tag, value) in enumerate(
            row for row in self._elf.rows(section, _TAG) if row[0] in wanted
        ):
            limits.LINKED_LIBRARIES.check(count + 1, "what it links to")
            text = self.data[strings.offset + value : strings.offset + value + _LONGEST_PATH]
            yield tag, text.partition(b"\0")[0].decode(errors="replace")

    def _symbols(self, kind: int) -> Iterator[tuple[int, int, int]]:
        """The file offset of each one's value, its section's index and its value."""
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
        """The address that each fills, its addend's file offset, its symbol's value and its addend."""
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
        starts = {fat.address + each.stored.start - fat.offset for each in self.bundles()}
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

    def _split(self, holder: Segment, cut_at: int, cut: int) -> Iterator[Segment]:
        for segment in self._elf.segments:
            if segment != holder or not cut:
                yield segment
                continue
            kept = cut_at - segment.offset
            yield segment._replace(file_size=kept, memory_size=kept)
            skipped = kept + cut
            if segment.memory_size > skipped:
                yield segment._replace(
                    offset=segment.offset + skipped,
                    address=segment.address + skipped,
                    physical_address=segment.physical_address + skipped,
                    file_size=segment.file_size - skipped,
                    memory_size=segment.memory_size - skipped,
                )


def _holds(segment: Segment, section: Section) -> bool:
    end = segment.offset + segment.file_size
    return section.allocated and segment.offset <= section.offset and section.offset + section.size <= end


def _write_segments(file: BinaryIO, segments: list[Segment], offset: int, address: int) -> None:
    size = len(segments) * elf.SEGMENT.size
    table = Segment(elf.SEGMENT_TABLE, _READABLE, offset, address, address, size, size, 8)
    rows = (table if each.kind == elf.SEGMENT_TABLE else each for each in segments)
    overwrite_table(file, offset, elf.SEGMENT, rows)
    overwrite(file, _SEGMENTS_OFFSET, "<Q", offset)
    overwrite(file, _SEGMENT_COUNT, "<H", len(segments))
