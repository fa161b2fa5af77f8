"""Hand-written experiments, which no definition can generate: moves between lanes, and operand modifiers.

The engine treats a modifier alike for all instructions, so a few stand for the rest. Each chip runs the forms
that its assembler accepts. Operands and results lie as in `alu`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from anygfx.prove.probe import values
from anygfx.prove.probe.experiment import LANES, Experiment, Rows, lane_mask

_SOME_LANES = 0xF7FF_5AF3_7E3C_BDFD
_DPP_CONTROLS = (
    "quad_perm:[2,0,3,3] row_shl:3 row_shr:5 row_ror:2 row_mirror row_half_mirror wave_shl:1 wave_shr:1 "
    "wave_rol:1 wave_ror:1 row_bcast:15 row_bcast:31 row_share:7 row_xmask:9 row_newbcast:2 "
    "dpp8:[7,0,3,3,1,6,2,4]"
)
_PARTS = ("BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1")

# s8 and s9 hold random bits, and s10 a lane's number. s11 ends in v12.
_BETWEEN_LANES = (
    *(
        f"v_xor_b32_dpp v10, v4, v6 {control} {rule}".strip()
        for control in _DPP_CONTROLS.split()
        for rule in ("", "bound_ctrl:1", "row_mask:0xb bank_mask:0x6", "fi:1")
    ),
    "v_xor3_b32_e64_dpp v10, v4, v6, v8 row_shr:1",
    "v_mov_b64_dpp v[10:11], v[4:5] row_newbcast:5",
    *(
        f"v_permlane{kind}_b32 v10, v4, {selectors} op_sel:{rules}"
        for kind, selectors in (("16", "s8, s9"), ("x16", "s8, s9"), ("16_var", "v6"), ("x16_var", "v6"))
        for rules in ("[0,0]", "[1,0]", "[0,1]")
    ),
    "v_permlane64_b32 v10, v4",
    *(f"ds_swizzle_b32 v10, v4 offset:{pattern:#x}" for pattern in (0x041F, 0x2C5A, 0x80B1, 0xC060, 0xE003)),
    "ds_bpermute_b32 v10, v6, v4 offset:8",
    "ds_permute_b32 v10, v6, v4 offset:8",
    "v_readlane_b32 s11, v4, s10",
    "v_readfirstlane_b32 s11, v4",
    "v_writelane_b32 v10, s8, 9",
)
_WITHIN_LANES = {
    "u32": (
        *(f"v_xor_b32_sdwa v10, v4, sext(v6) src0_sel:{part} src1_sel:{part}" for part in _PARTS),
        *(
            f"v_mov_b32_sdwa v10, v4 dst_sel:{part} dst_unused:UNUSED_{rest}"
            for part in _PARTS
            for rest in ("PAD", "SEXT", "PRESERVE")
        ),
        "v_mad_u16 v10, v4, v6, v8 op_sel:[1,0,1,1]",
        "v_mad_u16 v10.h, v4.h, v6.l, v8.h",
        "v_pk_add_u16 v10, v4, v6 op_sel:[1,0] op_sel_hi:[0,0]",
        "v_pk_add_u16 v10, v4, 3",
        "v_pk_mov_b32 v[10:11], v[4:5], v[6:7] op_sel:[1,0]",
        "v_swap_b32 v10, v4",
        "v_swap_b16 v10.h, v4.l",
        "v_accvgpr_write_b32 a0, v4; v_accvgpr_read_b32 v10, a0",
        "v_accvgpr_write_b32 a0, v4; v_accvgpr_mov_b32 a1, a0; v_accvgpr_read_b32 v10, a1",
    ),
    "f16": (
        "v_add_f16_sdwa v10, -v4, abs(v6) dst_sel:WORD_1 src0_sel:WORD_1",
        "v_add_f16 v10.h, v4.h, v6.l",
        "v_fma_f16 v10, v4, -v6, v8 op_sel:[1,0,1,1]",
        "v_pk_fma_f16 v10, v4, v6, v8 op_sel:[1,0,0] op_sel_hi:[0,0,1] neg_lo:[1,0,0] neg_hi:[0,0,1]",
        "v_pk_add_f16 v10, v4, 1.0",
        "v_pk_mul_f16 v10, v4, v6 clamp",
        *(
            f"v_{kind}_mixhi_f16 v10, v4, -v6, abs(v8) op_sel:[1,0,1] op_sel_hi:[1,1,1]"
            for kind in ("fma", "mad")
        ),
    ),
    "f32": (
        "v_fma_f32 v10, -v4, abs(v6), -abs(v8)",
        "v_add_f32 v10, v4, v6 clamp",
        "v_mul_f32 v10, 0.15915494, v4",
        "v_pk_fma_f32 v[10:11], v[4:5], v[6:7], v[8:9] op_sel:[1,0,0] op_sel_hi:[0,0,1] neg_hi:[0,0,1]",
    ),
    "f64": ("v_fma_f64 v[10:11], -v[4:5], abs(v[6:7]), 0.5", "v_add_f64 v[10:11], v[4:5], v[6:7] clamp"),
}


def experiments(wave: int) -> Iterator[Experiment]:
    scalars = (
        "s_mov_b32 s8, 0x3c5a96e1",
        "s_mov_b32 s9, 0xf0872b4d",
        "s_mov_b32 s10, 21",
        "s_mov_b32 s11, 0",
    )
    halves = [f"s_mov_b32 exec_lo, {_SOME_LANES % 2**32:#x}", f"s_mov_b32 exec_hi, {_SOME_LANES >> 32:#x}"]
    after = (f"s_mov_b{wave} {lane_mask('exec', wave)}, -1", "v_mov_b32 v12, s11")
    for form in _BETWEEN_LANES:
        for condition, mask in (("", []), (f"EXEC is {_SOME_LANES % 2**wave:#x}", halves[: wave // 32])):
            yield Experiment(form, (*scalars, *mask, form, *after), _noise, condition, crosses_lanes=True)
    for kind, forms in _WITHIN_LANES.items():
        for form in forms:
            lines = tuple(form.split("; "))
            yield Experiment(form, lines, partial(_operands, kind), result=range(10, 12), result_type=kind)


def _noise(generator: np.random.Generator) -> Rows:
    return generator.integers(0, 1 << 32, (8, LANES), np.uint32)


def _operands(kind: str, generator: np.random.Generator) -> Rows:
    operands = (values.mixed(generator, kind, position) for position in range(4))
    return np.concatenate([values.with_plain_nans(rows, kind) for rows in operands])
