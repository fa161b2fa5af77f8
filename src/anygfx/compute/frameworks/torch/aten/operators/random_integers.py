"""Random integers: uniform ones, permutations, and draws from given probabilities."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, dtype_or, require_kinds
from anygfx.compute.frameworks.torch.aten.operators.random import long_words_like, standard_exponential
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.algorithms.searching import searchsorted
from anygfx.compute.ops.algorithms.sorting import sort, top_k
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    divide,
    greater_equal,
    less,
    logical_and,
    multiply,
    not_equal,
)
from anygfx.compute.ops.expressions.graph import cast, pointwise
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import BOOL, INT64, UINT64, DType, is_integer


def _whole_numbers(dtype: DType) -> range:
    """Those that the type holds with no gap."""
    if is_integer(dtype):
        return range(2) if dtype == BOOL else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    most = int(2 / torch.finfo(TORCH_DTYPES[dtype]).eps)
    return range(-most, most + 1)


@lowering("random_.from", "random.from", checks_arguments=True)
def _random_between(x: Value, low: int, high: int | None, **_: Any) -> Value:
    require_kinds("random_", x.dtype, "bif")
    whole = _whole_numbers(x.dtype)
    high = whole.stop if high is None else high
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    if is_integer(x.dtype) and (low < whole.start or high > whole.stop):
        raise RuntimeError(f"the range from {low} to {high} is out of bounds for {TORCH_DTYPES[x.dtype]}")
    words = long_words_like(x)
    steps = words if high - low == 2**64 else pointwise("fmod", words, high - low)
    drawn = cast(cast(add(steps, low), INT64), x.dtype)
    if low >= whole.start and high <= whole.stop:
        return drawn
    return graph.where(less(drawn, high), drawn, low)  # rounding can reach the upper end


@lowering("random_", "random_.to", "random", "random.to", checks_arguments=True)
def _random_below(x: Value, high: int | None = None, **_: Any) -> Value:
    return _random_between(x, 0, high)


@lowering("randperm", "randperm.generator", checks_arguments=True)
def _randperm(count: int, *, dtype: torch.dtype | None = None, **_: Any) -> Value:
    result = dtype_or(dtype, INT64)
    if not 0 <= count <= _whole_numbers(result).stop:
        raise RuntimeError(f"n must be non-negative, and fit {TORCH_DTYPES[result]}, but got {count}")
    return cast(sort(long_words_like(graph.arange(count)), 0)[1], result)


def _checked_weights(weights: Value) -> Value:
    """They are scaled so that the greatest of each row is 1, which keeps sums and quotients in range."""
    weights = cast(weights, computed_in(weights.dtype))
    least, most = (graph.reduce(formula, weights, [weights.ndim - 1]) for formula in ("minimum", "maximum"))
    are_numbers = graph.checked(
        logical_and(greater_equal(least, 0), less(most, math.inf)),
        "probability tensor contains either `inf`, `nan` or element < 0.",
    )
    has_mass = graph.checked(
        not_equal(most, 0), "invalid multinomial distribution (sum of probabilities <= 0)."
    )
    return graph.where(logical_and(are_numbers, has_mass), divide(weights, most), 1)


@lowering("multinomial", checks_arguments=True)
def _multinomial(weights: Value, count: int, replacement: bool = False, **_: Any) -> Value:
    require_kinds("multinomial", weights.dtype, "f")
    if weights.ndim not in (1, 2) or not weights.shape[-1]:
        raise RuntimeError("prob_dist must be 1 or 2 dim, and have at least one category")
    if count <= 0:
        raise RuntimeError("cannot sample n_sample <= 0 samples")
    if count > weights.shape[-1] and not replacement:
        raise RuntimeError("cannot sample n_sample > prob_dist.size(-1) samples without replacement")
    weights, last = _checked_weights(weights), weights.ndim - 1
    if count == 1 or not replacement:
        # Each category arrives after an exponential time whose rate is its weight, and the first ones win.
        speeds = divide(weights, standard_exponential(weights, weights.dtype))
        winners = graph.first_extreme("maximum", speeds, [last]) if count == 1 else top_k(speeds, count, last)
        return views.laid_out(winners[1])
    # Sums of integers are exact, so a category of no weight is never drawn.
    unit = 2.0 ** (52 - weights.shape[last].bit_length())
    ends = scan("add", cast(multiply(weights, unit), INT64), last)
    total = views.sliced(ends, last, range(ends.shape[last])[-1:])
    words = long_words_like(graph.full((*weights.shape[:last], count), 0, INT64))
    return searchsorted(ends, cast(pointwise("fmod", words, cast(total, UINT64)), INT64), right=True)
