"""A copy of a linked ELF file, with sections moved, grown or added, that `strip` and `patchelf` accept.

Both tools lay a file out again from its sections, and GNU's puts the table of segments right after the
file's header, wherever it was. So the longer table goes there, and the loader's tables that follow it move
to a new segment. No other address changes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

from anygfx._support import limits
from anygfx._support.errors import BadBinary
from anygfx.binary import elf
from anygfx.binary.elf import Elf, Section, Segment, Tag
from anygfx.binary.region import Region, overwrite, overwrite_table, pad, round_up

SMALLEST_PAGE, LARGEST_PAGE = 4 << 10, 64 << 10

_HEADER_BYTES = 64
# Offsets in the file's header
_SEGMENTS_OFFSET, _SECTIONS_OFFSET, _SEGMENT_COUNT, _SECTION_COUNT = 32, 40, 56, 60
_TABLE_ADDRESSES = frozenset(
    {
        *(Tag.HASH, Tag.GNU_HASH, Tag.STRTAB, Tag.SYMTAB, Tag.VERSYM, Tag.VERDEF, Tag.VERNEED),
        *(Tag.RELA, Tag.RELR, Tag.JMPREL),
    }
)
_FILLER = ".anygfx.pad"
_NOTES = (elf.SEGMENT_NOTE, elf.SEGMENT_PROPERTY)
_TABLE_SIZES: dict[int, int] = {Tag.STRSZ: Tag.STRTAB, Tag.RELASZ: Tag.RELA}


class ElfCopy:
    """Writes the old bytes at once. Then add `more_segments` segments, and call `finish`.

    `vacated` is a section that will be written again elsewhere, and whose whole pages leave the file.
    """

    def __init__(
        self, source: Elf, data: Region, file: BinaryIO, more_segments: int, vacated: Section | None
    ) -> None:
        self._source, self._data, self._file = source, data, file
        self.sections = list(source.sections)
        names = source.section_names()
        self._filler = names.index(_FILLER) if _FILLER in names else None
        self._new_names: list[str] = []
        self._moved: list[tuple[Section, Section]] = []
        self._tags = {tag: value for _, tag, value in source.dynamic_tags()}
        page = max([SMALLEST_PAGE, *(segment.alignment for segment in source.loaded_segments)])
        limits.SEGMENT_ALIGNMENT.check(page, "a segment's alignment")
        self._alignment = min(page, LARGEST_PAGE)

        self._cut_at = vacated.offset if vacated else 0
        self._cut = vacated.size // page * page if vacated else 0
        self._segments = list(self._segments_without(vacated))
        if self._table_end(more_segments + 1) > self._room():
            # As in a static program. No loader needs the notes' entries, and their sections stay.
            self._segments = [segment for segment in self._segments if segment.kind not in _NOTES]
        self._more_segments = more_segments
        self._segments = [
            segment._replace(offset=self._shifted(segment.offset)) for segment in self._segments
        ]
        self.sections = [section._replace(offset=self._shifted(section.offset)) for section in self.sections]

        if vacated:
            data.part(0, vacated.offset).copy_to(file)
            for _ in range((vacated.size - self._cut) // SMALLEST_PAGE):
                file.write(bytes(SMALLEST_PAGE))
            file.write(bytes((vacated.size - self._cut) % SMALLEST_PAGE))
        data.part(vacated.offset + vacated.size if vacated else 0).copy_to(file)

    def next_address(self) -> int:
        """Where a segment that begins at the file's present end may be loaded."""
        if not self._loaded():
            raise BadBinary("the file is damaged: it has no segment to load")
        top = max(segment.address + segment.memory_size for segment in self._loaded())
        return round_up(top, self._alignment) + self._file.tell() % self._alignment

    @contextlib.contextmanager
    def segment(self, flags: int, address: int | None = None) -> Iterator[int]:
        """What the block writes becomes a segment. Yields the difference of its address and its offset."""
        offset, address = self._file.tell(), address or self.next_address()
        yield address - offset
        size = self._file.tell() - offset
        added = Segment(elf.SEGMENT_LOAD, flags, offset, address, address, size, size, self._alignment)
        self._segments.insert(self._segments.index(self._loaded()[-1]) + 1, added)
        self._more_segments -= 1

    def add_section(self, name: str, flags: int, content: bytes, bias: int) -> None:
        offset = self._file.tell()
        self._file.write(content)
        section = Section(0, elf.SECTION_BITS, flags, offset + bias, offset, len(content), 0, 0, 1, 0)
        self.sections.append(section)
        self._new_names.append(name)

    def move_tables(self, additions: Mapping[int, bytes]) -> None:
        """Moves the sections that grow by `additions`, and those where the table of segments will be."""
        moving = self._sections_before(self._table_end(self._more_segments)) | set(additions)
        if not moving:
            return
        self._more_segments += 1
        if self._table_end(self._more_segments) > self._room():
            raise BadBinary("the file has no room in its header for more segments")
        moving |= self._sections_before(self._table_end(self._more_segments))
        old = self._source.sections
        for segment in self._source.segments:  # a segment of notes must stay in one piece
            if segment.kind == elf.SEGMENT_NOTE:
                notes = {index for index, section in enumerate(old) if segment.holds(section)}
                moving |= notes if notes & moving else set()
        writable = elf.SEGMENT_WRITABLE if any(old[index].writable for index in moving) else 0
        pad(self._file, 8)
        with self.segment(elf.SEGMENT_READABLE | writable) as bias:
            for index in sorted(moving, key=lambda index: old[index].offset):
                pad(self._file, min(max(old[index].alignment, 1), SMALLEST_PAGE))
                offset = self._file.tell()
                self._data.part(old[index].offset, old[index].size).copy_to(self._file)
                self._file.write(additions.get(index, b""))
                size = self._file.tell() - offset
                self.sections[index] = old[index]._replace(address=offset + bias, offset=offset, size=size)
                self._moved.append((old[index], self.sections[index]))

    def overwrite(self, old_offset: int, layout: str, *values: object) -> None:
        """Changes what lay at an offset of the original, wherever it is now."""
        for old, new in self._moved:
            if 0 <= old_offset - old.offset < old.size:
                return overwrite(self._file, new.offset + old_offset - old.offset, layout, *values)
        return overwrite(self._file, self._shifted(old_offset), layout, *values)

    def finish(self) -> None:
        moved = {old.address: new for old, new in self._moved}
        for offset, tag, value in self._source.dynamic_tags():
            if tag in _TABLE_ADDRESSES and value in moved:
                self.overwrite(offset + 8, "<Q", moved[value].address)
            elif tag in _TABLE_SIZES and (table := moved.get(self._tags.get(_TABLE_SIZES[tag], -1))):
                self.overwrite(offset + 8, "<Q", table.size)
        if self._source.kind == elf.EXECUTABLE:
            self._fill_gap()
        self._write_sections()
        self._write_segments()

    def _fill_gap(self) -> None:
        """patchelf would put writable data into a gap after a fixed-address program's header."""
        start, first = self._table_end(0), self._loaded()[0]
        offsets = [section.offset for section in self._occupied(self.sections).values()]
        size = max(min([*offsets, first.file_size]) - start, 0)
        flags, address = elf.SECTION_ALLOCATED, first.address + start
        filler = Section(0, elf.SECTION_BITS, flags, address, start, size, 0, 0, 1, 0)
        if self._filler is not None:
            self.sections[self._filler] = filler._replace(name_offset=self.sections[self._filler].name_offset)
        elif size:
            self.sections.append(filler)
            self._new_names.append(_FILLER)

    def _write_sections(self) -> None:
        file, offset = self._file, self._shifted(self._source.sections_offset)
        if self._new_names:
            old, start = self._source.sections[self._source.names_index], file.tell()
            self._data.part(old.offset, old.size).copy_to(file)
            for index, name in enumerate(self._new_names, len(self._source.sections)):
                self.sections[index] = self.sections[index]._replace(name_offset=file.tell() - start)
                file.write(name.encode() + b"\0")
            self.sections[self._source.names_index] = old._replace(offset=start, size=file.tell() - start)
            pad(file, 8)
            offset = file.tell()
            file.write(bytes(len(self.sections) * elf.SECTION.size))
        overwrite_table(file, offset, elf.SECTION, self.sections)
        overwrite(file, _SECTIONS_OFFSET, "<Q", offset)
        overwrite(file, _SECTION_COUNT, "<H", len(self.sections))

    def _write_segments(self) -> None:
        if not self._loaded():
            return
        first, end = self._loaded()[0], self._table_end(0)
        if first.offset:
            raise BadBinary("the file is damaged: its header is in no segment")
        segments = []
        for segment in self._segments:
            if segment is first:
                sizes = max(first.file_size, end), max(first.memory_size, end)
                segment = first._replace(file_size=sizes[0], memory_size=sizes[1])
            elif segment.kind == elf.SEGMENT_TABLE:
                segment = segment.at(_HEADER_BYTES, first.address + _HEADER_BYTES, end - _HEADER_BYTES)
            elif segment.kind != elf.SEGMENT_LOAD and segment.kind != elf.SEGMENT_RELRO:
                inside = [new for old, new in self._moved if segment.covers(old.address)]
                if inside:
                    size = inside[-1].offset + inside[-1].size - inside[0].offset
                    segment = segment.at(inside[0].offset, inside[0].address, size)
            segments.append(segment)
        overwrite_table(self._file, _HEADER_BYTES, elf.SEGMENT, segments)
        overwrite(self._file, _SEGMENTS_OFFSET, "<Q", _HEADER_BYTES)
        overwrite(self._file, _SEGMENT_COUNT, "<H", len(segments))

    def _segments_without(self, vacated: Section | None) -> Iterator[Segment]:
        for segment in self._source.segments:
            if not (vacated and segment.kind == elf.SEGMENT_LOAD and segment.holds(vacated)):
                yield segment
                continue
            others = [
                section.address - segment.address
                for section in self._source.sections
                if section.allocated and section != vacated and segment.covers(section.address)
            ]
            start = vacated.offset - segment.offset
            has_head = segment.offset == 0 or any(distance < start for distance in others)
            tail = min((distance for distance in others if distance >= start + vacated.size), default=None)
            if has_head and tail is not None and not self._cut:
                yield segment
                continue
            if has_head:
                yield segment._replace(file_size=start, memory_size=start)
            if tail is not None:
                rest = segment.at(segment.offset + tail, segment.address + tail, segment.memory_size - tail)
                yield rest._replace(file_size=max(segment.file_size - tail, 0))

    def _loaded(self) -> list[Segment]:
        return [segment for segment in self._segments if segment.kind == elf.SEGMENT_LOAD]

    def _shifted(self, offset: int) -> int:
        return offset - self._cut if offset >= self._cut_at + self._cut else offset

    def _table_end(self, more_segments: int) -> int:
        return _HEADER_BYTES + (len(self._segments) + more_segments) * elf.SEGMENT.size

    def _sections_before(self, offset: int) -> set[int]:
        sections = self._occupied(self._source.sections)
        return {index for index, section in sections.items() if section.offset < offset}

    def _occupied(self, sections: Sequence[Section]) -> dict[int, Section]:
        return {
            at: section for at, section in enumerate(sections) if section.has_bytes and at != self._filler
        }

    def _room(self) -> int:
        """The offset of the first bytes that must stay where they are."""
        named = {value for tag, value in self._tags.items() if tag in _TABLE_ADDRESSES}
        kinds = (elf.SEGMENT_INTERPRETER, elf.SEGMENT_DYNAMIC)
        named |= {segment.address for segment in self._source.segments if segment.kind in kinds}
        fixed = [
            section.offset
            for section in self._occupied(self._source.sections).values()
            if not (section.allocated and (section.kind == elf.SECTION_NOTE or section.address in named))
        ]
        return min([*fixed, self._source.sections_offset])
