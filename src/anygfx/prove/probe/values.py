"""The inputs of experiments. Each function gives two rows, filled with elements of an operand type."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from anygfx.isa.semantics.definition import TYPE_BITS
from anygfx.prove.probe.experiment import LANES, Rows

FLOATS: dict[str, Any] = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def element_type(kind: str) -> str:
    return kind.removesuffix("x2").removesuffix("_bits").replace("lane", "u32")


def _shape(kind: str) -> tuple[int, int]:
    return LANES, 64 // TYPE_BITS[kind]


def _rows(elements: NDArray[Any]) -> Rows:
    return np.ascontiguousarray(elements).view(np.uint32).T


def _edges(kind: str) -> NDArray[Any]:
    bits = TYPE_BITS[kind]
    top, unsigned = 1 << bits - 1, f"u{bits // 8}"
    if kind not in FLOATS:
        return np.array([0, 1, 5, 12, bits - 1, bits, top - 1, top, top + 1, 2 * top - 1], unsigned)
    finfo: Any = ml_dtypes.finfo
    limits = finfo(FLOATS[kind])
    special = [np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([0, -0.0, 1, -1, 0.5, 2.5, -3.5, *special], FLOATS[kind]).view(unsigned)


def mixed(generator: np.random.Generator, kind: str, position: int = 2) -> Rows:
    """Ordinary values, noise and edge cases. Operands 0 and 1 meet in every pair of the edges."""
    kind = element_type(kind)
    shape, edges = _shape(kind), _edges(kind)
    noise = generator.integers(0, 1 << TYPE_BITS[kind], shape, edges.dtype)
    if kind in FLOATS:
        ordinary = generator.normal(0, 20, shape).astype(FLOATS[kind]).view(edges.dtype)
    else:
        ordinary = noise >> generator.integers(0, TYPE_BITS[kind], shape, edges.dtype)
    elements = np.choose(
        generator.integers(0, 5, shape) // 2, [ordinary, noise, generator.choice(edges, shape)]
    )
    if position < 2:
        elements[: len(edges) ** 2, 0] = np.meshgrid(edges, edges)[position].ravel()
    return _rows(elements)


def with_plain_nans(rows: Rows, kind: str) -> Rows:
    """The virtual GPU doesn't claim to know what becomes of a NaN's sign, payload or signalling bit."""
    if (kind := element_type(kind)) not in FLOATS:
        return rows
    elements = np.ascontiguousarray(rows.T).view(FLOATS[kind]).copy()
    with np.errstate(invalid="ignore"):
        elements[np.isnan(elements)] = np.nan
    return _rows(elements)


def terms(generator: np.random.Generator, kind: str, exact: bool) -> Rows:
    """For sums of products: integers, whose sum never rounds, or positive ones, which never cancel."""
    kind = element_type(kind)
    if kind not in FLOATS:  # floats of 8 bits: near 1, in every variant of the formats
        codes = generator.integers(0x38, 0x48, (LANES, 8), np.uint8)
        return _rows(codes | generator.integers(0, 2 if exact else 1, codes.shape, np.uint8) << 7)
    shape = _shape(kind)
    numbers = generator.choice([-3, -2, -1, 1, 2, 3], shape) if exact else generator.uniform(0.5, 2, shape)
    return _rows(numbers.astype(FLOATS[kind]))
