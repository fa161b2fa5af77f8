"""A Windows DLL or program with GPU code in it."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import BinaryIO, NamedTuple

from anygfx import limits
from anygfx.binary.bundle import BundleWriter
from anygfx.binary.host import HostFile, Renaming, pointer_offsets
from anygfx.binary.region import Region, overwrite, overwrite_table, pad, round_up
from anygfx.binary.shim import Alias
from anygfx.errors import BadBinary

_SECTION = struct.Struct("<8sIIII12xI")
_PE32_PLUS = 0x20B
_DLL = 0x2000
_IMPORTS, _CERTIFICATE, _DEBUG, _BOUND_IMPORTS, _DELAYED_IMPORTS = 1, 4, 6, 11, 13
_RESERVED_ONLY = 0x40000080  # readable, with no bytes in the file
_LARGEST_IMAGE = 1 << 31
_DEBUG_ENTRY_BYTES = 28
# Offsets in the optional header
_IMAGE_BASE, _IMAGE_SIZE, _HEADERS_SIZE, _CHECKSUM, _DIRECTORY_COUNT, _DIRECTORIES = 24, 56, 60, 64, 108, 112


class _Section(NamedTuple):
    name: bytes
    memory_size: int
    address: int
    file_size: int
    offset: int
    flags: int


def has_pe_header(data: Region) -> bool:
    at = _signature_offset(data)
    return data[:2] == b"MZ" and data[at : at + 4] == b"PE\0\0"


def is_pe(data: Region) -> bool:
    """Whether this is a 64-bit Windows file; no other kind can use HIP."""
    return has_pe_header(data) and data.unpack("<H", _signature_offset(data) + 24) == (_PE32_PLUS,)


def _signature_offset(data: Region) -> int:
    return int.from_bytes(data[60:64], "little")


class HostPe(HostFile):
    def __init__(self, data: Region) -> None:
        super().__init__(data, is_windows=True)
        self._file_header = _signature_offset(data) + 4
        count, optional_size, flags = data.unpack("<2xH12xHH", self._file_header)
        limits.SEGMENTS.check(count, "the file")
        self._optional = self._file_header + 20
        self._table = self._optional + optional_size
        rows = _SECTION.iter_unpack(data.read(self._table, count * _SECTION.size))
        self._sections = [_Section(*row) for row in rows]
        for section in self._sections:
            data.part(section.offset, section.file_size)
        self.section_names = [each.name.rstrip(b"\0").decode("latin-1") for each in self._sections]
        self.fat_binary = self._content(".hip_fat")
        self.kpack_reference = self._content(".kpackrf")
        self.needed = [self._text_at(name) for name, _ in self._libraries(_IMPORTS)]
        self.is_program = not flags & _DLL
        self.is_signed = self._directory(_CERTIFICATE)[1] > 0

    @cached_property
    def imports(self) -> frozenset[str]:
        names: list[str] = []
        for _, table in (*self._libraries(_IMPORTS), *self._libraries(_DELAYED_IMPORTS)):
            at = self._offset_of(table)
            rows = self.data[at : at + 8 * (limits.IMPORTS.most + 1)]
            entries = list(itertools.takewhile(bool, memoryview(rows[: len(rows) // 8 * 8]).cast("q")))
            limits.IMPORTS.check(len(names) + len(entries), "what it imports")
            # A negative entry is an ordinal.
            names += [self._text_at(entry + 2) if entry > 0 else "" for entry in entries]
        return frozenset(names)

    @cached_property
    def aliases(self) -> list[Alias]:
        return []

    @property
    def shim_obstacle(self) -> str | None:
        return "anygfx can't change what a Windows file's host code hears"

    def constants(self) -> list[Region]:
        return [content for name in (".rdata", ".data") if (content := self._content(name))]

    def rewrite(self, file: BinaryIO, write: BundleWriter | None, renaming: Renaming | None = None) -> None:
        """The old section keeps its addresses, since Windows allows no gap, and gives up its bytes."""
        assert write is not None
        index = self.section_names.index(".hip_fat")
        old = self._sections[index]
        base, page, block = self.data.unpack("<QII", self._optional + _IMAGE_BASE)
        (headers_size,) = self.data.unpack("<I", self._optional + _HEADERS_SIZE)
        limits.SEGMENT_ALIGNMENT.check(page, "a section's alignment")
        if not 0 < block <= page or old.offset < headers_size:
            raise BadBinary("the file is damaged: its sections' alignment can't be true")
        growth = round_up(
            max(self._table + (len(self._sections) + 1) * _SECTION.size - headers_size, 0), block
        )
        if headers_size + growth > min(each.address for each in self._sections):
            raise BadBinary("the file has no room in its header for another section")
        pointers = {offset: value - base - old.address for offset, value in self._record_pointers()}
        if not {each.stored.start - old.offset for each in self.bundles()} <= set(pointers.values()):
            raise BadBinary("the file has a bundle that no HIP record points to, so it can't be moved")

        def shifted(offset: int) -> int:
            return offset and offset + growth - (old.file_size if offset > old.offset else 0)

        signature, signature_size = self._directory(_CERTIFICATE)
        rest = old.offset + old.file_size
        self.data.part(0, headers_size).copy_to(file)
        file.write(bytes(growth))
        self.data.part(headers_size, old.offset - headers_size).copy_to(file)
        self.data.part(rest, (signature if signature_size else len(self.data)) - rest).copy_to(file)
        pad(file, block)
        offset = file.tell()
        moves = self._write_bundles(file, write)
        size = file.tell() - offset
        pad(file, block)

        address = round_up(max(each.address + each.memory_size for each in self._sections), page)
        if address + size > _LARGEST_IMAGE:
            raise BadBinary("the ported file would pass the 2 GiB that Windows can load")
        sections = [each._replace(offset=shifted(each.offset)) for each in self._sections]
        sections[index] = old._replace(name=b".hip_old", file_size=0, offset=0, flags=_RESERVED_ONLY)
        sections.append(_Section(old.name, size, address, file.tell() - offset, offset, old.flags))
        overwrite_table(file, self._table, _SECTION, sections)
        for at, place in pointers.items():
            if place in moves:
                overwrite(file, shifted(at), "<Q", base + address + moves[place])
        overwrite(file, self._file_header + 2, "<H", len(sections))
        sizes = round_up(address + size, page), headers_size + growth
        overwrite(file, self._optional + _IMAGE_SIZE, "<II", *sizes)
        overwrite(file, self._optional + _CHECKSUM, "<I", 0)  # which only drivers need
        self._mend_file_offsets(file, shifted)

    def _mend_file_offsets(self, file: BinaryIO, shifted: Callable[[int], int]) -> None:
        symbols = self._file_header + 8
        overwrite(file, symbols, "<I", shifted(self.data.unpack("<I", symbols)[0]))
        for dropped in (_CERTIFICATE, _BOUND_IMPORTS):
            if any(self._directory(dropped)):
                overwrite(file, self._optional + _DIRECTORIES + 8 * dropped, "<II", 0, 0)
        address, size = self._directory(_DEBUG)
        for entry in range(size // _DEBUG_ENTRY_BYTES):
            at = self._offset_of(address + entry * _DEBUG_ENTRY_BYTES + 24)
            overwrite(file, shifted(at), "<I", shifted(self.data.unpack("<I", at)[0]))

    def _content(self, name: str) -> Region | None:
        if name not in self.section_names:
            return None
        section = self._sections[self.section_names.index(name)]
        return self.data.part(section.offset, min(section.file_size, section.memory_size))

    def _record_pointers(self) -> Iterator[tuple[int, int]]:
        if records := self._content(".hipFatB"):
            for at in pointer_offsets(records.read()):
                yield records.start + at, records.unpack("<Q", at)[0]

    def _directory(self, index: int) -> tuple[int, int]:
        if index >= self.data.unpack("<I", self._optional + _DIRECTORY_COUNT)[0]:
            return 0, 0
        address, size = self.data.unpack("<II", self._optional + _DIRECTORIES + 8 * index)
        return address, size

    def _offset_of(self, address: int) -> int:
        for section in self._sections:
            if section.address <= address < section.address + section.file_size:
                return section.offset + address - section.address
        raise BadBinary(f"the file is damaged: no section holds address {address:#x}")

    def _libraries(self, directory: int) -> Iterator[tuple[int, int]]:
        """The addresses of each one's name, and of the list of what is taken from it."""
        address, _ = self._directory(directory)
        if not any(each.address <= address < each.address + each.file_size for each in self._sections):
            return  # it imports nothing, or is a file of debug symbols
        for entry in itertools.count():
            if directory == _IMPORTS:
                names, name, slots = self.data.unpack("<I8xII", self._offset_of(address + 20 * entry))
            else:
                name, slots, names = self.data.unpack("<4xI4xII", self._offset_of(address + 32 * entry))
            if not name:
                return
            limits.LINKED_LIBRARIES.check(entry + 1, "what it links to")
            yield name, names or slots

    def _text_at(self, address: int) -> str:
        at = self._offset_of(address)
        return self.data[at : at + 260].partition(b"\0")[0].decode("latin-1")
