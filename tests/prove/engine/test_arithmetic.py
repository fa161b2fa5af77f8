"""Every ALU instruction in the tables, assembled by LLVM, run, and held against `references`."""

import functools
import math
import re
import zlib

import numpy as np
import pytest
from prove.engine import references
from prove.engine.references import FLOATS, read, reference_for
from prove.engine.workbench import Workbench, dwords

from anygfx.isa.opcodes import mnemonics_of
from anygfx.isa.semantics import definition_of
from anygfx.isa.semantics.definition import TYPE_BITS, Trait
from anygfx.targets import TARGETS, Generation

# Each mnemonic is tested on the first of these that has it. Between them they have all.
CHIPS = ("gfx906", "gfx803", "gfx900", "gfx908", "gfx950", "gfx1010", "gfx1030", "gfx1151", "gfx1201")
# These only make sense in company: see test_modifiers.py, test_lanes.py and test_eight_bit.py.
TESTED_ELSEWHERE = re.compile(r"v_(div_|trig_preop|mbcnt|\w+_mix|\w+_(fp|bf)8)")
LANES = 64
LITERAL, SIMM16, SIGNS, TRUTH_TABLE = 0x4248, 0x8765, 1, 0x6A
# The operands a, b and c are in v[4:5], v[6:7] and v[8:9]; the result goes to v[10:11] and a flag to v12.
RESULT, FLAG = 6, 8


def _instructions():
    seen, found = set(), {}
    for chip in CHIPS:
        for mnemonic in sorted(set(mnemonics_of(TARGETS[chip]).values())):
            definition = definition_of(mnemonic, TARGETS[chip].generation)
            is_alu = definition and definition.instruction_class.endswith("alu") and definition.handlers
            if is_alu and (mnemonic, id(definition)) not in seen and not mnemonic.startswith("v_dual"):
                seen.add((mnemonic, id(definition)))
                if not TESTED_ELSEWHERE.match(mnemonic):
                    found[chip, mnemonic] = definition
    return found


INSTRUCTIONS = _instructions()


def _register(file, number, bits, chip):
    if bits == 64:
        return f"{file}[{number}:{number + 1}]"
    return f"{file}{number}" + ".l" * (
        file == "v" and bits == 16 and TARGETS[chip].generation >= Generation.GFX11
    )


def _vector_body(chip, mnemonic, definition, clamp):
    operands, suffix = [], " clamp" * clamp
    to_scalar = definition.lowering == "vector_to_scalar"
    if definition.result == "lane":
        is_implied = definition.traits & Trait.WRITES_EXEC and TARGETS[chip].generation >= Generation.GFX10_1
        operands += [] if is_implied else ["vcc"]
    else:
        operands.append("s10" if to_scalar else _register("v", 10, definition.bits(definition.result), chip))
    operands += ["vcc"] * ("carry" in definition.handlers)
    for index, (kind, origin) in enumerate(definition.sources):
        if kind == "lane" or origin == "literal":
            operands.append("vcc" if kind == "lane" else hex(LITERAL))
        elif origin in ("neg", "table"):
            suffix = (" neg_lo:[1,0,0]" if origin == "neg" else f" bitop3:{TRUTH_TABLE}") + suffix
        elif origin != "dst":
            operands.append("s8" if to_scalar else _register("v", 4 + 2 * index, definition.bits(kind), chip))
    instruction = f"{mnemonic} {', '.join(operands)}{suffix}"
    if to_scalar:
        return _for_each_lane(f"v_readlane_b32 s8, v4, m0; {instruction}; v_writelane_b32 v10, s10, m0")
    if definition.traits & Trait.WRITES_EXEC:
        instruction += "; s_mov_b64 vcc, exec; s_mov_b64 exec, -1"
    start = "v_mov_b32 v10, v8; v_mov_b32 v11, v9; v_and_b32 v12, 1, v8; v_cmp_ne_u32 vcc, 0, v12"
    return f"{start}; {instruction}; v_cndmask_b32 v12, 0, 1, vcc"


def _for_each_lane(body):
    return f"s_mov_b32 m0, 0; 1:; {body}; s_add_u32 m0, m0, 1; s_cmp_lt_u32 m0, {LANES}; s_cbranch_scc1 1b"


def _scalar_body(chip, mnemonic, definition):
    """The operands are in s[8:13] and the result in s[14:15]. SCC starts as bit 0 of c."""
    bits, origins = TYPE_BITS[definition.result], [source.origin for source in definition.sources]
    operands = [_register("s", 14, bits or 32, chip)] * (bool(bits) or "dst" in origins)
    before, after = [], []
    for index, (kind, origin) in enumerate(definition.sources):
        source = _register("s", 8 + 2 * index, TYPE_BITS[kind], chip)
        if origin == "dst":
            before.append(f"s_mov_b64 s[14:15], s[{8 + 2 * index}:{9 + 2 * index}]")
        elif origin == "exec":
            exec_register = "exec" if bits == 64 else "exec_lo"
            before.append(f"s_mov_b{bits} {exec_register}, {source}")
            after.append(
                "s_mov_b64 s[16:17], exec; v_writelane_b32 v13, s16, m0; v_writelane_b32 v14, s17, m0"
            )
        elif origin != "scc":
            operands.append({"literal": hex(LITERAL), "simm16": hex(SIMM16)}.get(origin, source))
    lines = [f"v_readlane_b32 s{8 + n}, v{4 + n}, m0" for n in range(6)]
    lines += [
        "s_mov_b64 s[14:15], 0",
        *before,
        "s_bitcmp1_b32 s12, 0",
        f"{mnemonic} {', '.join(operands)}",
        *after,
    ]
    lines += ["s_cselect_b32 s16, 1, 0", *(f"v_writelane_b32 v{10 + n}, s{14 + n}, m0" for n in range(3))]
    return _for_each_lane("; ".join(lines))


def _clamps(mnemonic, definition):
    has_no_clamp_bit = re.match(r"v_dot\d(c|acc)", mnemonic)
    return (False, True) if "clamped" in definition.handlers and not has_no_clamp_bit else (False,)


@functools.cache
def workbench(chip):
    bodies = {
        (mnemonic, clamp): _scalar_body(chip, mnemonic, definition)
        if definition.lowering == "scalar"
        else _vector_body(chip, mnemonic, definition, clamp)
        for (home, mnemonic), definition in INSTRUCTIONS.items()
        for clamp in _clamps(mnemonic, definition)
        if home == chip
    }
    return Workbench(chip, bodies, wave=64, registers=12)


def _operand(generator, kind):
    """64 bits for each lane: values of the type, edge cases among them, side by side."""
    kind = kind.removesuffix("x2").removesuffix("_bits").replace("lane", "u32")
    count, unsigned = LANES * 64 // TYPE_BITS[kind], f"u{TYPE_BITS[kind] // 8}"
    noise = generator.integers(0, 1 << TYPE_BITS[kind], count, unsigned)
    if kind in FLOATS:
        ordinary = (generator.normal(size=count) * 20).astype(FLOATS[kind]).view(unsigned)
        edges = np.array([0, -0.0, 1, -1, 0.5, 2.5, -3.5, np.inf, -np.inf, np.nan], FLOATS[kind]).view(
            unsigned
        )
        edges = np.append(edges, np.array([1, 3], unsigned))  # denormals
    else:
        ordinary = noise >> generator.integers(0, TYPE_BITS[kind], count, unsigned)
        top = 1 << TYPE_BITS[kind] - 1
        edges = np.array([0, 1, 5, 12, top - 1, top, 2 * top - 1], unsigned)
    choice = generator.choice(3, count, p=[0.4, 0.3, 0.3])
    return np.choose(choice, [ordinary, noise, generator.choice(edges, count)]).view(np.uint64)


def _arguments(definition, raw):
    """What the reference is given, from one lane's a, b and c."""
    for index, (kind, origin) in enumerate(definition.sources):
        constants = {"literal": LITERAL, "neg": SIGNS, "table": TRUTH_TABLE, "scc": raw[2] & 1}
        constants["simm16"] = read(kind[0] + "16", SIMM16) % (1 << 32) if origin == "simm16" else None
        value = raw[2] & 1 if kind == "lane" else constants[origin] if origin in constants else raw[index]
        yield value % (1 << definition.bits(kind))


def _agrees(mnemonic, kind, got, wanted):
    if kind not in FLOATS:
        if re.search(r"cvt_pk.*f16", mnemonic):  # two floats, either of which may be a NaN
            half = "bf16" if "bf16" in mnemonic else "f16"
            return all(_agrees("", half, got >> n, read(half, wanted >> n)) for n in (0, 16))
        return (got - int(wanted)) % (1 << TYPE_BITS[kind]) == 0
    got, wanted = read(kind, got), references.rounded(kind, wanted)
    if re.search(r"_(exp|log|sin|cos|dot2(c|acc)?)_", mnemonic):  # which are approximate on a card too
        tolerance = 2.0 ** -{"f32": 22, "f16": 9, "bf16": 6}[kind]
        if math.isclose(got, wanted, rel_tol=tolerance, abs_tol=1e-14):
            return True
    return repr(got) == repr(wanted)


def _check_lane(mnemonic, definition, clamp, raw, after):
    arguments, result = list(_arguments(definition, raw)), after[RESULT] | after[RESULT + 1] << 32
    kind, is_packed = definition.result, definition.lowering == "packed"
    reference = reference_for(references.oldest_name(mnemonic))
    for low in (0, TYPE_BITS[kind]) if is_packed else (0,):
        wanted = reference(*(read(f"u{TYPE_BITS[kind]}", x >> low) if is_packed else x for x in arguments))
        wanted, flag = wanted if isinstance(wanted, tuple) else (wanted, None)
        got = after[FLAG] if kind == "lane" else result >> low
        if definition.traits & Trait.SAVES_EXEC:
            assert got == arguments[1], "the old EXEC wasn't saved"
        if definition.lowering == "scalar" and definition.traits & Trait.WRITES_EXEC:
            got = after[FLAG + 1] | after[FLAG + 2] << 32
        wanted = references.saturated(kind, wanted) if clamp else wanted
        assert _agrees(mnemonic, kind, got, wanted), f"{list(map(hex, arguments))}: {got:#x}, not {wanted}"
        if definition.lowering == "scalar" or "carry" in definition.handlers:
            assert after[FLAG] == (raw[2] & 1 if flag is None else flag), (
                f"flag of {list(map(hex, arguments))}"
            )


@pytest.mark.parametrize(("chip", "mnemonic"), INSTRUCTIONS)
def test_result(chip, mnemonic):
    definition = INSTRUCTIONS[chip, mnemonic]
    generator = np.random.default_rng(zlib.crc32(mnemonic.encode()))
    kinds = [source.type for source in definition.sources] + ["u32"] * 3
    a, b, c = (_operand(generator, kind) for kind in kinds[:3])
    b[:6] = a[:6]  # so that comparisons meet equal operands
    for clamp in _clamps(mnemonic, definition):
        after = workbench(chip).run((mnemonic, clamp), [*dwords(a), *dwords(b), *dwords(c)])
        with np.errstate(all="ignore"):
            for lane in range(LANES):
                raw = [int(operand[lane]) for operand in (a, b, c)]
                _check_lane(mnemonic, definition, clamp, raw, after[:, lane].tolist())


def _dual_forms(mnemonic):
    """The instruction as the second half of a dual-issue pair, and alone."""
    kinds = {"fmaak": f"v4, v6, {LITERAL}", "fmamk": f"v4, {LITERAL}, v6", "mov": "v4"}
    operands = f"v10, {kinds.get(mnemonic.split('_')[2], 'v4, v6')}"
    alone = f"{mnemonic.replace('_dual', '')} {operands}" + (", vcc_lo" if "cndmask" in mnemonic else "")
    if "dot2acc" in mnemonic:  # which gfx12 has only as half of a pair
        alone = f"v_dot2_{mnemonic.split('dot2acc_')[1]} {operands}, v10"
    return f"v_dual_mov_b32 v13, v9 :: {mnemonic} {operands}", alone


DUAL_HALVES = [
    (chip, mnemonic)
    for chip in ("gfx1151", "gfx1201")
    for mnemonic in sorted(set(mnemonics_of(TARGETS[chip]).values()))
    if mnemonic.startswith("v_dual")
]


@functools.cache
def dual_workbench(chip):
    start = "v_mov_b32 v10, v8; v_cmp_lt_u32 vcc_lo, v5, v7"
    forms = [form for home, mnemonic in DUAL_HALVES if home == chip for form in _dual_forms(mnemonic)]
    return Workbench(chip, {form: f"{start}; {form}" for form in forms}, wave=32, registers=12)


@pytest.mark.parametrize(("chip", "mnemonic"), DUAL_HALVES)
def test_half_of_a_dual_issue_pair_computes_what_it_does_alone(chip, mnemonic):
    rows = np.random.default_rng(0).normal(size=(6, LANES)).astype(np.float32).view(np.uint32)
    paired, alone = (dual_workbench(chip).run(form, rows) for form in _dual_forms(mnemonic))
    np.testing.assert_array_equal(paired[RESULT], alone[RESULT])
    np.testing.assert_array_equal(paired[FLAG + 1], rows[5])
