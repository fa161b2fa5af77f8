"""How far a right result may be from the reference, and the comparison against that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType

Values: TypeAlias = NDArray[Any]


def exact(values: Values) -> Values:
    """In the widest type of their kind."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _limits(dtype: DType) -> Any:
    if dtype.kind in "fc":
        return np.finfo(dtype)
    import ml_dtypes

    finfo: Any = ml_dtypes.finfo
    return finfo(dtype)


def unit_roundoff(dtype: DType) -> float:
    if dtypes.is_integer(dtype):
        return 0.0
    own = float(_limits(dtype).eps) / 2
    # The reference rounds too, which matters when it is no wider. A complex product rounds more often.
    return (own + 2.0**-53) * (2 if dtype.kind == "c" else 1)


def chain_roundoff(dtype: DType, length: int) -> float:
    """The relative error after `length` operations.

    The worst case grows with the length, which for long sums would excuse any result. Roundings mostly
    cancel, so past 16 this is Higham and Mary's probabilistic bound (2019), with lambda = 4.
    """
    return (min(length, 4 * math.sqrt(length)) + 2) * unit_roundoff(dtype)


@dataclass(frozen=True)
class Comparison:
    name: str
    worst: float  # the largest error, as a fraction of its bound
    problem: str | None = None


@dataclass(frozen=True)
class Expected:
    """`tolerance` covers the arithmetic. Rounding to the result's type is added when comparing."""

    values: Values
    tolerance: Values | float = 0.0
    dtype: DType | None = None  # of the result, where a case allocates that from the reference

    def compare(self, name: str, got: Values) -> Comparison:
        if got.shape != self.values.shape:
            return Comparison(name, math.inf, f"{name} has shape {got.shape}; expected {self.values.shape}")
        with np.errstate(all="ignore"):
            ratios = self._ratios(got)
        return _comparison(name, got, self.values, ratios)

    def _ratios(self, got: Values) -> Values:
        if dtypes.is_integer(got.dtype):
            return np.where(got == self.values, 0.0, math.inf)
        smallest = float(_limits(got.dtype).smallest_subnormal)
        bound = self.tolerance + (np.abs(self.values) + self.tolerance) * unit_roundoff(got.dtype) + smallest
        wide = exact(got)
        ratios = np.abs(wide - self.values) / bound
        # Where either side isn't finite, they must be alike. Overflow of the result's type is right too.
        alike = (wide == exact(self.values.astype(got.dtype))) | (np.isnan(wide) & np.isnan(self.values))
        return np.where(np.isnan(ratios) | np.isinf(wide), np.where(alike, 0.0, math.inf), ratios)


def same_bits(name: str, got: Values, expected: Values) -> Comparison:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        problem = f"{name} is {got.dtype} {got.shape}; expected {expected.dtype} {expected.shape}"
        return Comparison(name, math.inf, problem)
    differs = got.view(f"V{got.itemsize}") != expected.view(f"V{got.itemsize}")
    return _comparison(name, got, expected, np.where(differs, math.inf, 0.0))


def _comparison(name: str, got: Values, expected: Values, ratios: Values) -> Comparison:
    """`ratios` holds each element's error as a fraction of its bound."""
    worst = float(ratios.max(initial=0))
    if not (wrong := np.count_nonzero(ratios > 1)):
        return Comparison(name, worst)
    where = tuple(map(int, np.unravel_index(ratios.argmax(), got.shape)))
    problem = f"{wrong:,} of {got.size:,} elements of {name} are wrong"
    return Comparison(name, worst, f"{problem}; at {where} it has {got[where]}, expected {expected[where]}")
