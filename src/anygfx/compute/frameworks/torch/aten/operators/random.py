"""Random numbers, from Philox."""

from __future__ import annotations

import math
from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, require_kinds
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.aten.tracer import random_words
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    less,
    maximum,
    minimum,
    multiply,
    negative,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, full, packed_like, pointwise, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.views import broadcast_to
from anygfx.compute.runtime.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType

_LEAST_HALF = 2.0**-24


def words_like(like: Value) -> Value:
    """They are numbered in the order of the value's memory, so that a thread's run is one block of Philox."""
    return random_words(like.shape, packed_like(like).strides)


def unit_uniform(like: Value, dtype: DType = FLOAT32) -> Value:
    """In [0, 1), with every bit of a float32 or float64 random."""

    def fraction(bits: int) -> Value:
        return multiply(cast(pointwise("right_shift", words_like(like), 32 - bits), dtype), 2.0**-bits)

    return add(fraction(27), multiply(fraction(26), 2.0**-27)) if dtype == FLOAT64 else fraction(24)


def standard_exponential(like: Value, dtype: DType) -> Value:
    """Never 0. Small values keep all of a word's resolution, since a minimum of many depends on them."""
    if dtype == FLOAT64:
        uniform = add(unit_uniform(like, dtype), 2.0**-55)
    else:
        uniform = minimum(multiply(add(cast(words_like(like), dtype), 0.5), 2.0**-32), 1 - 2.0**-24)
    return negative(pointwise("log1p", negative(uniform)))


def standard_normal(like: Value, dtype: DType) -> Value:
    """By Box and Muller's transform."""
    radius = pointwise("sqrt", multiply(pointwise("log", subtract(1, unit_uniform(like, dtype))), -2))
    return multiply(radius, pointwise("cos", multiply(unit_uniform(like, dtype), 2 * math.pi)))


def coin(like: Value, probability: float) -> Value:
    if not 0 <= probability <= 1:
        raise RuntimeError(f"expected a probability in [0, 1], but got p={probability}")
    return less(words_like(like), int(probability * 2**32)) if probability < 1 else full(like.shape, 1, BOOL)


@lowering("uniform_", "uniform", checks_arguments=True)
def _uniform(x: Value, low: float = 0, high: float = 1, **_: Any) -> Value:
    require_kinds("uniform_", x.dtype, "f")
    if not low <= high:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    values = cast(add(multiply(unit_uniform(x, computed_in(x.dtype)), high - low), low), x.dtype)
    return where(less(values, high), values, low)  # rounding can reach the upper end


@lowering("normal_", "normal_functional", checks_arguments=True)
def _normal(x: Value, mean: float = 0, deviation: float = 1, **_: Any) -> Value:
    require_kinds("normal_", x.dtype, "f")
    if deviation < 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {deviation}")
    return cast(add(multiply(standard_normal(x, computed_in(x.dtype)), deviation), mean), x.dtype)


@lowering("bernoulli_.float", "bernoulli_.Tensor", "bernoulli.p", checks_arguments=True)
def _bernoulli(x: Value, p: Value | float = 0.5, **_: Any) -> Value:
    if isinstance(p, Value):
        return cast(less(unit_uniform(x), broadcast_to(cast(p, FLOAT32), x.shape)), x.dtype)
    return cast(coin(x, p), x.dtype)


@lowering("exponential_", "exponential", checks_arguments=True)
def _exponential(x: Value, rate: float = 1, **_: Any) -> Value:
    require_kinds("exponential_", x.dtype, "f")
    if not rate > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    drawn = multiply(standard_exponential(x, computed_in(x.dtype)), 1 / rate)
    # Programs divide by these, so they must not round to 0.
    return cast(maximum(drawn, _LEAST_HALF) if x.dtype == FLOAT16 else drawn, x.dtype)


@lowering("native_dropout", checks_arguments=True)
def _dropout(x: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    p = 0 if train is False else p
    kept = coin(x, 1 - p)
    return multiply(multiply(cast(kept, x.dtype), x), 1 / (1 - p) if p < 1 else 0), kept
