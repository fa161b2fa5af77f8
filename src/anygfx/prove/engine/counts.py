"""Counts of a kernel's instructions and memory traffic. They are not timings."""

from __future__ import annotations

import operator
from dataclasses import dataclass, fields
from typing import get_args

from anygfx.isa.semantics.definition import InstructionClass

INSTRUCTION_CLASSES = len(get_args(InstructionClass))  # the first fields of Counts


@dataclass(frozen=True)
class Counts:
    # Wave-instructions: one instruction run by one wave. A dual-issue pair is one.
    scalar_alu: int = 0
    vector_alu: int = 0
    matrix: int = 0
    scalar_memory: int = 0
    vector_memory: int = 0
    lds: int = 0
    branch: int = 0
    other: int = 0
    """Waits, barriers and hints."""

    global_bytes_read: int = 0
    """The bytes that active lanes and scalar loads ask for, before any cache or coalescing."""
    global_bytes_written: int = 0
    scratch_bytes: int = 0
    lds_cycles: int = 0
    lds_bank_conflicts: int = 0
    """The cycles, among `lds_cycles`, that conflicts added."""

    @property
    def wave_instructions(self) -> int:
        return sum(self._values()[:INSTRUCTION_CLASSES])

    def __add__(self, other: Counts) -> Counts:
        return Counts(*map(operator.add, self._values(), other._values()))

    def __sub__(self, other: Counts) -> Counts:
        return Counts(*map(operator.sub, self._values(), other._values()))

    def _values(self) -> tuple[int, ...]:
        return tuple(vars(self).values())


COUNT_NAMES = tuple(field.name for field in fields(Counts))
