"""Decodes machine code: each instruction's name, fields, class, cache bits and operands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from anygfx.isa.formats import CACHE_FIELDS, EXTENSION_FIELDS, Format, always_has_literal, formats_of
from anygfx.isa.opcodes import mnemonics_of
from anygfx.isa.operands import Operand, OperandReader
from anygfx.isa.semantics import definition_of
from anygfx.isa.semantics.definition import Definition, InstructionClass
from anygfx.targets import Feature, Target

_LONGEST_BYTES = 20  # an image instruction with three more words of addresses
_CDNA3_CACHE_NAMES = {"glc": "sc0", "slc": "nt", "scc": "sc1"}


class Instruction(NamedTuple):
    """Its class and operands come from its definition, so they raise LookupError if it has none."""

    target: Target
    offset: int
    size: int
    format: Format | None
    mnemonic: str | None
    """None if the target has no such instruction. A dual-issue pair reads `x :: y`."""
    bits: int

    @property
    def fields(self) -> dict[str, int]:
        """The format's fields, with those of an SDWA or DPP word, or the `literal`."""
        if self.format is None:
            return {}
        fields = {name: field.read(self.bits) for name, field in self.format.fields.items()}
        last_word = self.bits >> 32 * self.format.words
        if fields.get("src0") in self.format.extensions:
            fields |= {
                name: field.read(last_word) for name, field in EXTENSION_FIELDS[fields["src0"]].items()
            }
        elif self.size > 4 * self.format.words and "extra_words" not in fields:
            fields["literal"] = last_word
        return fields

    @property
    def cache_bits(self) -> dict[str, int]:
        """The cache policy's fields that aren't zero, under the names that the target's manual gives them."""
        is_scalar = self.format and self.format.name == "SMEM"
        names = _CDNA3_CACHE_NAMES if Feature.CDNA3_INSTS in self.target.features and not is_scalar else {}
        fields = self.fields
        return {names.get(name, name): fields[name] for name in CACHE_FIELDS if fields.get(name)}

    @property
    def instruction_class(self) -> InstructionClass:
        return self._definitions()[0].instruction_class

    def operands(self, wave: int) -> list[Operand]:
        """The named and the implied ones. `wave` is the wave size, on which a lane mask's width depends."""
        fields = self.fields
        halves = [fields]
        if "op_y" in fields:  # One destination is even and one odd, so the second's lowest bit isn't encoded.
            dst = fields["dst_y"] << 1 | ~fields["dst"] & 1
            halves.append({"dst": dst, "src0": fields["src0_y"], "src1": fields["src1_y"]})
        encoding = self.format.name if self.format else ""
        return [
            operand
            for definition, half in zip(self._definitions(), halves, strict=True)
            for operand in OperandReader(self.target, wave, encoding, half, definition).operands()
        ]

    def registers(self, wave: int, *, written: bool) -> set[tuple[str, int]]:
        """The file and number of each register that it reads, or else of each that it writes."""
        operands = (operand for operand in self.operands(wave) if operand.is_written == written)
        return {(file, first + index) for _, file, first, dwords, _ in operands for index in range(dwords)}

    def _definitions(self) -> list[Definition]:
        found = [definition_of(name, self.target.generation) for name in (self.mnemonic or "").split(" :: ")]
        if not all(found):
            raise LookupError(f"{self.mnemonic or hex(self.bits)} has no definition for {self.target}")
        return list(filter(None, found))


class Decoder:
    """Decodes for one target. Code for another generation decodes too, into plausible nonsense."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._formats = formats_of(target.generation)
        self._mnemonics = mnemonics_of(target)

    def decode(self, code: bytes | memoryview, offset: int = 0) -> Instruction:
        """The instruction at `offset`. What is no instruction, or is cut short, comes back without a name."""
        window = code[offset : offset + _LONGEST_BYTES]
        bits = int.from_bytes(window, "little")
        for layout in self._formats:
            if bits & layout.mask == layout.match:
                mnemonic = self._name(layout, bits)
                size = 4 * layout.length(lambda field: field.read(bits), always_has_literal(mnemonic or ""))
                if size <= len(window):
                    return Instruction(self._target, offset, size, layout, mnemonic, bits % (1 << 8 * size))
                break
        return Instruction(self._target, offset, min(4, len(window)), None, None, bits & 0xFFFFFFFF)

    def instructions(self, code: bytes | memoryview) -> Iterator[Instruction]:
        offset = 0
        while offset < len(code):
            instruction = self.decode(code, offset)
            yield instruction
            offset += instruction.size

    def _name(self, layout: Format, bits: int) -> str | None:
        if not layout.opcode_fields:
            return layout.name.lower()
        names = [self._mnemonics.get((layout.name, field.read(bits)), "") for field in layout.opcode_fields]
        return " :: ".join(names) if all(names) else None
