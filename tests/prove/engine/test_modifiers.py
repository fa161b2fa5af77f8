"""What surrounds an effect: operand modifiers, halves, constants, dual issue and the floating-point modes."""

import functools
from fractions import Fraction

import numpy as np
import pytest
from prove.engine.harness import run
from prove.engine.workbench import Workbench, dwords


def f32(value):
    return int(np.float32(value).view(np.uint32))


def f16(low, high=0):
    return int(np.array([low, high], np.float16).view(np.uint32)[0])


OLD = 0xAAAABBBB
TINY, ULP = 2.0**-140, 2.0**-23
WHOLE = "dst_sel:DWORD src0_sel:DWORD src1_sel:DWORD"

# The chip, a body, what v4, v5 and v6 hold, and what it leaves in v7, which starts as OLD.
CASES = [
    ("gfx906", "v_fma_f32 v7, -v4, |v5|, -|v6|", (f32(2), f32(-3), f32(5)), f32(-11)),
    ("gfx906", "v_add_f32 v7, v4, v5 clamp", (f32(2), f32(3)), f32(1)),
    ("gfx906", "v_add_f32 v7, v4, v5 clamp", (f32(np.nan), f32(3)), 0),
    ("gfx906", "v_add_f32 v7, v4, v5 mul:4", (f32(2), f32(3)), f32(20)),
    ("gfx906", "v_add_f16 v7, v4, v5 div:2", (f16(2), f16(3)), f16(2.5)),
    ("gfx906", "v_add_f64 v[6:7], -v[4:5], 4.0", (0, 0x3FF00000), 0x40080000),
    ("gfx906", "v_ceil_f64 v[6:7], 0x40040000", (0,), 0x40080000),  # an f64 literal is the high dword
    ("gfx906", "v_mov_b32 v7, 0.15915494", (0,), f32(0.5 / np.pi)),
    ("gfx906", "v_mul_f16 v7, -2.0, v4", (f16(3, 9),), f16(-6)),
    ("gfx906", "v_lshrrev_b64 v[6:7], 4, -16", (0,), 0x0FFFFFFF),
    ("gfx906", "s_cmp_eq_u32 0, 0; v_mov_b32 v7, src_scc", (0,), 1),
    # The other half of a 16-bit result.
    ("gfx803", "v_mad_u16 v7, v4, v5, v6", (2, 3, 4), 10),
    ("gfx906", "v_add_u16 v7, v4, v5", (2, 3), 5),
    ("gfx906", "v_mad_u16 v7, v4, v5, v6", (2, 3, 4), 0xAAAA000A),
    ("gfx906", "v_mad_u16 v7, v4, v5, v6 op_sel:[1,0,0,1]", (0x50002, 3, 4), 0x0013BBBB),
    ("gfx1031", "v_add_nc_u16 v7, v4, v5", (2, 3), 0xAAAA0005),
    ("gfx1103", "v_add_f16_e32 v7.h, v4.h, v5.l", (f16(1, 2), f16(4, 8)), f16(0, 6) | 0xBBBB),
    (
        "gfx1103",
        "v_mov_b32 v7, v6; v_fmac_f16_e32 v7.h, v4.l, v5.h",
        (f16(2), f16(0, 3), f16(9, 1)),
        f16(9, 7),
    ),
    ("gfx1103", "v_cvt_f32_f16_e64 v7, -v4.h", (f16(1, 2),), f32(-2)),
    # SDWA.
    (
        "gfx803",
        "v_or_b32_sdwa v7, v4, v5 dst_sel:DWORD src0_sel:BYTE_2 src1_sel:WORD_1",
        (0x11823344, 0x7000FFFF),
        0x7082,
    ),
    ("gfx906", "v_mov_b32_sdwa v7, sext(v4) dst_sel:DWORD src0_sel:BYTE_1", (0x8000,), 0xFFFFFF80),
    ("gfx906", "v_mov_b32_sdwa v7, v4 dst_sel:BYTE_1 dst_unused:UNUSED_PAD", (0x1281,), 0x8100),
    ("gfx906", "v_mov_b32_sdwa v7, v4 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT", (0x1281,), 0xFFFF8100),
    ("gfx906", "v_mov_b32_sdwa v7, v4 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE", (0x1281,), 0xAAAA81BB),
    ("gfx1031", f"s_mov_b32 s8, 2.0; v_mul_f32_sdwa v7, -s8, |v4| {WHOLE}", (f32(-3),), f32(-6)),
    (
        "gfx1031",
        "v_cmp_eq_u32_sdwa s8, v4, v5 src0_sel:BYTE_3 src1_sel:BYTE_0; v_mov_b32 v7, s8",
        (7 << 24, 0x107),
        0xFFFFFFFF,
    ),
    # Packed and mixed precision.
    (
        "gfx906",
        "v_pk_add_f16 v7, v4, v5 op_sel:[1,0] op_sel_hi:[0,0] neg_hi:[0,1]",
        (f16(1, 2), f16(4, 8)),
        f16(6, -3),
    ),
    ("gfx906", "v_pk_mul_f16 v7, v4, 2.0 op_sel_hi:[1,0]", (f16(1, 3),), f16(2, 6)),
    (
        "gfx906",
        "v_dot2_f32_f16 v7, v4, v5, v6 op_sel:[1,0,0] op_sel_hi:[0,1,1] neg_lo:[1,0,0]",
        (f16(1, 2), f16(4, 16), f32(100)),
        f32(108),
    ),
    (
        "gfx906",
        "v_fma_mix_f32 v7, v4, -v5, |v6| op_sel:[1,0,0] op_sel_hi:[1,1,0]",
        (f16(1, 2), f16(4, 8), f32(-0.5)),
        f32(-7.5),
    ),
    ("gfx906", "v_fma_mixlo_f16 v7, v4, v5, v6", (f32(2), f32(3), f32(1)), f16(7) | 0xAAAA0000),
    ("gfx906", "v_fma_mixhi_f16 v7, v4, 2.0, v6 op_sel_hi:[0,1,0]", (f32(2), 0, f32(1)), f16(0, 5) | 0xBBBB),
    ("gfx900", "v_mad_mix_f32 v7, v4, v5, v6 op_sel_hi:[1,0,0]", (f16(2), f32(3), f32(1)), f32(7)),
    ("gfx900", "v_mad_mixlo_f16 v7, v4, v5, v6", (f32(2), f32(3), f32(1)), f16(7) | 0xAAAA0000),
    ("gfx900", "v_mad_mixhi_f16 v7, v4, v5, v6", (f32(2), f32(3), f32(1)), f16(0, 7) | 0xBBBB),
    ("gfx90a", "v_pk_mul_f32 v[6:7], v[4:5], v[4:5] op_sel_hi:[1,0] neg_hi:[1,0]", (f32(2), f32(3)), f32(-6)),
    ("gfx90a", "v_pk_mov_b32 v[6:7], v[4:5], v[6:7] op_sel:[1,0]", (1, 2, 3), 3),
    # Dual issue: each half sees the other's destination as it was.
    ("gfx1103", "v_dual_mov_b32 v4, v7 :: v_dual_add_nc_u32 v7, v4, v5", (10, 3), 13),
    (
        "gfx1103",
        "v_dual_fmamk_f32 v7, v4, 0x40400000, v5 :: v_dual_mov_b32 v4, 0x40400000",
        (f32(2), f32(1)),
        f32(7),
    ),
    # Modes.
    ("gfx1031", "v_add_f32 v7, v4, v4", (f32(TINY),), f32(2 * TINY)),
    ("gfx1031", "s_denorm_mode 14; v_mul_f32 v7, v4, v5", (f32(TINY), f32(2.0**40)), 0),
    ("gfx1031", "s_denorm_mode 13; v_mul_f32 v7, v4, v5", (f32(TINY), f32(2.0**40)), f32(2.0**-100)),
    ("gfx1031", "s_denorm_mode 13; v_mul_f32 v7, v4, v5", (f32(-(2.0**-100)), f32(2.0**-40)), f32(-0.0)),
    ("gfx1031", "s_denorm_mode 3; v_add_f16 v7, v4, v4", (1,), 0xAAAA0000),
    ("gfx1031", "s_round_mode 1; v_add_f32 v7, 1.0, v4", (f32(ULP / 8),), f32(1 + ULP)),
    ("gfx1031", "s_round_mode 2; v_sub_f32 v7, -1.0, v4", (f32(ULP / 8),), f32(-1 - ULP)),
    ("gfx1031", "s_round_mode 3; v_add_f32 v7, 1.0, v4", (f32(ULP * 0.9),), f32(1)),
    ("gfx1031", "s_round_mode 4; v_add_f32 v7, 1.0, v4", (f32(ULP / 8),), f32(1)),
    ("gfx1031", "s_round_mode 4; v_cvt_f16_f32 v7, v4", (f32(1 + ULP),), 0xAAAA3C01),
    (
        "gfx906",
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1; v_add_f32 v7, 1.0, v4",
        (f32(ULP / 8),),
        f32(1 + ULP),
    ),
    (
        "gfx906",
        "v_readfirstlane_b32 s8, v5; s_setreg_b32 hwreg(HW_REG_MODE, 0, 2), s8; v_add_f32 v7, 1.0, v4",
        (f32(ULP / 8), 1),
        f32(1 + ULP),
    ),
    ("gfx906", "s_getreg_b32 s8, hwreg(HW_REG_MODE, 4, 4); v_mov_b32 v7, s8", (0,), 15),
    ("gfx906", "v_div_fixup_f16 v7, v4, v5, v6", (f16(3), f16(-0.0), f16(1)), f16(-np.inf) | 0xAAAA0000),
    ("gfx906", "v_div_fixup_legacy_f16 v7, v4, v5, v6", (f16(3), f16(-2), f16(6)), f16(-3)),
]


@functools.cache
def workbench(chip):
    return Workbench(chip, {body: body for home, body, *_ in CASES if home == chip})


@pytest.mark.parametrize(
    ("chip", "body", "operands", "expected"), CASES, ids=[f"{x[0]}-{x[1][-50:]}" for x in CASES]
)
def test_case(chip, body, operands, expected):
    rows = np.repeat([*(*operands, 0, 0)[:3], OLD], 64).reshape(4, 64)
    assert {hex(value) for value in workbench(chip).run(body, rows)[3]} == {hex(expected)}


def test_the_descriptor_sets_the_first_modes():
    bench = Workbench("gfx906", {0: "v_add_f32 v4, v4, v5"}, float_denorm_mode_32=0, float_round_mode_32=1)
    a, b = np.float32([[TINY, 1] * 32, [TINY, ULP / 8] * 32])
    assert bench.run(0, dwords(a) + dwords(b))[0].view(np.float32).tolist() == [0, 1 + ULP] * 32
    assert np.float32(1) + np.float32(ULP / 8) == 1, "the host's own rounding mode has changed"


DIVISION = """
template <class T> __device__ void divide(const T* a, const T* b, T* quotient, T* root) {
  unsigned i = blockIdx.x * 256 + threadIdx.x;
  quotient[i] = a[i] / b[i];
  root[i] = __builtin_elementwise_sqrt(a[i]);
}
#define KERNEL(name, T) extern "C" __global__ void name(T* a, T* b, T* q, T* r) { divide(a, b, q, r); }
KERNEL(float16, _Float16) KERNEL(float32, float) KERNEL(float64, double)
"""


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("chip", ["gfx906", "gfx1103"])
def test_division_and_square_root_round_correctly_over_the_whole_range(chip, dtype):
    """Random bits meet every scaling case: huge and denormal quotients, and denormal operands."""
    count, size = 1 << 18, np.dtype(dtype).itemsize
    a, b, quotient, root = (
        np.frombuffer(np.random.default_rng(0).bytes(4 * count * size), dtype).reshape(4, -1).copy()
    )
    edges = np.array(
        [0, np.inf, np.finfo(dtype).max, np.finfo(dtype).tiny, np.finfo(dtype).smallest_subnormal, -3], dtype
    )
    a[:600], b[600:1200] = np.repeat(edges, 100), np.repeat(edges, 100)
    b[:600:10] = np.resize(edges, 60)
    run(DIVISION, chip, a, b, quotient, root, kernel=dtype, grid=count // 256, block=256, strict=False)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotient, a / b)
        np.testing.assert_array_equal(root, np.sqrt(a))


def test_trig_preop_gives_the_digits_that_reduce_a_large_angle():
    body = "; ".join(f"v_trig_preop_f64 v[{6 + 2 * n}:{7 + 2 * n}], v[4:5], {n}" for n in range(3))
    angles = 1.2345 * 2.0 ** np.arange(0, 896, 14)
    rows = Workbench("gfx906", {0: body}).run(0, dwords(angles))
    for angle, segments in zip(angles, np.ascontiguousarray(rows[2:].T).view(np.float64), strict=True):
        quarter_turns = Fraction(angle) * sum(map(Fraction, segments)) % 4
        assert np.sin(float(quarter_turns) * np.pi / 2) == pytest.approx(np.sin(angle), abs=1e-14)
