"""`gather`, `index_select` and `take`. `x[indices]` is in `advanced_indexing`."""

from __future__ import annotations

from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import axis_of, with_axis
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.positions import unravelled
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT32, INT64


def checked_index(index: Value, length: int, wraps: bool = False) -> Value:
    if index.dtype not in (INT32, INT64):
        raise RuntimeError(f"Expected dtype int32 or int64 for index, but got {index.dtype}")
    return graph.checked_index(index, length, wraps)


@lowering("index_select", checks_arguments=True)
def _index_select(x: Value, dim: int, index: Value) -> Value:
    axis, source = axis_of(dim, x.ndim), with_axis(x)
    if index.ndim > 1 or (not x.ndim and index.size != 1):
        raise IndexError("index_select(): Index is supposed to be a vector, or one index into a scalar")
    taken = graph.take(source, checked_index(with_axis(index), source.shape[axis]), axis)
    return taken if x.ndim else views.reshape(taken, ())


def check_index_shape(operator: str, x: Value, axis: int, index: Value) -> None:
    if index.ndim != x.ndim:
        raise RuntimeError(
            f"{operator}(): Index tensor must have the same number of dimensions as self tensor"
        )
    if any(index.shape[other] > x.shape[other] for other in range(x.ndim) if other != axis):
        raise RuntimeError(
            f"{operator}(): Expected index {list(index.shape)} to be no larger than self {list(x.shape)} "
            f"apart from dimension {axis}"
        )


@lowering("gather", checks_arguments=True)
def _gather(x: Value, dim: int, index: Value, **_: Any) -> Value:
    axis, source, places = axis_of(dim, x.ndim), with_axis(x), with_axis(index)
    if not index.size:
        return graph.full(index.shape, 0, x.dtype)
    check_index_shape("gather", source, axis, places)
    return views.reshape(
        graph.take_along(source, checked_index(places, source.shape[axis]), axis), index.shape
    )


@lowering("take", checks_arguments=True)
def _take(x: Value, index: Value) -> Value:
    source = with_axis(x)
    return graph.gather(source, unravelled(checked_index(index, x.size, wraps=True), source.shape))
