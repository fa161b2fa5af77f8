"""Whether two results differ only as floats do that were summed in another order.

A trace doesn't know the type of a result, so each type of float is tried, if the bytes look like it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class _Float(NamedTuple):
    dtype: np.dtype[Any]
    smallest_normal: float
    tolerance: float
    """The largest error that is taken for rounding."""


# The strictest comes first.
_FLOATS = (
    _Float(np.dtype(np.float64), 2**-1022, 1e-10),
    _Float(np.dtype(np.float32), 2**-126, 1e-4),
    _Float(np.dtype(np.float16), 2**-14, 2**-8),
    _Float(np.dtype(ml_dtypes.bfloat16), 2**-126, 2**-6),
)
# Read as the wrong type, numbers scatter over many powers of two, and integers are subnormal.
_USUAL_SPREAD, _USUAL_SHARE = 2**8, 0.9
_ENOUGH_TO_TELL = 16  # elements


class Rounding(NamedTuple):
    error: float
    """The largest, relative to the element, or to the median element if that is larger."""
    type_name: str


def rounding_between(expected: bytes, actual: bytes) -> Rounding | None:
    """None if they differ by more than rounding."""
    if len(expected) != len(actual):
        return None
    with np.errstate(all="ignore"):
        medians = {kind: median for kind in _FLOATS if (median := _median_if_plausible(expected, kind))}
        # Two floats can pass for one of twice the width, in whose last bits the first would be lost.
        sizes = [kind.dtype.itemsize for kind in medians]
        widest = min((size for size in sizes if len(expected) // size >= _ENOUGH_TO_TELL), default=8)
        for kind, median in medians.items():
            if kind.dtype.itemsize <= widest:
                error = _error(np.frombuffer(expected, kind.dtype), np.frombuffer(actual, kind.dtype), median)
                if error <= kind.tolerance:
                    return Rounding(error, kind.dtype.name)
    return None


def _median_if_plausible(data: bytes, kind: _Float) -> float | None:
    """The median magnitude of the numbers that aren't zero."""
    if len(data) % kind.dtype.itemsize:
        return None
    values = np.frombuffer(data, kind.dtype).astype(np.float64)
    if kind.dtype.itemsize == 2 and len(values) > 1 and not (values[::2].any() and values[1::2].any()):
        return None  # they are halves of wider numbers
    sizes = np.abs(values[values != 0])
    median = float(np.median(sizes)) if len(sizes) else 0
    is_usual = (sizes > median / _USUAL_SPREAD) & (sizes < median * _USUAL_SPREAD)
    return median if median >= kind.smallest_normal and is_usual.mean() >= _USUAL_SHARE else None


def _error(expected: Any, actual: Any, median: float) -> float:
    bits = f"u{expected.itemsize}"
    differs = expected.view(bits) != actual.view(bits)
    right, other = expected[differs].astype(np.float64), actual[differs].astype(np.float64)
    return float((np.abs(right - other) / np.maximum(np.abs(right), median)).max(initial=0))
