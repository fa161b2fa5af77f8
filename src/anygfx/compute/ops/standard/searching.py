"""Finding elements: nonzero ones, the places of sorted ones, and distinct ones."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygfx._support.errors import BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.data_types import result_type
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.composite import composite, value_of
from anygfx.compute.ops.compress import true_positions
from anygfx.compute.ops.elementwise import functions as elementwise
from anygfx.compute.ops.expressions import arithmetic, graph
from anygfx.compute.ops.fusing import fuse
from anygfx.compute.ops.operands import on_common_device, reshaped
from anygfx.compute.ops.reduce import functions as reductions
from anygfx.compute.ops.scan import cumulative_sum
from anygfx.compute.ops.sort import argsort, sort
from anygfx.compute.ops.take import integers, take
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import INT64
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.runtime.stream import Stream

_HALVINGS_AT_ONCE = 8  # a search makes a multiple of this many, so that few kernels serve all lengths
_MOST_COMPARED = 64  # `isin` sorts more elements than this, and compares fewer one by one


def nonzero(x: Any, /, *, stream: Stream | None = None) -> tuple[Array, ...]:
    """The indices of the nonzero elements along each axis. The call waits for their number."""
    (array,) = on_common_device({"x": x}, None, stream)
    if not array.ndim:
        raise BadValue("x has no axes; expected at least one")
    positions = true_positions(reshaped(array, (array.size,), stream), stream)
    return (positions,) if array.ndim == 1 else _unravelled(positions, array.shape, stream=stream)


@fuse
def _unravelled(positions: Array, shape: Shape) -> tuple[Array, ...]:
    return tuple(positions // math.prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape))


@composite("x1", numbers=("x2", "sorter"))
def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> Array:
    """The first place, or with "right" the last, at which each of `x2` could join the sorted vector `x1`."""
    if side not in ("left", "right"):
        raise BadValue(f"side is {side!r}; expected 'left' or 'right'")
    if x1.ndim != 1:
        raise BadValue(f"x1 has shape {x1.shape}; expected one axis")
    if sorter is not None:
        if (order := integers("sorter", sorter)).shape != x1.shape:
            raise BadValue(f"sorter has shape {order.shape}; expected {x1.shape}")
        x1 = take(x1, order)
    place = graph.full(getattr(x2, "shape", ()), 0, INT64)
    for power in reversed(range(divide_up(x1.size.bit_length(), _HALVINGS_AT_ONCE) * _HALVINGS_AT_ONCE)):
        further = arithmetic.minimum(arithmetic.add(place, 1 << power), x1.size)
        last = Traced(graph.gather(value_of(x1), [arithmetic.subtract(further, 1)]))
        is_passed = _precedes(last, x2) if side == "left" else ~_precedes(x2, last)
        place = graph.where(value_of(is_passed), further, place)
    return Traced(place)


def _precedes(first: Any, second: Any) -> Array:
    """In `sort`'s order, where NaNs come last."""
    return elementwise.logical_or(first < second, (second != second) & (first == first))


@composite(numbers=("x1", "x2"))
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each of `x1` is among `x2`, or with `invert` is not."""
    if not isinstance(x2, Array) or getattr(x2, "weak_type", None):
        found = elementwise.equal(x1, x2)
    elif x2.size <= _MOST_COMPARED or result_type(x1, x2).kind == "c":
        column = x1[..., None] if isinstance(x1, Array) and x1.ndim else x1
        found = reductions.sum(x2.reshape(x2.size) == column, -1) > 0
    else:
        ordered = sort(x2, None)
        found = take(ordered, searchsorted(ordered, x1), mode="clip") == x1
    return ~found if invert else found


class UniqueAll(NamedTuple):
    values: Array
    indices: Array  # of each value's first occurrence in the flattened array
    inverse_indices: Array  # of each element among the values
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: Any, /, *, stream: Stream | None = None) -> UniqueAll:
    """The distinct `values` in rising order, with their `indices`, `inverse_indices` and `counts`.

    Each NaN is distinct. The call waits for the number of values.
    """
    (array,) = on_common_device({"x": x}, None, stream)
    order, ordered, is_first = _runs(array, stream=stream)
    starts = true_positions(is_first, stream)
    values, counts = _values_and_counts(ordered, starts, stream=stream)
    indices = take(order, starts, mode="clip", stream=stream)
    return UniqueAll(values, indices, _inverse(order, is_first, stream=stream).reshape(array.shape), counts)


def unique_counts(x: Any, /, *, stream: Stream | None = None) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    _, ordered, is_first = _runs(*on_common_device({"x": x}, None, stream), stream=stream)
    return UniqueCounts(*_values_and_counts(ordered, true_positions(is_first, stream), stream=stream))


def unique_inverse(x: Any, /, *, stream: Stream | None = None) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x, stream=stream)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /, *, stream: Stream | None = None) -> Array:
    """The `values` of `unique_all`."""
    return unique_counts(x, stream=stream).values


@fuse
def _runs(x: Array) -> tuple[Array, Array, Array]:
    """The order that sorts the elements, the sorted elements, and which of those start a run of ties."""
    flat = x.reshape(x.size)
    if x.dtype.kind == "c":
        order = argsort(elementwise.imag(flat))
        order = take(order, argsort(take(elementwise.real(flat), order, mode="clip")), mode="clip")
    else:
        order = argsort(flat)
    ordered, places = take(flat, order, mode="clip"), Traced(graph.arange(x.size))
    return order, ordered, (places == 0) | (ordered != take(ordered, places - 1, mode="clip"))


@fuse
def _values_and_counts(ordered: Array, starts: Array) -> tuple[Array, Array]:
    ends = Traced(graph.padded(value_of(starts), [(-1, 1)], ordered.size))
    return take(ordered, starts, mode="clip"), ends - starts


@fuse
def _inverse(order: Array, is_first: Array) -> Array:
    runs = value_of(cumulative_sum(is_first) - 1)
    return Traced(graph.scatter(value_of(order), [value_of(order)], runs))
