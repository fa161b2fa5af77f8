"""Reductions and differences that are made of simpler ones."""

from __future__ import annotations

import math
from typing import Any

from anygfx._support.errors import BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import asarray
from anygfx.compute.array.data_types import iinfo
from anygfx.compute.ops.call import real_number
from anygfx.compute.ops.composite import composite, value_of
from anygfx.compute.ops.elementwise import functions as elementwise
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.reduce import functions as reductions
from anygfx.compute.ops.reduce.functions import Axes
from anygfx.compute.ops.standard.manipulation import concat
from anygfx.compute.ops.standard.views import axes_of, part_along
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import BOOL, FLOAT64, DType, is_integer, real_part, widened
from anygfx.compute.runtime.layout import as_integer, within


@composite("x")
def all(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element over `axis` is nonzero."""
    return Traced(graph.reduce("minimum", value_of(x.astype(BOOL)), axes_of(x, axis), keepdims))


@composite("x")
def any(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element over `axis` is nonzero."""
    return Traced(graph.reduce("maximum", value_of(x.astype(BOOL)), axes_of(x, axis), keepdims))


@composite("x")
def count_nonzero(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements over `axis` are nonzero."""
    return reductions.sum(x.astype(BOOL), axis, keepdims)


@composite("x")
def var(x: Any, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The sum of squared distances from the mean over `axis`, over their number less `correction`."""
    return _variance(x, axis, correction, keepdims).astype(real_part(floating(x.dtype)))


@composite("x")
def std(x: Any, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """The square root of `var`."""
    return elementwise.sqrt(_variance(x, axis, correction, keepdims)).astype(real_part(floating(x.dtype)))


def _variance(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    x, axes = x.astype(widened(floating(x.dtype))), axes_of(x, axis)
    freedom = math.prod(x.shape[axis] for axis in axes) - real_number("correction", correction)
    squares = squared_magnitude(x - reductions.mean(x, axes, keepdims=True))
    return reductions.sum(squares, axes, keepdims) / (freedom if freedom > 0 else math.nan)


def floating(dtype: DType) -> DType:
    return FLOAT64 if is_integer(dtype) else dtype


def squared_magnitude(x: Array) -> Array:
    return elementwise.real(x) ** 2 + elementwise.imag(x) ** 2 if x.dtype.kind == "c" else x**2


@composite("x", numbers=("min", "max"))
def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """`x`, raised to `min` and lowered to `max`. It keeps its type, unless integers get a float bound."""
    result: Array = x
    for bound, limited in ((min, elementwise.maximum), (max, elementwise.minimum)):
        if type(bound) is int and x.dtype.kind in "iu":
            _, bound, _ = sorted([iinfo(x).min, bound, iinfo(x).max])
        result = result if bound is None else limited(result, bound)
    return result.astype(x.dtype) if is_integer(result.dtype) == is_integer(x.dtype) else result


@composite("x", numbers=("prepend", "append"))
def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Array:
    """The differences of neighbours along `axis`, taken `n` times, after `x` is extended at either end."""
    axis = within("axis", axis, x.ndim)
    if as_integer("n", n) < 0:
        raise BadValue(f"n is {n}; expected no negative number")
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = [asarray(part) for part in (prepend, x, append) if part is not None]
    parts = [part if part.ndim else part.broadcast_to(edge) for part in parts]
    result = concat(parts, axis=axis) if len(parts) > 1 else parts[0]
    difference = elementwise.not_equal if result.dtype == BOOL else elementwise.subtract
    for _ in range(n):
        result = difference(part_along(result, axis, slice(1, None)), part_along(result, axis, slice(-1)))
    return result
