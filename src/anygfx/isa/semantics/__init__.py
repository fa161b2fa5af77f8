"""What each instruction does. `definition` explains how to read and write these tables."""

from __future__ import annotations

from functools import cache

from anygfx.isa.semantics.definition import Definition
from anygfx.targets import Generation


@cache
def _by_mnemonic(generation: Generation) -> dict[str, Definition]:
    # The tables are built on first use, since `check` decodes code and never needs them.
    from anygfx.isa.semantics import control, eight_bit, floating, integer, matrix, memory, packed, scalar

    index: dict[str, Definition] = {}
    modules = (scalar, control, integer, floating, eight_bit, packed, matrix, memory)
    for definition in (definition for module in modules for definition in module.TABLE):
        for name in definition.names if definition.applies_to(generation) else ():
            if index.setdefault(name, definition) is not definition:
                raise AssertionError(f"{name} is defined twice for {generation.name}")
    return index


def definition_of(mnemonic: str, generation: Generation) -> Definition | None:
    """None if the instruction isn't modelled. Half of a dual-issue pair is the instruction it's named for."""
    return _by_mnemonic(generation).get(mnemonic.replace("v_dual_", "v_"))
