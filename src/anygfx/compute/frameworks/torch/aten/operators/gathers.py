"""Operators that read a tensor at indices."""

from __future__ import annotations

from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import axis_of
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT32, INT64


def checked(index: Value, length: int, wraps: bool = False) -> Value:
    if index.dtype not in (INT32, INT64):
        raise RuntimeError(f"Expected dtype int32 or int64 for index, but got {index.dtype}")
    return graph.checked_index(index, length, wraps)


def along_axis(shape: tuple[int, ...], axis: int, index: Value) -> list[Value]:
    """The indices that take `index` along `axis`, and an element's own coordinates along the others."""
    return [index if other == axis else graph.coordinate(shape, other) for other in range(len(shape))]


@lowering("index_select", checks_arguments=True)
def _index_select(x: Value, dim: int, index: Value) -> Value:
    axis = axis_of(dim, x.ndim)
    if index.ndim > 1 or (not x.ndim and index.size != 1):
        raise IndexError("index_select(): Index is supposed to be a vector, or one index into a scalar")
    source = x if x.ndim else views.unsqueeze(x, 0)
    shape = (*source.shape[:axis], index.size, *source.shape[axis + 1 :])
    places = views.along(checked(views.reshape(index, (index.size,)), source.shape[axis]), axis, source.ndim)
    return views.reshape(graph.gather(source, along_axis(shape, axis, places)), shape if x.ndim else ())


@lowering("embedding", checks_arguments=True)
def _embedding(weight: Value, index: Value, *_: Any) -> Value:
    if weight.ndim != 2:
        raise RuntimeError("'weight' must be 2-D")
    rows = views.unsqueeze(checked(index, weight.shape[0]), index.ndim)
    return graph.gather(weight, [rows, graph.arange(weight.shape[1])])


@lowering("gather")
def _gather(x: Value, dim: int, index: Value, **_: Any) -> Value:
    if not index.size:
        return graph.full(index.shape, 0, x.dtype)
    source, places = (value if value.ndim else views.unsqueeze(value, 0) for value in (x, index))
    axis = axis_of(dim, x.ndim)
    indices = along_axis(places.shape, axis, checked(places, source.shape[axis]))
    return views.reshape(graph.gather(source, indices), index.shape)
