"""Functions that give views, and so take no `out=` or `stream=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anygfx._support.errors import BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.expressions import views
from anygfx.compute.ops.operands import numbered, on_common_device, on_device
from anygfx.compute.ops.reduce.functions import Axes
from anygfx.compute.ops.reduce.plan import checked_axes
from anygfx.compute.runtime.buffer import layout_of
from anygfx.compute.runtime.layout import Shape, as_integers, checked_shape, resolved_shape, within

_ALL = slice(None)


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """The shape to which all of `shapes` broadcast."""
    return views.broadcast_shapes(*map(checked_shape, shapes))


def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Views of the arrays, all in the shape to which they broadcast."""
    placed = on_common_device(numbered(arrays), None, None) if arrays else []
    shape = broadcast_shapes(*(array.shape for array in placed))
    return tuple(array.broadcast_to(shape) for array in placed)


def broadcast_to(x: Any, /, shape: Sequence[int]) -> Array:
    """A view of `x`, stretched to `shape`."""
    return on_device("x", x).broadcast_to(checked_shape(shape))


def expand_dims(x: Any, /, axis: int | tuple[int, ...] = 0) -> Array:
    """A view with new axes of length 1, at these places in the result."""
    array, added = on_device("x", x), as_integers("axis", axis)
    ndim = array.ndim + len(added)
    axes = checked_axes(added, ndim)
    return array[tuple(None if place in axes else _ALL for place in range(ndim))]


def squeeze(x: Any, /, axis: int | tuple[int, ...]) -> Array:
    """A view without these axes, whose lengths are 1."""
    array = on_device("x", x)
    axes = axes_of(array, axis)
    if any(array.shape[place] != 1 for place in axes):
        raise BadValue(f"x has shape {array.shape}; expected a length of 1 along axis {axis}")
    return array[tuple(0 if place in axes else _ALL for place in range(array.ndim))]


def flip(x: Any, /, *, axis: Axes = None) -> Array:
    """A view in which the elements along `axis` are reversed."""
    array = on_device("x", x)
    axes = axes_of(array, axis)
    return array[tuple(slice(None, None, -1) if place in axes else _ALL for place in range(array.ndim))]


def permute_dims(x: Any, /, axes: Sequence[int]) -> Array:
    """A view with the axes in this order."""
    return on_device("x", x).transpose(as_integers("axes", axes))


def matrix_transpose(x: Any, /) -> Array:
    """A view with the last two axes swapped."""
    return on_device("x", x).mT


def moveaxis(x: Any, source: int | tuple[int, ...], destination: int | tuple[int, ...], /) -> Array:
    """A view in which the axes `source` are at `destination`, and the others keep their order."""
    array = on_device("x", x)
    moved, places = (
        [within(name, axis, array.ndim) for axis in as_integers(name, given)]
        for name, given in (("source", source), ("destination", destination))
    )
    if not len(moved) == len(places) == len(set(moved)) == len(set(places)):
        raise BadValue(f"source is {source} and destination is {destination}; expected as many distinct axes")
    order = [axis for axis in range(array.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return array.transpose(order)


def reshape(x: Any, /, shape: Sequence[int], *, copy: bool | None = None) -> Array:
    """A view where the strides allow one, else a copy. `copy` insists on either. One length may be -1."""
    array = on_device("x", x)
    lengths = resolved_shape(shape, array.shape)
    if copy is False and layout_of(array).reshaped(lengths) is None:
        raise BadValue(f"x has strides {array.strides}, so shape {lengths} needs a copy; expected copy=None")
    return (array.copy() if copy else array).reshape(lengths)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view of each slice along `axis`."""
    return tuple(moveaxis(x, axis, 0))


def axes_of(x: Array, axis: Axes) -> Shape:
    """Distinct axes of `x`, in rising order and counted from 0. None stands for all."""
    return checked_axes(None if axis is None else as_integers("axis", axis), x.ndim)


def part_along(x: Array, axis: int, part: slice) -> Array:
    return x[(*[_ALL] * axis, part)]


def require_matrices(x: Array) -> None:
    if x.ndim < 2:
        raise BadValue(f"x has shape {x.shape}; expected at least 2 axes")
