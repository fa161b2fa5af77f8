"""Links the shim into an ELF file, between the file's own code and the functions that it imports.

Only relocations change. Those that named a hooked function now ask the shim for its stand-in, and new ones
give the shim the real functions. No other file's calls are affected.
"""

from __future__ import annotations

from typing import BinaryIO, NamedTuple

from anygfx.binary import elf, shim
from anygfx.binary.elf import Elf, Tag
from anygfx.binary.elf_copy import SMALLEST_PAGE, ElfCopy
from anygfx.binary.region import pad
from anygfx.binary.shim import Shim

SEGMENTS = 2

_WEAK_FUNCTION = 0x22
_UNVERSIONED = b"\1\0"


class Processor(NamedTuple):
    target: str
    jump_slot: int
    irelative: int


PROCESSORS = {62: Processor("x86_64-linux-gnu", 7, 37), 183: Processor("aarch64-linux-gnu", 1026, 1032)}


def obstacle(source: Elf) -> str | None:
    if source.machine not in PROCESSORS:
        return "anygfx changes host code only for x86-64 and Arm"
    if any(_table(source, tag) is None for tag in (Tag.SYMTAB, Tag.STRTAB, Tag.RELA)):
        return "it has no table of relocations that anygfx can add to"
    return None


def add_shim(source: Elf, copy: ElfCopy, file: BinaryIO, code: Shim, aliases: bytes) -> None:
    processor = PROCESSORS[source.machine]
    pad(file, SMALLEST_PAGE)  # Arm's code finds its data by pages
    base = copy.next_address()
    with copy.segment(elf.SEGMENT_READABLE | elf.SEGMENT_WRITABLE) as bias:
        flags = elf.SECTION_ALLOCATED | elf.SECTION_WRITABLE
        copy.add_section(shim.SLOTS_SECTION, flags, bytes(shim.SLOTS_BYTES), bias)
    with copy.segment(elf.SEGMENT_READABLE | elf.SEGMENT_EXECUTABLE, base + shim.CODE_DISTANCE) as bias:
        copy.add_section(shim.CODE_SECTION, elf.SECTION_ALLOCATED | elf.SECTION_EXECUTABLE, code.code, bias)
        copy.add_section(shim.ALIASES_SECTION, elf.SECTION_ALLOCATED, aliases, bias)

    symbols = source.dynamic_symbols()
    imported = {symbol.name: index for index, symbol in enumerate(symbols) if not symbol.defined}
    hooked = {imported[name]: base + place for name, place in code.resolvers.items() if name in imported}
    tables = {tag: _table(source, tag) for tag in (Tag.SYMTAB, Tag.STRTAB, Tag.VERSYM, Tag.RELA)}
    additions = {tag: bytearray() for tag in tables}
    names_bytes = source.sections[tables[Tag.STRTAB] or 0].size
    count = len(symbols)
    for name, slot in code.slots.items():
        if name in code.hooks and name not in imported:
            continue  # filled if the file looks the function up while it runs
        if name not in imported:
            imported[name], count = count, count + 1
            name_offset = names_bytes + len(additions[Tag.STRTAB])
            additions[Tag.SYMTAB] += elf.SYMBOL.pack(name_offset, _WEAK_FUNCTION, 0, 0, 0)
            additions[Tag.STRTAB] += name.encode() + b"\0"
            additions[Tag.VERSYM] += _UNVERSIONED
        additions[Tag.RELA] += elf.RELOCATION.pack(base + slot, processor.jump_slot, imported[name], 0)
    replaced = {}
    for section in source.relocation_sections():
        for number, (address, _, symbol, _) in enumerate(source.rows(section, elf.RELOCATION)):
            if symbol in hooked:
                relocation = elf.RELOCATION.pack(address, processor.irelative, 0, hooked[symbol])
                # A resolver reads its slot, so it goes after the slots' relocations. The PLT's come later.
                if section == source.sections[tables[Tag.RELA] or 0]:
                    additions[Tag.RELA] += relocation
                    relocation = bytes(len(relocation))
                replaced[section.offset + number * elf.RELOCATION.size] = relocation
    copy.move_tables({index: bytes(additions[tag]) for tag, index in tables.items() if index is not None})
    for offset, relocation in replaced.items():
        copy.overwrite(offset, f"{len(relocation)}s", relocation)


def _table(source: Elf, wanted: Tag) -> int | None:
    """The index of the section that the loader knows by this tag."""
    addresses = {value for _, tag, value in source.dynamic_tags() if tag == wanted}
    sections = enumerate(source.sections)
    return next((at for at, table in sections if table.has_bytes and table.address in addresses), None)
