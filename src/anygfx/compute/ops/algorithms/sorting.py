"""Stable sorting and top-k. A NaN is greater than every number."""

from __future__ import annotations

import math

from anygfx.compute.ops.axes import power_of_two_above
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, multiply, subtract
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.sort import plan_sort
from anygfx.compute.runtime.dtypes import INT64
from anygfx.compute.runtime.layout import dense

_LONGEST_SORTED_WHOLE = 4096  # one workgroup sorts such a line
_SHORTEST_BLOCK = 8


def sort(x: Value, axis: int, descending: bool = False) -> tuple[Value, Value]:
    """The elements in order, and where each came from."""
    if not x.size:
        return x, graph.full(x.shape, 0, INT64)
    if descending:
        ordered, origins = (views.flip(part, [axis]) for part in sort(views.flip(x, [axis]), axis))
        return ordered, subtract(x.shape[axis] - 1, origins)
    lines = views.laid_out(views.move_axis(x, axis, x.ndim - 1))
    ordered, origins = graph.call(_plan_sort, [lines], lines.layout, dense(lines.shape, INT64))
    return views.move_axis(ordered, x.ndim - 1, axis), views.move_axis(origins, x.ndim - 1, axis)


def _plan_sort(plan: Plan, lines: Tensor, ordered: Tensor, origins: Tensor) -> None:
    plan_sort(plan, lines, len(lines.shape) - 1, ordered, origins)


def top_k(x: Value, count: int, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The first `count` of what `sort` gives, though ties may fall otherwise."""
    length = x.shape[axis]
    block = power_of_two_above(math.isqrt(length // max(count, 1)))
    if length <= _LONGEST_SORTED_WHOLE or block < _SHORTEST_BLOCK or not count or not x.size:
        best, origins = (views.sliced(part, axis, range(count)) for part in sort(x, axis, largest))
        return best, origins
    places = _candidates(views.move_axis(x, axis, x.ndim - 1), count, block, largest)
    places = views.move_axis(places, x.ndim - 1, axis)
    best, origins = top_k(graph.take_along(x, places, axis), count, axis, largest)
    return best, graph.take_along(places, origins, axis)


def _candidates(lines: Value, count: int, block: int, largest: bool) -> Value:
    """The best elements lie in the `count` blocks whose own best are best, or after the last whole block."""
    *batch, length = lines.shape
    last, covered = len(batch), length // block * block
    extremes = graph.reduce(
        "maximum" if largest else "fmin", views.windows(lines, last, block, block), [last + 1], keepdims=False
    )
    _, blocks = top_k(extremes, count, last, largest)
    places = add(multiply(views.unsqueeze(blocks, last + 1), block), graph.arange(block))
    rest = views.broadcast_to(graph.arange(length - covered, start=covered), (*batch, length - covered))
    return graph.concatenate([views.reshape(places, (*batch, count * block)), rest], last)
