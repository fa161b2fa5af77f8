"""The reference for Fourier transforms."""

import math
from typing import Any

import numpy as np

from anygfx.compute.ops.reference.bounds import Expected, Values, exact, unit_roundoff
from anygfx.compute.runtime.dtypes import DType


def expected_transform(
    name: str, x: Values, arithmetic: DType, axes: tuple[int, ...], options: dict[str, Any]
) -> Expected:
    """`name` and `options` are those of a function in `numpy.fft`.

    Each of the log n levels of butterflies adds a rounding in proportion to the whole signal, and these add
    up as a random walk. The factor of 4 covers the worst of many bins, and Bluestein's three transforms.
    """
    values = getattr(np.fft, name)(exact(x), **options)
    levels = math.log2(2 * math.prod(values.shape[axis] for axis in axes))
    typical = np.sqrt(np.mean(np.abs(values) ** 2, axes, keepdims=True))
    return Expected(values, 4 * math.sqrt(levels) * unit_roundoff(arithmetic) * typical)
