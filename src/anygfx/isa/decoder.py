"""Splits machine code into instructions and names them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from anygfx.isa.formats import ALWAYS_LITERAL, LITERAL, Format, formats_of
from anygfx.isa.opcodes import mnemonics_of
from anygfx.targets import Target

_LONGEST_BYTES = 20  # an image instruction with three more words of addresses


class Instruction(NamedTuple):
    offset: int
    size: int
    format: Format | None
    mnemonic: str | None
    """None if the target has no such instruction. A dual-issue pair reads `x :: y`."""
    bits: int

    def field(self, name: str) -> int:
        if self.format is None:
            raise KeyError(name)
        return self.format.fields[name].read(self.bits)


class Decoder:
    """Decodes for one target. Code for another generation decodes too, into plausible nonsense."""

    def __init__(self, target: Target) -> None:
        self._formats = formats_of(target.generation)
        self._mnemonics = mnemonics_of(target)

    def decode(self, code: bytes | memoryview, offset: int = 0) -> Instruction:
        """The instruction at `offset`. What is no instruction, or is cut short, comes back without a name."""
        window = code[offset : offset + _LONGEST_BYTES]
        bits = int.from_bytes(window, "little")
        for layout in self._formats:
            if bits & layout.mask == layout.match:
                mnemonic = self._name(layout, bits)
                size = 4 * (layout.words + _extra_words(layout, bits, mnemonic or ""))
                if size <= len(window):
                    return Instruction(offset, size, layout, mnemonic, bits & (1 << 8 * size) - 1)
                break
        return Instruction(offset, min(4, len(window)), None, None, bits & 0xFFFFFFFF)

    def instructions(self, code: bytes | memoryview) -> Iterator[Instruction]:
        offset = 0
        while offset < len(code):
            instruction = self.decode(code, offset)
            yield instruction
            offset += instruction.size

    def _name(self, layout: Format, bits: int) -> str | None:
        if "op" not in layout.fields:
            return layout.name.lower()
        numbers = [layout.fields[name].read(bits) for name in ("op", "op_y") if name in layout.fields]
        names = [self._mnemonics.get((layout.name, number), "") for number in numbers]
        return " :: ".join(names) if all(names) else None


def _extra_words(layout: Format, bits: int, mnemonic: str) -> int:
    fields = layout.fields
    if "extra_words" in fields:
        return fields["extra_words"].read(bits)
    if layout.extensions and fields["src0"].read(bits) in layout.extensions:
        return 1
    if any(fields[name].read(bits) == LITERAL for name in layout.literal_fields):
        return 1
    return int(any(part in mnemonic for part in ALWAYS_LITERAL))
