"""Operators on the elements at which a mask is true. Those whose shape depends on it wait for one count."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import check_broadcast
from anygfx.compute.frameworks.torch.aten.planned import planned
from anygfx.compute.frameworks.torch.aten.registry import kernel, lowering
from anygfx.compute.ops.algorithms.positions import unravelled
from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.algorithms.searching import repeated_positions
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import less, less_equal, logical_and, subtract
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import BOOL, INT64


def _stretched(operator: str, x: Value, mask: Value) -> tuple[Value, Value]:
    if mask.dtype != BOOL:
        raise RuntimeError(f"{operator}: expected BoolTensor for mask, but got dtype {mask.dtype}")
    check_broadcast(x, mask)
    shape = views.broadcast_shapes(x.shape, mask.shape)
    return views.broadcast_to(x, shape), views.broadcast_to(mask, shape)


@lowering("nonzero_static", checks_arguments=True)
def _nonzero_static(x: Value, *, size: int, fill_value: int = -1) -> Value:
    if size < 0:
        raise RuntimeError("nonzero_static: 'size' must be an non-negative integer")
    if not x.ndim or not x.size:
        return graph.full((size, x.ndim), fill_value, INT64)
    positions = views.unsqueeze(repeated_positions(graph.cast(x, BOOL), size), 1)
    coordinates = unravelled(positions, x.shape)
    return graph.concatenate([graph.where(less(positions, x.size), c, fill_value) for c in coordinates], 1)


@kernel("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    return torch.nonzero_static(x, size=int(torch.count_nonzero(x)))


@planned
def _select(x: Value, mask: Value, count: int) -> Value:
    x, mask = _stretched("masked_select", x, mask)
    return graph.gather(views.flatten(x), [repeated_positions(mask, count)])


@planned
def _count_selected(x: Value, mask: Value) -> Value:
    _, mask = _stretched("masked_select", x, mask)
    return graph.reduce("add", graph.cast(mask, INT64), range(mask.ndim), keepdims=False)


@kernel("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    return _select(x, mask, int(_count_selected(x, mask)))


@lowering("masked_scatter", checks_arguments=True)
def _masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    x, mask = _stretched("masked_scatter", x, mask)
    if x.dtype != source.dtype:
        raise RuntimeError(
            f"masked_scatter: expected self and source to have same dtypes: {x.dtype} and {source.dtype}"
        )
    used = views.reshape(scan("add", views.flatten(mask), 0, INT64), x.shape)
    suffices = graph.checked(
        less_equal(used, source.size), "Number of elements of source < number of ones in mask."
    )
    taken = graph.gather(views.flatten(source), [subtract(used, 1)])
    return views.laid_out(graph.where(logical_and(mask, suffices), taken, x))


@lowering("masked_scatter_backward", checks_arguments=True)
def _masked_scatter_backward(gradient: Value, mask: Value, shape: Sequence[int]) -> Value:
    gradient, mask = _stretched("masked_scatter_backward", gradient, mask)
    positions = repeated_positions(mask, math.prod(shape))
    taken = graph.gather(views.flatten(gradient), [positions])
    return views.reshape(graph.where(less(positions, mask.size), taken, 0), tuple(shape))
