"""Finding elements: nonzero ones, the places of sorted ones, and distinct ones."""

from __future__ import annotations

from typing import Any, NamedTuple

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.data_types import result_type
from anygfx.compute.array.dispatch import require_values
from anygfx.compute.ops.algorithms import searching
from anygfx.compute.ops.algorithms.distinct import Runs, find_runs, firsts_and_lengths, run_numbers
from anygfx.compute.ops.algorithms.positions import unravelled
from anygfx.compute.ops.composite import composite, value_of
from anygfx.compute.ops.compress import true_positions
from anygfx.compute.ops.elementwise import functions as elementwise
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.fusing import fuse
from anygfx.compute.ops.operands import on_common_device, reshaped
from anygfx.compute.ops.take import integers, take
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import INT64, UINT64
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.runtime.stream import Stream


def nonzero(x: Any, /, *, stream: Stream | None = None) -> tuple[Array, ...]:
    """The indices of the nonzero elements along each axis. The call waits for their number."""
    (array,) = on_common_device({"x": x}, None, stream)
    if not array.ndim:
        raise BadValue("x has no axes; expected at least one")
    positions = true_positions(reshaped(array, (array.size,), stream), stream)
    return (positions,) if array.ndim == 1 else _coordinates(positions, array.shape, stream=stream)


@fuse
def _coordinates(positions: Array, shape: Shape) -> tuple[Array, ...]:
    return tuple(map(Traced, unravelled(value_of(positions), tuple(shape))))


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
    rows, keys = _in_common_type(x1, x2)
    if rows.dtype.kind == "c":
        raise BadType(f"x1 and x2 have dtype {rows.dtype}, whose values have no order; expected a real type")
    return Traced(searching.searchsorted(rows, keys, side == "right"))


def _in_common_type(*operands: Any) -> list[Value]:
    """A Python float takes an array's precision. An integer keeps its own type, or it might wrap."""
    dtype = result_type(
        *(0.0 if getattr(x, "weak_type", type(x)) is float else value_of(x).dtype for x in operands)
    )
    return [graph.cast(value_of(operand), dtype) for operand in operands]


@composite(numbers=("x1", "x2"))
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each of `x1` is among `x2`, or with `invert` is not."""
    if not isinstance(x2, Array) or getattr(x2, "weak_type", None):
        return elementwise.not_equal(x1, x2) if invert else elementwise.equal(x1, x2)
    given = [value_of(x1), value_of(x2)]
    if {value.dtype.kind for value in given} == {"i", "u"} and UINT64 in (given[0].dtype, given[1].dtype):
        given = [value if value.dtype == UINT64 else graph.cast(value, INT64) for value in given]
    else:
        given = _in_common_type(x1, x2)
    found = Traced(searching.isin(*given))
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
    array, runs, count = _counted_runs(x, stream)
    values, indices, counts = _distinct(array, *runs, count, stream=stream)
    return UniqueAll(values, indices, _inverse(*runs, stream=stream).reshape(array.shape), counts)


def unique_counts(x: Any, /, *, stream: Stream | None = None) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    array, runs, count = _counted_runs(x, stream)
    values, _, counts = _distinct(array, *runs, count, stream=stream)
    return UniqueCounts(values, counts)


def unique_inverse(x: Any, /, *, stream: Stream | None = None) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x, stream=stream)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, /, *, stream: Stream | None = None) -> Array:
    """The `values` of `unique_all`."""
    return unique_counts(x, stream=stream).values


def _counted_runs(x: Any, stream: Stream | None) -> tuple[Array, tuple[Array, Array], int]:
    require_values("the number of distinct values")
    (array,) = on_common_device({"x": x}, None, stream)
    order, totals = _runs(array, stream=stream)
    return array, (order, totals), int(totals[-1]) if array.size else 0


@fuse
def _runs(x: Array) -> tuple[Array, ...]:
    return tuple(map(Traced, find_runs(value_of(x.reshape(x.size, 1)))))


@fuse
def _distinct(x: Array, order: Array, totals: Array, count: int) -> tuple[Array, ...]:
    firsts, lengths = firsts_and_lengths(Runs(value_of(order), value_of(totals)), count)
    return tuple(map(Traced, (graph.gather(value_of(x.reshape(x.size)), [firsts]), firsts, lengths)))


@fuse
def _inverse(order: Array, totals: Array) -> Array:
    return Traced(run_numbers(Runs(value_of(order), value_of(totals))))
