"""Embeddings and their gradients."""

from __future__ import annotations

from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import computed_in
from anygfx.compute.frameworks.torch.aten.operators.gathers import checked
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.scatters import accumulate, count_labels, repeated
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import divide, maximum, not_equal
from anygfx.compute.ops.expressions.nodes import Value


@lowering("embedding", checks_arguments=True)
def _embedding(weight: Value, index: Value, *_: Any) -> Value:
    if weight.ndim != 2:
        raise RuntimeError("'weight' must be 2-D")
    rows = views.unsqueeze(checked(index, weight.shape[0]), index.ndim)
    return graph.gather(weight, [rows, graph.arange(weight.shape[1])])


def _without_padding(index: Value, count: int, padding: int) -> Value:
    rows = checked(views.flatten(index), count)
    return graph.where(not_equal(rows, padding), rows, -1)


@lowering("embedding_dense_backward", checks_arguments=True)
def _embedding_backward(gradient: Value, index: Value, count: int, padding: int, by_frequency: bool) -> Value:
    rows, width = _without_padding(index, count, padding), gradient.shape[-1]
    dtype = computed_in(gradient.dtype) if by_frequency else gradient.dtype
    sums = accumulate(
        "add", repeated((count, width), 0, dtype), 0, rows, views.reshape(gradient, (index.size, width))
    )
    if by_frequency:
        sums = divide(sums, views.unsqueeze(graph.cast(maximum(count_labels(rows, count), 1), dtype), 1))
    return graph.cast(sums, gradient.dtype)
