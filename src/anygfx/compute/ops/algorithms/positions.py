"""Between coordinates and flat positions in C order."""

from __future__ import annotations

from collections.abc import Sequence

from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.arithmetic import add, greater_equal, logical_and, multiply
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64
from anygfx.compute.runtime.layout import Shape, dense_strides


def ravelled(indices: Sequence[Value], lengths: Shape) -> Value:
    """The flat positions of coordinates. Where any coordinate is out of range, so is the position."""
    flat = graph.cast(indices[0], INT64)
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        index = graph.cast(index, INT64)
        is_inside = logical_and(greater_equal(flat, 0), graph.in_range(index, length))
        flat = graph.where(is_inside, add(multiply(flat, length), index), -1)
    return flat


def unravelled(positions: Value, shape: Shape) -> list[Value]:
    """The coordinates of flat positions, which are not negative."""
    coordinates = []
    for axis, (length, stride) in enumerate(zip(shape, dense_strides(shape), strict=True)):
        steps = positions if stride == 1 else graph.pointwise("truncated_divide", positions, stride)
        coordinates.append(graph.pointwise("fmod", steps, length) if axis else steps)
    return coordinates
