"""Experiments on every instruction that is a function of its operands, spelled from its definition.

The operands a, b and c start in v[4:5], v[6:7] and v[8:9]. The result ends in v[10:11], a carry or condition
in v12, and a new EXEC in v[13:14].
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from anygfx.isa.semantics.definition import TYPE_BITS, Definition, Trait
from anygfx.prove.probe import values
from anygfx.prove.probe.experiment import Experiment, Rows, lane_mask, span
from anygfx.targets import Feature, Generation, Target

LITERAL, SIMM16, SIGNS, TRUTH_TABLE = 0x4248, 0x8765, 1, 0x6A
_RESULT = 10
_CONSTANTS = {"literal": hex(LITERAL), "simm16": hex(SIMM16)}
_MODIFIERS = {"neg": f" neg_lo:[{SIGNS},0,0]", "table": f" bitop3:{TRUTH_TABLE}"}
# The low byte of MODE: rounding, then denormals, each for f32 and then for f16 and f64.
_MODES = {"rounding up": 0xF5, "rounding down": 0xFA, "rounding toward zero": 0xFF, "denormals flushed": 0x00}


def experiments(target: Target, wave: int, mnemonic: str, definition: Definition) -> Iterator[Experiment]:
    """The assembler may refuse all but the first, since not every instruction has every modifier."""
    first = plain(target, wave, mnemonic, definition)
    if definition.ulps and len(definition.sources) > 1:
        yield replace(first, fill=partial(_terms, definition, True), ulps=0, condition="exact sums")
        yield replace(first, fill=partial(_terms, definition, False), condition="rounded sums")
        return
    yield first
    if "clamped" in definition.handlers:
        yield plain(target, wave, mnemonic, definition, " clamp")
    if mnemonic.startswith(("v_add_f", "v_fma_f", "v_cvt_f")) and not definition.ulps:
        for condition, mode in _MODES.items():
            setting = f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 8), {mode}"
            yield replace(first, lines=(setting, *first.lines), condition=condition)


def plain(target: Target, wave: int, mnemonic: str, definition: Definition, suffix: str = "") -> Experiment:
    spell = _scalar if definition.lowering == "scalar" else _vector
    instruction, lines = spell(target, wave, mnemonic, definition, suffix)
    return Experiment(
        instruction,
        tuple(lines),
        partial(_operands, definition),
        result=range(_RESULT, _RESULT + definition.dwords(definition.result, 32)),
        result_type=definition.result,
        ulps=definition.ulps,
        absolute_error=definition.absolute_error,
    )


def operand_types(definition: Definition) -> list[str]:
    return [*(source.type for source in definition.sources), "u32", "u32", "u32"][:3]


def _operands(definition: Definition, generator: np.random.Generator) -> Rows:
    kinds = operand_types(definition)
    a, b, c = (values.mixed(generator, kind, position) for position, kind in enumerate(kinds))
    if Trait.ANY_DENORMAL_MODE not in definition.traits:  # else it looks at the bits
        a, b, c = map(values.with_plain_nans, (a, b, c), kinds)
    if "carry" in definition.handlers and definition.result in values.FLOATS:
        a = np.where(generator.random(a.shape[1]) < 0.5, b, c)  # v_div_scale needs one of the two
    return np.concatenate([a, b, c])


def _terms(definition: Definition, exact: bool, generator: np.random.Generator) -> Rows:
    return np.concatenate([values.terms(generator, kind, exact) for kind in operand_types(definition)])


def _vector(
    target: Target, wave: int, mnemonic: str, definition: Definition, suffix: str
) -> tuple[str, list[str]]:
    def register(number: int, kind: str) -> str:
        is_half = (
            definition.bits(kind) == 16
            and Feature.TRUE16 in target.features
            and definition.lowering != "mixed"
        )
        return span("v", number, definition.dwords(kind, wave)) + (".l" if is_half else "")

    vcc, exec_ = lane_mask("vcc", wave), lane_mask("exec", wave)
    to_scalar, is_dual = Trait.SCALAR_RESULT in definition.traits, mnemonic.startswith("v_dual_")
    writes_exec = Trait.WRITES_EXEC in definition.traits
    if definition.result == "lane":
        operands = [] if writes_exec and target.generation >= Generation.GFX10_1 else [vcc]
    else:
        operands = ["s10" if to_scalar else register(_RESULT, definition.result)]
    operands += [vcc] if "carry" in definition.handlers else []
    for index, (kind, origin) in enumerate(definition.sources):
        suffix = _MODIFIERS.get(origin, "") + suffix
        if origin == "literal":
            operands.append(_CONSTANTS[origin])
        elif origin.startswith("src") and kind == "lane":
            operands += [] if is_dual else [vcc]
        elif origin.startswith("src"):
            operands.append("s8" if to_scalar else register(4 + 2 * index, kind))
    # Only the second half of a dual-issue pair can be any of its opcodes.
    first_half = "v_dual_mov_b32 v13, v9 :: " if is_dual else ""
    instruction = f"{first_half}{mnemonic} {', '.join(operands)}{suffix}"
    if to_scalar:
        body = ["v_readlane_b32 s8, v4, m0", instruction, "v_writelane_b32 v10, s10, m0"]
        return instruction, _for_each_lane(wave, body)
    before = ["v_mov_b32 v10, v8", "v_mov_b32 v11, v9", "v_and_b32 v12, 1, v8", f"v_cmp_ne_u32 {vcc}, 0, v12"]
    after = [f"s_mov_b{wave} {vcc}, {exec_}", f"s_mov_b{wave} {exec_}, -1"] if writes_exec else []
    return instruction, [*before, instruction, *after, f"v_cndmask_b32 v12, 0, 1, {vcc}"]


def _scalar(
    target: Target, wave: int, mnemonic: str, definition: Definition, suffix: str
) -> tuple[str, list[str]]:
    """Each lane's operands go to s[8:13] in turn, and the result is in s[14:15]. SCC starts as bit 0 of c."""
    bits, origins = TYPE_BITS[definition.result], [source.origin for source in definition.sources]
    operands = [span("s", 14, definition.dwords(definition.result, wave))] if bits or "dst" in origins else []
    before = [*(f"v_readlane_b32 s{8 + n}, v{4 + n}, m0" for n in range(6)), "s_mov_b64 s[14:15], 0"]
    after, results = ["s_cselect_b32 s16, 1, 0"], 3
    for index, (kind, origin) in enumerate(definition.sources):
        source = span("s", 8 + 2 * index, definition.dwords(kind, wave))
        if origin == "dst":
            before.append(f"s_mov_b64 s[14:15], {span('s', 8 + 2 * index, 2)}")
        elif origin == "exec":
            before.append(f"s_mov_b{bits} {lane_mask('exec', bits)}, {source}")
            after += ["s_mov_b32 s17, exec_lo", "s_mov_b32 s18, exec_hi"][: wave // 32]
            after.append(f"s_mov_b{wave} {lane_mask('exec', wave)}, -1")
            results += wave // 32
        elif origin != "scc":
            operands.append(_CONSTANTS.get(origin, source))
    instruction = f"{mnemonic} {', '.join(operands)}{suffix}"
    after += [f"v_writelane_b32 v{_RESULT + n}, s{14 + n}, m0" for n in range(results)]
    return instruction, _for_each_lane(wave, [*before, "s_bitcmp1_b32 s12, 0", instruction, *after])


def _for_each_lane(wave: int, body: list[str]) -> list[str]:
    again = ["s_add_u32 m0, m0, 1", f"s_cmp_lt_u32 m0, {wave}", "s_cbranch_scc1 1b"]
    return ["s_mov_b32 s20, m0", "s_mov_b32 m0, 0", "1:", *body, *again, "s_mov_b32 m0, s20"]
