"""Which opcode means what on which chip, read from the table that `scripts/generate_opcodes.py` writes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import NamedTuple

from anygfx.targets import TARGETS, Generation, Target


class Opcode(NamedTuple):
    format: str
    number: int
    mnemonic: str
    sets: int
    """Bit n is set if instruction set n has this opcode."""


class InstructionSet(NamedTuple):
    """Chips that decode every opcode alike."""

    generation: Generation
    elf_machines: frozenset[int]


@dataclass(frozen=True)
class OpcodeTable:
    sets: tuple[InstructionSet, ...]
    opcodes: tuple[Opcode, ...]

    def sets_of_generation(self, generation: Generation) -> int:
        return sum(1 << index for index, row in enumerate(self.sets) if row.generation is generation)

    def sets_of(self, target: Target) -> int:
        """The target has an opcode if all these sets do.

        A chip that the table lacks gets what the chips with its features share, or else its generation.
        """
        kind = (target.generation, target.features)
        alike = {row.elf_machine for row in TARGETS.values() if (row.generation, row.features) == kind}
        own = self._sets_with({target.elf_machine}) or self._sets_with(alike)
        return own or self.sets_of_generation(target.generation)

    def _sets_with(self, elf_machines: set[int]) -> int:
        return sum(1 << index for index, row in enumerate(self.sets) if row.elf_machines & elf_machines)


def table_text() -> str:
    return resources.files(__package__).joinpath("opcodes.txt").read_text("ascii")


@cache
def opcode_table() -> OpcodeTable:
    sets, opcodes = [], []
    for line in table_text().splitlines():
        kind, *rest = line.split()
        if kind == "set":
            sets.append(InstructionSet(Generation[rest[0]], frozenset(int(word, 16) for word in rest[1:])))
        elif kind != "#":
            opcodes.append(Opcode(kind, int(rest[0]), rest[1], int(rest[2], 16)))
    return OpcodeTable(tuple(sets), tuple(opcodes))


def mnemonics_of(target: Target) -> dict[tuple[str, int], str]:
    """Every instruction of a target, by format name and opcode number."""
    table = opcode_table()
    wanted = table.sets_of(target)
    return {(row.format, row.number): row.mnemonic for row in table.opcodes if row.sets & wanted == wanted}
