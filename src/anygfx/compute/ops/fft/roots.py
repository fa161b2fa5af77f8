"""Tables of roots of unity."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.dtypes import DType

_MOST_DIRECT_ROOTS = 1 << 14
_CHIRP_PIECE = 1 << 16  # bounds the host's temporaries
_QUARTER_TURNS = np.array([1, -1j, -1, 1j])


def roots_of_unity(powers: NDArray[Any], order: int) -> NDArray[Any]:
    """exp(-2 pi i powers / order). Whole quarter turns come off as integers, so the angle stays exact."""
    quarters = (8 * powers + order) // (2 * order)
    angles = (quarters * order - 4 * powers) * (np.pi / 2 / order)
    return np.asarray(np.exp(1j * angles) * _QUARTER_TURNS[quarters % 4])


def chirp(length: int, dtype: DType) -> NDArray[Any]:
    """exp(-pi i k^2 / length), for k below the length."""
    values = np.empty(length, dtype)
    for first in range(0, length, _CHIRP_PIECE):
        piece = np.arange(first, min(first + _CHIRP_PIECE, length))
        values[piece] = roots_of_unity(piece**2 % (2 * length), 2 * length)
    return values


class Roots(NamedTuple):
    """For `look_up_root` in kernels/thread/butterfly.h."""

    table: Tensor | None = None
    fine_bits: int = 0


def plan_roots(plan: Plan, order: int, count: int, dtype: DType) -> Roots:
    """The first `count` powers."""
    fine_bits = 0 if count <= _MOST_DIRECT_ROOTS else count.bit_length() // 2
    powers = np.arange(0, count, 1 << fine_bits)
    if fine_bits:
        powers = np.concatenate([np.arange(1 << fine_bits), powers])
    return Roots(plan.table(roots_of_unity(powers, order).astype(dtype)), fine_bits)
