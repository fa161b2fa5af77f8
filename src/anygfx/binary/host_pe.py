"""A Windows DLL or program with GPU code in it."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import BinaryIO, NamedTuple

from anygfx._support import limits
from anygfx._support.errors import BadBinary
from anygfx.binary import pe_shim
from anygfx.binary.bundle import BundleWriter
from anygfx.binary.host import HostFile, Renaming, pointer_offsets
from anygfx.binary.pe_shim import Import, Use
from anygfx.binary.region import Region, overwrite, overwrite_table, pad, round_up
from anygfx.binary.shim import ALIASES_BYTES, SLOTS_BYTES, Alias, Shim, pack_aliases, unpack_aliases

VACATED_SECTION = b".hip_old"

_SECTION = struct.Struct("<8sIIII12xI")
_PE32_PLUS = 0x20B
_X86_64 = 0x8664
_DLL = 0x2000
_IMPORTS, _CERTIFICATE, _DEBUG, _BOUND_IMPORTS, _DELAYED_IMPORTS = 1, 4, 6, 11, 13
_RESERVED_ONLY = 0x40000080  # readable, with no bytes in the file
_EXECUTABLE, _CODE, _WRITABLE_DATA = 0x20000000, 0x60000020, 0xC0000040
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
        self.section_names = [section.name.rstrip(b"\0").decode("latin-1") for section in self._sections]
        self.fat_binary = self._content(".hip_fat")
        self.kpack_reference = self._content(".kpackrf")
        self.needed = [self._text_at(name) for _, name, _ in self._libraries(_IMPORTS)]
        self.is_program = not flags & _DLL
        self.is_signed = self._directory(_CERTIFICATE)[1] > 0

    @cached_property
    def imports(self) -> frozenset[str]:
        return frozenset(self._imports)

    @cached_property
    def aliases(self) -> list[Alias]:
        code = self._content(pe_shim.CODE_SECTION)
        return [] if code is None else unpack_aliases(code[-ALIASES_BYTES:])

    @property
    def shim_target(self) -> str:
        return pe_shim.TARGET

    def shim_obstacle(self, asking: Collection[str]) -> str | None:
        if pe_shim.CODE_SECTION in self.section_names:
            return None
        if self.data.unpack("<H", self._file_header) != (_X86_64,):
            return "on Windows, anygfx changes host code only for x86-64"
        imported = {name: self._imports[name] for name in asking if name in self._imports}
        if not imported or any(entry.is_delayed for entry in imported.values()):
            return "on Windows, anygfx can't answer a file that loads HIP while it runs"
        if set(imported) - {use.function for use in self._uses(imported)}:
            return "anygfx can't find where it calls HIP"
        return None

    def constants(self) -> list[Region]:
        return [content for name in (".rdata", ".data") if (content := self._content(name))]

    def _rewrite(self, file: BinaryIO, write: BundleWriter | None, renaming: Renaming | None) -> None:
        """The old bundles keep their addresses, since Windows allows no gap, and give up their bytes."""
        base, page, block = self.data.unpack("<QII", self._optional + _IMAGE_BASE)
        (headers_size,) = self.data.unpack("<I", self._optional + _HEADERS_SIZE)
        limits.SEGMENT_ALIGNMENT.check(page, "a section's alignment")
        index = self.section_names.index(".hip_fat") if write else None
        old = _Section(b"", 0, 0, 0, headers_size, 0) if index is None else self._sections[index]
        if not 0 < block <= page or old.offset < headers_size:
            raise BadBinary("the file is damaged: its sections' alignment can't be true")
        shim_code = self._content(pe_shim.CODE_SECTION)
        count = len(self._sections) + (1 if write else 0) + (2 if renaming and not shim_code else 0)
        growth = round_up(max(self._table + count * _SECTION.size - headers_size, 0), block)
        if headers_size + growth > min(section.address for section in self._sections):
            raise BadBinary("the file has no room in its header for another section")
        pointers = {offset: value - base - old.address for offset, value in self._record_pointers()}
        if write and not {bundle.stored.start - old.offset for bundle in self.bundles()} <= set(
            pointers.values()
        ):
            raise BadBinary("the file has a bundle that no HIP record points to, so it can't be moved")

        def shifted(offset: int) -> int:
            return offset and offset + growth - (old.file_size if offset > old.offset else 0)

        signature, signature_size = self._directory(_CERTIFICATE)
        rest = old.offset + old.file_size
        self.data.part(0, headers_size).copy_to(file)
        file.write(bytes(growth))
        self.data.part(headers_size, old.offset - headers_size).copy_to(file)
        self.data.part(rest, (signature if signature_size else len(self.data)) - rest).copy_to(file)
        sections = [section._replace(offset=shifted(section.offset)) for section in self._sections]

        def end() -> int:
            return round_up(max(section.address + section.memory_size for section in sections), page)

        @contextlib.contextmanager
        def new_section(name: str, flags: int, least_size: int = 0) -> Iterator[int]:
            pad(file, block)
            offset, address = file.tell(), end()
            yield address
            size = max(file.tell() - offset, least_size)
            pad(file, block)
            sections.append(_Section(name.encode(), size, address, file.tell() - offset, offset, flags))
            if end() > _LARGEST_IMAGE:
                raise BadBinary("the ported file would pass the 2 GiB that Windows can load")

        if renaming and shim_code:
            offset = shifted(shim_code.start + len(shim_code) - ALIASES_BYTES)
            overwrite(file, offset, f"{ALIASES_BYTES}s", pack_aliases(renaming.aliases))
        elif renaming:
            with new_section(pe_shim.SLOTS_SECTION, _WRITABLE_DATA, pe_shim.SLOTS_SECTION_BYTES) as address:
                self._write_slots(file, renaming.shim, address, shifted)
            with new_section(pe_shim.CODE_SECTION, _CODE) as code_address:
                file.write(bytes(SLOTS_BYTES) + renaming.shim.code + pack_aliases(renaming.aliases))
            if code_address != address + pe_shim.SLOTS_SECTION_BYTES:
                raise BadBinary(
                    "the file's sections are too far apart, or it imports from too many libraries"
                )
        if write and index is not None:
            with new_section(".hip_fat", old.flags) as address:
                moves = self._write_bundles(file, write)
            sections[index] = old._replace(name=VACATED_SECTION, file_size=0, offset=0, flags=_RESERVED_ONLY)
            for at, place in pointers.items():
                if place in moves:
                    overwrite(file, shifted(at), "<Q", base + address + moves[place])
        overwrite_table(file, self._table, _SECTION, sections)
        overwrite(file, self._file_header + 2, "<H", len(sections))
        overwrite(file, self._optional + _IMAGE_SIZE, "<II", end(), headers_size + growth)
        overwrite(file, self._optional + _CHECKSUM, "<I", 0)  # which only drivers need
        self._mend_file_offsets(file, shifted)

    def _write_slots(self, file: BinaryIO, shim: Shim, address: int, shifted: Callable[[int], int]) -> None:
        hooked = {name: self._imports[name] for name in shim.hooks if name in self._imports}
        hooked = {name: entry for name, entry in hooked.items() if not entry.is_delayed}
        descriptors = (pe_shim.DESCRIPTOR.pack(*row) for row in self._libraries(_IMPORTS))
        content, *directory = pe_shim.slots_section(shim, hooked, descriptors, address)
        file.write(content)
        overwrite(file, self._optional + _DIRECTORIES + 8 * _IMPORTS, "<II", *directory)
        for use in self._uses(hooked):
            instruction = use.redirected(address + shim.hooks[use.function])
            overwrite(file, shifted(use.offset), f"{len(instruction)}s", instruction)

    def _uses(self, imports: Mapping[str, Import]) -> Iterator[Use]:
        for section in self._sections:
            if section.flags & _EXECUTABLE:
                code = self.data.part(section.offset, section.file_size)
                yield from pe_shim.uses_in(code, section.address, imports)

    @cached_property
    def _imports(self) -> dict[str, Import]:
        imports, count = {}, 0
        for directory in (_IMPORTS, _DELAYED_IMPORTS):
            for names, library, slots in self._libraries(directory):
                at = self._offset_of(names or slots)
                rows = self.data[at : at + 8 * (limits.IMPORTS.most + 1)]
                entries = list(itertools.takewhile(bool, memoryview(rows[: len(rows) // 8 * 8]).cast("q")))
                limits.IMPORTS.check(count := count + len(entries), "what it imports")
                source = Import(self._text_at(library), slots, directory == _DELAYED_IMPORTS)
                for number, entry in enumerate(entries):
                    if entry > 0:  # the others are ordinals
                        imports[self._text_at(entry + 2)] = source._replace(slot=slots + 8 * number)
        return imports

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

    def _libraries(self, directory: int) -> Iterator[tuple[int, int, int]]:
        """For each imported DLL, the addresses of its import lookup table, its name and its slots."""
        address, _ = self._directory(directory)
        if not any(
            section.address <= address < section.address + section.file_size for section in self._sections
        ):
            return  # it imports nothing, or is a file of debug symbols
        for entry in itertools.count():
            if directory == _IMPORTS:
                names, name, slots = self.data.unpack(
                    pe_shim.DESCRIPTOR.format, self._offset_of(address + 20 * entry)
                )
            else:
                name, slots, names = self.data.unpack("<4xI4xII", self._offset_of(address + 32 * entry))
            if not name:
                return
            limits.LINKED_LIBRARIES.check(entry + 1, "what it links to")
            yield names, name, slots

    def _text_at(self, address: int) -> str:
        at = self._offset_of(address)
        return self.data[at : at + 260].partition(b"\0")[0].decode("latin-1")
