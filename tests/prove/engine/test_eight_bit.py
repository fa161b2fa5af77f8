"""Conversions and dot products of 8-bit floats, against ml_dtypes, in each chip's variant of the formats."""

import functools

import ml_dtypes
import numpy as np
import pytest
from prove.engine.references import eight_bit_type
from prove.engine.workbench import Workbench, dwords

CHIPS, KINDS = ("gfx942", "gfx950", "gfx1201"), ("fp8", "bf8")
CODES = np.arange(256, dtype=np.uint32)
CONVERSIONS = ("v_cvt_f32_{}", "v_cvt_pk_f32_{}", "v_cvt_pk_{}_f32")
INSTRUCTIONS = [
    *((chip, name.format(kind)) for chip in CHIPS for name in CONVERSIONS for kind in KINDS),
    *(("gfx1201", f"v_dot4_f32_{first}_{second}") for first in KINDS for second in KINDS),
]
SATURATE = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1"


def _bodies(chip, kind):
    if chip == "gfx1201":
        widen = f"v_cvt_f32_{kind}_e64 v5, v4 byte_sel:1; v_cvt_pk_f32_{kind} v[6:7], v4.h"
        narrow = f"v_cvt_pk_{kind}_f32 v6.h, v4, v5"
    else:
        widen = f"v_cvt_f32_{kind}_sdwa v5, v4 src0_sel:BYTE_1; "
        widen += f"v_cvt_pk_f32_{kind}_sdwa v[6:7], v4 src0_sel:WORD_1"
        narrow = f"v_cvt_pk_{kind}_f32 v6, v4, v5 op_sel:[0,0,1]"
    return {("widen", kind): widen, ("narrow", kind): narrow, ("saturate", kind): f"{SATURATE}; {narrow}"}


@functools.cache
def workbench(chip):
    dots = {name: f"{name} v7, v4, v5, v6" for home, name in INSTRUCTIONS if home == chip and "dot" in name}
    few_registers = {"next_free_vgpr": 32} | ({} if chip == "gfx1201" else {"accum_offset": 32})
    return Workbench(chip, _bodies(chip, "fp8") | _bodies(chip, "bf8") | dots, wave=64, **few_registers)


def values_of(codes, chip, kind):
    return codes.astype(np.uint8).view(eight_bit_type(chip, kind)).astype(np.float32)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("chip", CHIPS)
def test_every_code_widens(chip, kind):
    after = workbench(chip).run(
        ("widen", kind), [7 | CODES << 8 | (CODES ^ 0x55) << 16 | (255 - CODES) << 24]
    )
    for row, codes in zip(after[1:4], (CODES, CODES ^ 0x55, 255 - CODES), strict=True):
        np.testing.assert_array_equal(row.view(np.float32), values_of(codes, chip, kind))


@pytest.mark.parametrize("body", ["narrow", "saturate"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("chip", CHIPS)
def test_narrowing_rounds_to_nearest_even(chip, kind, body):
    narrow_type, exact = eight_bit_type(chip, kind), values_of(CODES, chip, kind)
    ties = (exact + np.roll(exact, 1)) / 2
    a = np.concatenate([exact, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)])
    b = np.float32(
        [np.inf, -np.inf, np.nan, 1e-40, -1e-30, 464, 465, 248, 61440, *np.geomspace(1e-7, 1e6, 1015)]
    )
    packed = workbench(chip).run((body, kind), [*dwords(a), *dwords(b), np.full(1024, 0xABCD)])[2]
    assert set(packed & 0xFFFF) == {0xABCD}
    limit = float(ml_dtypes.finfo(narrow_type).max) if body == "saturate" else np.inf
    for codes, values in ((packed >> 16, a), (packed >> 24, b)):
        expected = values.clip(-limit, limit).astype(narrow_type).astype(np.float32)
        np.testing.assert_array_equal(values_of(codes, chip, kind), expected)


@pytest.mark.parametrize(("chip", "name"), [each for each in INSTRUCTIONS if "dot" in each[1]])
def test_dot_product(chip, name):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 64, 4))
    rows = [
        items.astype(eight_bit_type(chip, kind)).view(np.uint32).ravel()
        for items, kind in zip((a, b), name.split("_")[-2:], strict=True)
    ]
    after = workbench(chip).run(name, [*rows, *dwords(np.full(64, 0.5, np.float32))])
    np.testing.assert_array_equal(after[3].view(np.float32), (a * b).sum(1) + 0.5)
