"""Views inside a trace, and the operators that only rearrange elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from anygfx.compute.frameworks.torch.aten.arguments import axes_of, axis_of, result_type, suggested_order
from anygfx.compute.frameworks.torch.aten.registry import lowering, trace_decompositions
from anygfx.compute.frameworks.torch.aten.traced import Untraceable
from anygfx.compute.frameworks.torch.device.dtypes import numpy_dtype
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import negative
from anygfx.compute.ops.expressions.nodes import Reinterpreted, Value
from anygfx.compute.runtime.dtypes import real_part
from anygfx.compute.runtime.layout import Layout

trace_decompositions(
    "repeat stack select_backward diagonal_backward diag_embed pixel_shuffle pixel_unshuffle"
)


@lowering("alias", "detach", "lift_fresh", checks_arguments=True)
def _alias(x: Value) -> Value:
    return x


@lowering("view", "_reshape_alias", checks_arguments=True)
@lowering("_unsafe_view", checks_arguments=True, only_in_traces=True)
def _view(x: Value, shape: Sequence[int], *_: Any) -> Value:
    known = math.prod(length for length in shape if length != -1)
    return views.reshape(x, tuple(x.size // max(known, 1) if length == -1 else length for length in shape))


@lowering("permute", checks_arguments=True)
def _permute(x: Value, dims: Sequence[int]) -> Value:
    order = [axis_of(dim, x.ndim) for dim in dims]
    if sorted(order) != list(range(x.ndim)):
        raise RuntimeError(f"permute: {list(dims)} is no ordering of {x.ndim} dimensions")
    return views.permute(x, order)


@lowering("t", "transpose.int", checks_arguments=True)
def _transpose(x: Value, first: int = 0, second: int = -1) -> Value:
    swaps = {axis_of(first, x.ndim): axis_of(second, x.ndim), axis_of(second, x.ndim): axis_of(first, x.ndim)}
    return views.permute(x, [swaps.get(axis, axis) for axis in range(x.ndim)])


@lowering("expand", checks_arguments=True)
def _expand(x: Value, shape: Sequence[int], *, implicit: bool = False) -> Value:
    lengths = (x.shape[axis] if length == -1 else length for axis, length in enumerate(shape, -len(shape)))
    return views.broadcast_to(x, tuple(lengths))


@lowering("squeeze", "squeeze.dim", "squeeze.dims", checks_arguments=True)
def _squeeze(x: Value, dims: int | Sequence[int] | None = None) -> Value:
    axes = () if dims == [] else axes_of(dims, x.ndim)
    return views.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


@lowering("unsqueeze", checks_arguments=True)
def _unsqueeze(x: Value, dim: int) -> Value:
    return views.unsqueeze(x, axis_of(dim, x.ndim + 1))


@lowering("slice.Tensor", checks_arguments=True)
def _slice(x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    if step <= 0:
        raise RuntimeError("slice step must be positive")
    axis = axis_of(dim, x.ndim)
    return views.sliced(x, axis, range(x.shape[axis])[start:end:step])


@lowering("select.int", checks_arguments=True)
def _select(x: Value, dim: int, index: int) -> Value:
    axis = axis_of(dim, x.ndim)
    if not x.ndim or not -x.shape[axis] <= index < x.shape[axis]:
        raise IndexError(
            f"select(): index {index} out of range for tensor of size {list(x.shape)} at dimension {dim}"
        )
    return views.select(x, axis, index % x.shape[axis])


@lowering("split_with_sizes", checks_arguments=True)
def _split_with_sizes(x: Value, lengths: Sequence[int], dim: int = 0) -> list[Value]:
    axis = axis_of(dim, x.ndim)
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise RuntimeError(
            f"split_with_sizes expects split_sizes to sum exactly to {x.shape[axis]}, but got {lengths}"
        )
    ends = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [views.sliced(x, axis, range(*pair)) for pair in ends]


@lowering("diagonal", checks_arguments=True)
def _diagonal(x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    axes = axis_of(first, x.ndim), axis_of(second, x.ndim)
    if axes[0] == axes[1]:
        raise RuntimeError(f"diagonal dimensions cannot be identical {first}, {second}")
    return views.diagonal(x, *axes, offset)


@lowering("unfold")
def _unfold(x: Value, dim: int, length: int, step: int) -> Value:
    if not x.ndim:
        return views.broadcast_to(x, (length,))
    return views.windows(x, axis_of(dim, x.ndim), length, step)


@lowering("view.dtype", checks_arguments=True)
def _view_dtype(x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise Untraceable("a view changes the size of the elements")
    return Reinterpreted(x, Layout(x.shape, x.strides, numpy_dtype(dtype)), 0)


@lowering("view_as_real")
def _view_as_real(x: Value) -> Value:
    strides = (*(2 * stride for stride in x.strides), 1)
    return Reinterpreted(x, Layout((*x.shape, 2), strides, real_part(x.dtype)), 0)


@lowering("view_as_complex")
def _view_as_complex(x: Value) -> Value:
    parts = (views.select(x, x.ndim - 1, part) for part in (0, 1))
    return graph.pointwise("complex", *parts, dtype=result_type(x, 1j))


@lowering("_conj", checks_arguments=True)
def _conj(x: Value) -> Value:
    return graph.pointwise("conjugate", x)


@lowering("_neg_view", checks_arguments=True)
def _neg_view(x: Value) -> Value:
    return negative(x)


@lowering("flip", checks_arguments=True)
def _flip(x: Value, dims: Sequence[int]) -> Value:
    return views.flip(x, axes_of(dims, x.ndim) if dims else ())


@lowering("cat", checks_arguments=True)
def _cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    if not tensors or not all(tensor.ndim for tensor in tensors):
        raise RuntimeError("torch.cat(): expected a non-empty list of tensors, none of them zero-dimensional")
    dtype = result_type(*tensors)
    # For the sake of old programs, PyTorch lets an empty vector join tensors of any shape.
    parts = [tensor for tensor in tensors if tensor.shape != (0,)] or [tensors[0]]
    first = parts[0].shape
    axis = axis_of(dim, len(first)) if first != (0,) else 0
    for part in parts:
        if part.ndim != len(first) or (*part.shape[:axis], first[axis], *part.shape[axis + 1 :]) != first:
            raise RuntimeError(
                f"Sizes of tensors must match except in dimension {axis}, but got {list(first)} and "
                f"{list(part.shape)}"
            )
    orders = {suggested_order(part) for part in parts}
    order = orders.pop() if len(orders) == 1 else None
    return graph.concatenate([graph.cast(part, dtype) for part in parts], axis, order)


@lowering("constant_pad_nd")
def _constant_pad(x: Value, pad: Sequence[int], value: complex = 0) -> Value:
    widths = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    return views.laid_out(graph.padded(x, widths, graph.constant(value, x.dtype)), suggested_order(x))


@lowering("slice_scatter")
def _slice_scatter(base: Value, part: Value, *where: Any) -> Value:
    return graph.updated(base, lambda whole: _slice(whole, *where), part)


@lowering("slice_backward")
def _slice_backward(grad: Value, shape: Sequence[int], dim: int, *where: Any) -> Value:
    axis = axis_of(dim, len(shape))
    taken, half = range(shape[axis])[slice(*where)], grad.shape[axis]
    if half and shape[axis] == 2 * half and taken in (range(half), range(half, 2 * half)):
        zeros = views.laid_out(graph.full(grad.shape, 0, grad.dtype))
        return graph.concatenate([zeros, grad] if taken.start else [grad, zeros], axis)
    return _slice_scatter(views.laid_out(graph.full(tuple(shape), 0, grad.dtype)), grad, dim, *where)


@lowering("select_scatter")
def _select_scatter(base: Value, part: Value, dim: int, index: int) -> Value:
    return graph.updated(base, lambda whole: _select(whole, dim, index), part)


@lowering("diagonal_scatter")
def _diagonal_scatter(base: Value, part: Value, *where: int) -> Value:
    return graph.updated(base, lambda whole: _diagonal(whole, *where), part)
