"""Philox's words as random numbers, and the distributions that are one formula of those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import (
    Operand,
    checked_shape,
    computed_in,
    default_float,
    dtype_or,
    for_arithmetic,
    require_kinds,
    result_type,
)
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.aten.tracer import random_words, update
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    greater_equal,
    less,
    less_equal,
    logical_and,
    maximum,
    minimum,
    multiply,
    negative,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, checked, full, packed_like, pointwise, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.views import broadcast_shapes, broadcast_to
from anygfx.compute.runtime.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, UINT64, DType, real_part

_LEAST_HALF = 2.0**-24


def _words_like(like: Value) -> Value:
    """They are numbered in the order of the value's memory, so that a thread's run is one block of Philox."""
    return random_words(like.shape, packed_like(like).strides)


def long_words_like(like: Value) -> Value:
    high, low = (cast(_words_like(like), UINT64) for _ in range(2))
    return pointwise("bitwise_or", pointwise("left_shift", high, 32), low)


def _unit_uniform(like: Value, dtype: DType) -> Value:
    """In [0, 1), with every bit of a float32 or float64 random."""

    def fraction(bits: int) -> Value:
        return multiply(cast(pointwise("right_shift", _words_like(like), 32 - bits), dtype), 2.0**-bits)

    return add(fraction(27), multiply(fraction(26), 2.0**-27)) if dtype == FLOAT64 else fraction(24)


def standard_exponential(like: Value, dtype: DType) -> Value:
    """Never 0. Small values keep all of a word's resolution, since a minimum of many depends on them."""
    if dtype == FLOAT64:
        uniform = add(_unit_uniform(like, dtype), 2.0**-55)
    else:
        uniform = minimum(multiply(add(cast(_words_like(like), dtype), 0.5), 2.0**-32), 1 - 2.0**-24)
    return negative(pointwise("log1p", negative(uniform)))


def _standard_normal(like: Value, dtype: DType) -> Value:
    """By Box and Muller's transform."""
    radius = pointwise("sqrt", multiply(pointwise("log", subtract(1, _unit_uniform(like, dtype))), -2))
    return multiply(radius, pointwise("cos", multiply(_unit_uniform(like, dtype), 2 * math.pi)))


def _coin(like: Value, probability: float) -> Value:
    if not 0 <= probability <= 1:
        raise RuntimeError(f"expected a probability in [0, 1], but got p={probability}")
    return less(_words_like(like), int(probability * 2**32)) if probability < 1 else full(like.shape, 1, BOOL)


def _by_parts(x: Value, draw: Callable[[DType], Value]) -> Value:
    """A complex number's two parts are drawn apart. `draw` takes their type."""
    dtype = real_part(x.dtype)
    return draw(dtype) if dtype == x.dtype else pointwise("complex", draw(dtype), draw(dtype), dtype=x.dtype)


def _uniform_between(like: Value, low: float, high: float, dtype: DType) -> Value:
    values = cast(add(multiply(_unit_uniform(like, computed_in(dtype)), high - low), low), dtype)
    return where(less(values, high), values, low)  # rounding can reach the upper end


@lowering("uniform_", "uniform", checks_arguments=True)
def _uniform(x: Value, low: float = 0, high: float = 1, **_: Any) -> Value:
    require_kinds("uniform_", x.dtype, "fc")
    if not low <= high:
        raise RuntimeError(f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    return _by_parts(x, partial(_uniform_between, x, low, high))


@lowering("normal_", "normal_functional", checks_arguments=True)
def _normal(x: Value, mean: float = 0, deviation: float = 1, **_: Any) -> Value:
    require_kinds("normal_", x.dtype, "fc")
    if not deviation >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {deviation}")
    scale = deviation * math.sqrt(0.5) if x.dtype.kind == "c" else deviation
    return _by_parts(
        x, lambda dtype: cast(add(multiply(_standard_normal(x, computed_in(dtype)), scale), mean), dtype)
    )


@lowering("normal.float_float", checks_arguments=True)
def _new_normal(mean: float, deviation: float, shape: Sequence[int], *, dtype: Any = None, **_: Any) -> Value:
    return _normal(full(checked_shape(shape), 0, dtype_or(dtype, default_float())), mean, deviation)


@lowering("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor", checks_arguments=True)
def _normal_of_tensors(mean: Operand, deviation: Operand = 1, **_: Any) -> Value:
    dtype = result_type(mean, deviation)
    require_kinds("normal", dtype, "fc")
    centre, scale = for_arithmetic(dtype, mean, deviation)
    is_valid = checked(
        greater_equal(cast(scale, real_part(scale.dtype)), 0), "normal expects all elements of std >= 0.0."
    )
    noise = _normal(full(broadcast_shapes(centre.shape, scale.shape), 0, centre.dtype))
    return cast(add(multiply(noise, where(is_valid, scale, 0)), centre), dtype)


@lowering("bernoulli_.float", "bernoulli_.Tensor", "bernoulli.p", "bernoulli.Tensor", checks_arguments=True)
def _bernoulli(x: Value, p: Value | float = 0.5, **_: Any) -> Value:
    if not isinstance(p, Value):
        return cast(_coin(x, p), x.dtype)
    require_kinds("bernoulli", p.dtype, "f")
    is_valid = checked(logical_and(greater_equal(p, 0), less_equal(p, 1)), "Expected p_in >= 0 && p_in <= 1.")
    chances = broadcast_to(where(is_valid, p, 0), x.shape)
    return cast(less(_unit_uniform(x, computed_in(p.dtype)), chances), x.dtype)


@lowering("bernoulli", checks_arguments=True)
def _bernoulli_of_each(p: Value, **_: Any) -> Value:
    return _bernoulli(p, p)


@lowering("cauchy_", "cauchy", checks_arguments=True)
def _cauchy(x: Value, median: float = 0, scale: float = 1, **_: Any) -> Value:
    require_kinds("cauchy_", x.dtype, "f")
    if not scale > 0:
        raise RuntimeError(f"cauchy_ expects sigma > 0.0, but found sigma={scale}")
    angles = multiply(_unit_uniform(x, computed_in(x.dtype)), math.pi)
    return cast(add(multiply(pointwise("tan", angles), scale), median), x.dtype)


@lowering("log_normal_", "log_normal", checks_arguments=True)
def _log_normal(x: Value, mean: float = 1, deviation: float = 2, **_: Any) -> Value:
    require_kinds("log_normal_", x.dtype, "f")
    if not deviation > 0:
        raise RuntimeError(f"log_normal_ expects std > 0.0, but found std={deviation}")
    return cast(pointwise("exp", _normal(cast(x, computed_in(x.dtype)), mean, deviation)), x.dtype)


@lowering("geometric_", "geometric", checks_arguments=True)
def _geometric(x: Value, p: float, **_: Any) -> Value:
    require_kinds("geometric_", x.dtype, "if")
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}")
    waits = standard_exponential(x, FLOAT64 if x.dtype.itemsize == 8 else FLOAT32)
    return cast(pointwise("ceil", multiply(waits, -1 / math.log1p(-p))), x.dtype)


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
    kept = _coin(x, 1 - p)
    return multiply(multiply(cast(kept, x.dtype), x), 1 / (1 - p) if p < 1 else 0), kept


@lowering("rrelu_with_noise", "rrelu_with_noise_", checks_arguments=True)
def _rrelu(x: Value, noise: Value, *arguments: Any) -> Value:
    result, slopes = _rrelu_and_slopes(x, noise, *arguments)
    if slopes is not noise:
        update(noise, slopes)
    return result


@lowering("rrelu_with_noise_functional", checks_arguments=True)
def _rrelu_and_slopes(
    x: Value, noise: Value, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: Any
) -> tuple[Value, Value]:
    require_kinds("rrelu", x.dtype, "f")
    if not low <= high:
        raise RuntimeError("Lower bound should be less than or equal to the upper bound")
    if not training:
        return where(less(x, 0), multiply(x, (low + high) / 2), x), noise
    slopes = where(less_equal(x, 0), _uniform_between(x, low, high, x.dtype), 1)
    return multiply(x, slopes), slopes
