"""Conversions and dot products of 8-bit floats. The engine's `eight_bit.h` has the formats."""

from __future__ import annotations

from collections.abc import Iterator

from anygfx.isa.semantics.definition import Definition, Trait, sum_ulps, vector

FORMATS = {"fp8": "EIGHT_FP8", "bf8": "EIGHT_BF8"}


def _definitions() -> Iterator[Definition]:
    """The source `fp8_variant` is what the chip and the mode add to the format."""
    for name, kind in FORMATS.items():
        yield vector(
            f"v_cvt_f32_{name}",
            "f32 = u32 u32:fp8_variant",
            f"from_eight(a, {kind} | b)",
            undefined="all_if((u8)sa)",
            lowering="byte_source",
        )
        yield vector(
            f"v_cvt_pk_f32_{name}",
            "u64 = u16 u32:fp8_variant",
            f"two_from_eight(a, {kind} | b)",
            undefined="(u32)all_if((u8)sa) | (u64)all_if(sa >> 8) << 32",
        )
        yield vector(
            f"v_cvt_pk_{name}_f32",
            "u16 = f32 f32 u32:fp8_variant",
            f"to_eight(a, {kind} | c) | to_eight(b, {kind} | c) << 8",
            undefined="(u8)all_if(sa) | all_if(sb) << 8",
            traits=Trait.KEEPS_HIGH_HALF,
        )
        for other_name, other in FORMATS.items():
            effect = f"eight_dot_product(a, {kind}, b, {other}) + c"
            yield vector(f"v_dot4_f32_{name}_{other_name}", "f32 = u32 u32 f32", effect).within(sum_ulps(4))


TABLE = list(_definitions())
