"""Joining, rolling and repeating."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.data_types import result_type
from anygfx.compute.ops.composite import composite, value_of
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.operands import numbered, on_common_device, reshaped
from anygfx.compute.ops.reduce.functions import Axes
from anygfx.compute.ops.scan import cumulative_sum
from anygfx.compute.ops.standard.searching import searchsorted
from anygfx.compute.ops.standard.views import expand_dims
from anygfx.compute.ops.take import extremes, integers, take
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import INT64
from anygfx.compute.runtime.layout import as_integers, checked_shape, within
from anygfx.compute.runtime.stream import Stream


def concat(
    arrays: Sequence[Any], /, *, axis: int | None = 0, out: Any = None, stream: Stream | None = None
) -> Array:
    """The arrays joined along `axis`, or flattened and joined for None."""
    return _joined(*_placed(arrays, out, stream), axis=axis, out=out, stream=stream)


def stack(arrays: Sequence[Any], /, *, axis: int = 0, out: Any = None, stream: Stream | None = None) -> Array:
    """The arrays, which have one shape, joined along a new axis."""
    placed = _placed(arrays, out, stream)
    if len(shapes := dict.fromkeys(array.shape for array in placed)) > 1:
        raise BadValue(f"arrays have shapes {' and '.join(map(str, shapes))}; expected one shape")
    return _joined(*(expand_dims(array, axis) for array in placed), axis=axis, out=out, stream=stream)


def _placed(arrays: Sequence[Any], out: Any, stream: Stream | None) -> list[Array]:
    if not hasattr(arrays, "__len__"):
        raise BadType(f"arrays is {type(arrays).__name__}; expected a list or tuple of arrays")
    if not len(arrays):
        raise BadValue("arrays is empty; expected at least one")
    return on_common_device(numbered(arrays), out, stream)


@composite()
def _joined(*arrays: Array, axis: int | None) -> Array:
    if axis is None:
        arrays, axis = tuple(array.reshape(array.size) for array in arrays), 0
    first, dtype = arrays[0], result_type(*arrays)
    axis = within("axis", axis, first.ndim)
    others = (first.ndim, first.shape[:axis], first.shape[axis + 1 :])
    for array in arrays:
        if (array.ndim, array.shape[:axis], array.shape[axis + 1 :]) != others:
            raise BadValue(
                f"arrays have shapes {first.shape} and {array.shape}; "
                f"expected them to differ only along axis {axis}"
            )
    return Traced(graph.concatenate([graph.cast(value_of(array), dtype) for array in arrays], axis))


@composite("x")
def roll(x: Any, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    """The elements moved on by `shift` along `axis`, and round to the start. With no axis, in C order."""
    shifts = as_integers("shift", shift)
    if axis is None:
        return roll(x.reshape(x.size), sum(shifts), axis=0).reshape(x.shape)
    value, axes = value_of(x), as_integers("axis", axis)
    if len(shifts) not in (1, len(axes)):
        raise BadValue(f"shift is {shift}; expected one number, or one for each of the axes {axes}")
    for place, given in enumerate(axes):
        value = graph.roll(value, within("axis", given, x.ndim), shifts[place % len(shifts)])
    return Traced(value)


@composite("x")
def tile(x: Any, repetitions: Sequence[int], /) -> Array:
    """`x`, laid end to end that many times along each of the last axes."""
    counts = checked_shape(repetitions)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (ndim - len(given)) + given for given in (counts, x.shape)), strict=True))
    spaced: Array = x.reshape([length for _, own in pairs for length in (1, own)])
    tiled = spaced.broadcast_to(tuple(length for pair in pairs for length in pair))
    return tiled.reshape([count * own for count, own in pairs])


def repeat(
    x: Any, repeats: Any, /, *, axis: int | None = None, out: Any = None, stream: Stream | None = None
) -> Array:
    """Each slice along `axis`, or each element for None, `repeats` times over.

    `repeats` is a number, or has one for each slice. Then the call waits for the result's size.
    """
    given = integers("repeats", repeats)
    (source,) = on_common_device({"x": x}, out, stream)
    if axis is None or not source.ndim:
        source = reshaped(source, (source.size,), stream)
    axis = within("axis", 0 if axis is None else axis, source.ndim)
    if given.shape not in ((), (1,), (source.shape[axis],)):
        raise BadValue(f"repeats has shape {given.shape}; expected one number, or {source.shape[axis]}")
    least, most = extremes(given, stream)
    if least < 0:
        raise BadValue(f"repeats holds {least}; expected no negative numbers")
    if least == most:
        return _repeated_evenly(source, most, axis, out=out, stream=stream)
    _, counts = on_common_device({"x": source, "repeats": given}, out, stream)
    ends = cumulative_sum(counts, dtype=INT64, stream=stream)
    return _repeated(source, ends, int(ends[-1]), axis, out=out, stream=stream)


@composite("x")
def _repeated_evenly(x: Array, count: int, axis: int) -> Array:
    before, (length, *after) = x.shape[:axis], x.shape[axis:]
    return (
        expand_dims(x, axis + 1)
        .broadcast_to((*before, length, count, *after))
        .reshape(*before, length * count, *after)
    )


@composite("x", "ends")
def _repeated(x: Array, ends: Array, length: int, axis: int) -> Array:
    return take(x, searchsorted(ends, Traced(graph.arange(length)), side="right"), axis, mode="clip")
