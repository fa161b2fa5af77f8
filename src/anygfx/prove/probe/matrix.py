"""Experiments on MFMA and WMMA. They assume no layout: every element of every register is random."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from anygfx.isa.semantics.definition import TYPE_BITS, Definition
from anygfx.isa.semantics.matrix import register_counts, shape_of
from anygfx.prove.probe import values
from anygfx.prove.probe.experiment import (
    FIRST_REGISTER,
    LANES,
    REGISTER_GROUP,
    Experiment,
    Rows,
    span,
)
from anygfx.targets import Feature, Generation, Target

_A, _B, _C = 4, 12, 20  # each matrix's first register; D replaces C
_REGISTERS = 3 * REGISTER_GROUP


def experiments(target: Target, wave: int, mnemonic: str, definition: Definition) -> Iterator[Experiment]:
    factors, sums = register_counts(definition, target.generation, wave)
    repeats = target.generation is Generation.GFX11  # it needs A and B repeated in each group of 16 lanes
    # Before CDNA2, C and D must be in the accumulation registers.
    in_agprs = Feature.MFMA in target.features and Feature.CDNA2_INSTS not in target.features
    c = span("a", 0, sums) if in_agprs else span("v", _C, sums)
    before = [f"v_accvgpr_write_b32 a{n}, v{_C + n}" for n in range(sums) if in_agprs]
    after = [f"v_accvgpr_read_b32 v{_C + n}, a{n}" for n in range(sums) if in_agprs]

    def experiment(modifiers: str, exact: bool = True) -> Experiment:
        instruction = f"{mnemonic} {c}, {span('v', _A, factors)}, {span('v', _B, factors)}, {c} {modifiers}"
        return Experiment(
            instruction.strip(),
            (*before, instruction.strip(), *after),
            partial(_matrices, definition, factors, sums, repeats, exact),
            "exact sums" if exact else "rounded sums",
            _REGISTERS,
            range(_C, _C + sums),
            definition.result,
            0 if exact else definition.ulps,
            crosses_lanes=True,
        )

    yield from map(experiment, ("", *_modifiers(target, definition)))
    if definition.ulps:
        yield experiment("", exact=False)


def _modifiers(target: Target, definition: Definition) -> list[str]:
    """The assembler accepts some that the manuals forbid, so these keep to the manuals."""
    if definition.lowering == "mfma" and definition.result == "f64":
        return ["neg:[1,0,1]"] if Feature.CDNA3_INSTS in target.features else []
    if definition.lowering == "mfma":
        return ["cbsz:1 abid:1", "blgp:2", "blgp:3", "blgp:5"] if shape_of(definition).blocks > 1 else []
    if definition.result == "i32":
        return ["neg_lo:[1,0,0]", "neg_lo:[1,1,0] clamp"]
    if shape_of(definition).bits < 16:
        return []
    has_halves = target.generation is Generation.GFX11 and TYPE_BITS[definition.result] == 16
    signs = ["neg_lo:[1,0,0] neg_hi:[0,1,0]", "neg_lo:[0,0,1] neg_hi:[0,0,1]"]
    return [*signs, "op_sel:[0,0,1]"] if has_halves else signs


def _matrices(
    definition: Definition,
    factors: int,
    sums: int,
    repeats: bool,
    exact: bool,
    generator: np.random.Generator,
) -> Rows:
    def random_rows(kind: str, count: int) -> Rows:
        if kind == "i32":
            return generator.integers(0, 1 << 32, (count, LANES), np.uint32)
        return np.concatenate([values.terms(generator, kind, exact) for _ in range(0, count, 2)])[:count]

    rows = np.zeros((_C - FIRST_REGISTER + sums, LANES), np.uint32)
    for first in (_A, _B):
        matrix = random_rows(definition.sources[0].type, factors)
        rows[first - FIRST_REGISTER :][:factors] = matrix[:, np.arange(LANES) % 16] if repeats else matrix
    rows[_C - FIRST_REGISTER :] = random_rows(definition.result, sums)
    return rows
