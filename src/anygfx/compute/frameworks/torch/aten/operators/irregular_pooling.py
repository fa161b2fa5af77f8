"""Fractional pooling and unpooling, whose positions are data and so form no band."""

from __future__ import annotations

import math
from typing import Any

import torch

from anygfx.compute.frameworks.torch.aten.arguments import Sizes, computed_in
from anygfx.compute.frameworks.torch.aten.bands import read
from anygfx.compute.frameworks.torch.aten.operators.pooling import maximum_and_index
from anygfx.compute.frameworks.torch.aten.registry import decomposition, lowering
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, equal, multiply, subtract
from anygfx.compute.ops.expressions.graph import cast, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64


@lowering("fractional_max_pool2d", "fractional_max_pool3d")
def _fractional_max_pool(
    x: Value, kernel_size: Sizes, output_size: Sizes, samples: Value
) -> tuple[Value, Value]:
    rank = len(output_size)
    planes, ndim = x.shape[:-rank], x.ndim + rank
    samples = views.sliced(samples, 0, range(math.prod(planes[:-1])))
    samples = cast(views.reshape(samples, (*planes, *[1] * 2 * rank, rank)), computed_in(x.dtype))
    positions = []
    for axis, taps, count in zip(range(-rank, 0), kernel_size, output_size, strict=True):
        # PyTorch's samples are for the width and the height, or for the depth, the height and the width.
        sample = views.select(samples, ndim, -1 - axis if rank == 2 else rank + axis)
        room, result = x.shape[axis] - taps, views.along(graph.arange(count), x.ndim + axis, ndim)
        step = room / max(count - 1, 1)
        start = subtract(
            *(cast(multiply(at, step), INT64) for at in (add(cast(result, sample.dtype), sample), sample))
        )
        start = where(equal(result, count - 1), room, start)
        positions.append(add(start, views.along(graph.arange(taps), ndim + axis, ndim)))
    return maximum_and_index(x, read(x, positions), positions)


@decomposition("fractional_max_pool2d_backward", "fractional_max_pool3d_backward")
def _fractional_gradient(
    grad: torch.Tensor, x: torch.Tensor, kernel_size: Sizes, output_size: Sizes, indices: torch.Tensor
) -> torch.Tensor:
    first = -len(output_size)
    planes = x.new_zeros(x.shape).flatten(first)
    return planes.scatter_add(-1, indices.flatten(first), grad.flatten(first)).view(x.shape)


@decomposition("max_unpool2d", "max_unpool3d")
def _max_unpool(x: torch.Tensor, indices: torch.Tensor, output_size: Sizes, *_: Any) -> torch.Tensor:
    """PyTorch's decomposition lets an index that is out of range write to the next plane."""
    if indices.shape != x.shape or indices.dtype != torch.int64:
        raise RuntimeError(f"Expected int64 indices of shape {list(x.shape)}, but got {list(indices.shape)}")
    first = -len(output_size)
    planes = x.new_zeros((*x.shape[:first], math.prod(output_size)))
    return planes.scatter(-1, indices.flatten(first), x.flatten(first)).unflatten(-1, output_size)
