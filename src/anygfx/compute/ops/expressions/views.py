"""Views of values. They cost nothing: each ends up in the strides with which a kernel reads its operands.

Axes count from 0, and callers have checked them.
"""

from __future__ import annotations

from collections.abc import Sequence

from anygfx._support.errors import BadValue
from anygfx.compute.ops.expressions.nodes import Pointwise, Value, View
from anygfx.compute.runtime.layout import Layout, Shape, dense_strides


def laid_out(value: Value, order: Sequence[int] | None = None) -> Value:
    """The same elements, packed with their axes in `order`, outermost first. The default is C's order."""
    return Pointwise("copy", (value,), value.shape, value.dtype, dense_strides(value.shape, order))


def permute(value: Value, order: Sequence[int]) -> Value:
    def picked(items: Shape) -> Shape:
        return tuple([items[axis] for axis in order])

    return View(value, picked(value.shape), lambda strides: (picked(strides), 0))


def move_axis(value: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(value.ndim) if axis != source]
    order.insert(destination, source)
    return permute(value, order)


def broadcast_to(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    if value.layout.broadcast(shape) is None:
        raise BadValue(f"shape {value.shape} does not broadcast to {shape}")
    added = (0,) * (len(shape) - value.ndim)

    def restride(strides: Shape) -> tuple[Shape, int]:
        kept = [0 if length == 1 else stride for length, stride in zip(value.shape, strides, strict=True)]
        return (*added, *kept), 0

    return View(value, shape, restride)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if result[axis] == 1:
                result[axis] = shape[axis]
            elif shape[axis] not in (1, result[axis]):
                raise BadValue(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return tuple(result)


def reshape(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    source_shape, dtype = value.shape, value.dtype

    def restride(strides: Shape) -> tuple[Shape, int] | None:
        layout = Layout(source_shape, strides, dtype).reshaped(shape)
        return layout and (layout.strides, 0)

    if Layout(shape, (), dtype).size != value.size:
        raise BadValue(f"shape {shape} does not hold the {value.size} elements of {source_shape}")
    return View(value if restride(value.strides) else laid_out(value), shape, restride)


def flatten(value: Value) -> Value:
    return reshape(value, (value.size,))


def squeeze(value: Value, axes: Sequence[int]) -> Value:
    """Drops `axes`, whose lengths are 1."""
    return permute(value, [axis for axis in range(value.ndim) if axis not in axes]) if axes else value


def unsqueeze(value: Value, axis: int) -> Value:
    shape = (*value.shape[:axis], 1, *value.shape[axis:])
    return View(value, shape, lambda strides: ((*strides[:axis], 0, *strides[axis:]), 0))


def along(vector: Value, axis: int, ndim: int) -> Value:
    """A vector as an array of `ndim` axes, so that it broadcasts along all but `axis`."""
    return reshape(vector, (1,) * axis + vector.shape + (1,) * (ndim - axis - 1))


def sliced(value: Value, axis: int, taken: range) -> Value:
    def restride(strides: Shape) -> tuple[Shape, int]:
        offset = taken.start * strides[axis] if taken else 0
        return _replaced(strides, axis, strides[axis] * taken.step), offset

    return View(value, _replaced(value.shape, axis, len(taken)), restride)


def select(value: Value, axis: int, position: int) -> Value:
    return squeeze(sliced(value, axis, range(position, position + 1)), (axis,))


def flip(value: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        value = sliced(value, axis, range(value.shape[axis])[::-1])
    return value


def windows(value: Value, axis: int, length: int, step: int) -> Value:
    """`axis` counts the sliding windows that fit, and a new last axis runs through each."""
    count = (value.shape[axis] - length) // step + 1

    def restride(strides: Shape) -> tuple[Shape, int]:
        return (*_replaced(strides, axis, strides[axis] * step), strides[axis]), 0

    return View(value, (*_replaced(value.shape, axis, count), length), restride)


def diagonal(value: Value, first: int, second: int, offset: int = 0) -> Value:
    """Drops the two axes, and adds a last one whose element i is at (i, i + offset) of them."""
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(value.shape[first] - row, value.shape[second] - column), 0)
    others = [axis for axis in range(value.ndim) if axis not in (first, second)]

    def restride(strides: Shape) -> tuple[Shape, int]:
        start = row * strides[first] + column * strides[second] if length else 0
        return (*(strides[axis] for axis in others), strides[first] + strides[second]), start

    return View(value, (*(value.shape[axis] for axis in others), length), restride)


def _replaced(items: Shape, axis: int, item: int) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])
