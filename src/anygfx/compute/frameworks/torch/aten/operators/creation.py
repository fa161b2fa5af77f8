"""Operators that make, fill or copy a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table

from anygfx.compute.frameworks.torch.aten.arguments import (
    Operand,
    check_broadcast,
    checked_shape,
    computed_in,
    default_float,
    dtype_or,
    order_of,
    result_type,
)
from anygfx.compute.frameworks.torch.aten.registry import decomposition, lowering, trace_decompositions
from anygfx.compute.frameworks.torch.aten.traced import Untraceable
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, multiply
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import BOOL, FLOAT64, INT64, DType, is_integer
from anygfx.compute.runtime.layout import Layout

trace_decompositions("eye eye.m logspace")


def fill_value(number: Operand, dtype: DType) -> Value:
    if isinstance(number, Value):
        if number.ndim:
            raise RuntimeError(
                f"a fill value must be a 0-dimensional tensor, but it has {number.ndim} dimensions"
            )
        return graph.cast(number, dtype)
    fits = dtype.kind == "c" or not number.imag
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = fits and (limits.min or -limits.max) <= number.real <= limits.max
    elif dtype != BOOL and math.isfinite(number.real):
        fits = fits and abs(number.real) <= torch.finfo(TORCH_DTYPES[dtype]).max
    if not fits and dtype != BOOL:
        raise RuntimeError(f"value cannot be converted to type {TORCH_DTYPES[dtype]} without overflow")
    return graph.constant(number, dtype)


@lowering("full", checks_arguments=True)
def _full(shape: Sequence[int], number: complex, *, dtype: torch.dtype | None = None, **_: Any) -> Value:
    return views.broadcast_to(fill_value(number, dtype_or(dtype, result_type(number))), checked_shape(shape))


@lowering("scalar_tensor", checks_arguments=True)
def _scalar_tensor(number: complex, *, dtype: torch.dtype | None = None, **_: Any) -> Value:
    return fill_value(number, dtype_or(dtype, default_float()))


@lowering("ones", checks_arguments=True)
def _ones(shape: Sequence[int], **options: Any) -> Value:
    return _full(shape, 1.0, **options)


@lowering("zeros", "_efficientzerotensor", checks_arguments=True)
@lowering("empty.memory_format", checks_arguments=True, only_in_traces=True)
def _zeros(shape: Sequence[int], memory_format: Any = None, **options: Any) -> Value:
    zeros = _full(shape, 0.0, **options)
    return views.laid_out(zeros, order_of(memory_format, zeros))


@lowering("empty_strided", checks_arguments=True, only_in_traces=True)
def _empty_strided(shape: Sequence[int], strides: Sequence[int], **options: Any) -> Value:
    zeros = _full(shape, 0.0, **options)
    layout = Layout(zeros.shape, tuple(strides), zeros.dtype)
    if not layout.is_dense():
        raise Untraceable("a new tensor has gaps")
    return views.laid_out(zeros, layout.memory_order())


@lowering("empty_permuted", checks_arguments=True, only_in_traces=True)
def _empty_permuted(shape: Sequence[int], order: Sequence[int], **options: Any) -> Value:
    return views.laid_out(_full(shape, 0.0, **options), order)


@lowering("full_like", checks_arguments=True, only_in_traces=True)
@lowering("empty_like", "zeros_like", checks_arguments=True, only_in_traces=True)
def _full_like(
    like: Value, number: complex = 0, *, dtype: Any = None, memory_format: Any = None, **_: Any
) -> Value:
    filled = views.broadcast_to(fill_value(number, dtype_or(dtype, like.dtype)), like.shape)
    return views.laid_out(filled, order_of(memory_format, like))


@lowering("fill.Scalar", "fill.Tensor", checks_arguments=True)
@lowering("fill_.Scalar", "fill_.Tensor", "zero_", checks_arguments=True)
def _fill(x: Value, number: Operand = 0) -> Value:
    return views.broadcast_to(fill_value(number, x.dtype), x.shape)


@lowering("masked_fill.Scalar", "masked_fill.Tensor", checks_arguments=True)
def _masked_fill(x: Value, mask: Value, number: Operand) -> Value:
    if mask.dtype != BOOL:
        raise RuntimeError(f"masked_fill only supports boolean masks, but got mask with dtype {mask.dtype}")
    check_broadcast(x, mask)
    return views.laid_out(graph.where(mask, fill_value(number, x.dtype), x))


@lowering("arange", "arange.start", "arange.start_step", checks_arguments=True)
def _arange(*bounds: float, dtype: torch.dtype | None = None, **_: Any) -> Value:
    if dtype == torch.int64 and all(map(math.isfinite, bounds)):
        bounds = tuple(map(int, bounds))  # PyTorch counts the elements in this one type
    start, end, step = (*((0, *bounds) if len(bounds) == 1 else bounds), 1)[:3]
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange can't go from {start} to {end} in steps of {step}")
    is_whole = all(isinstance(bound, int) for bound in bounds)
    result = dtype_or(dtype, INT64 if is_whole else default_float())
    if is_whole:
        return graph.cast(
            graph.arange(len(range(int(start), int(end), int(step))), INT64, int(start), int(step)), result
        )
    count = math.ceil((end - start) / step)
    if is_integer(result):
        return graph.cast(graph.arange(count, INT64, int(start), int(step)), result)
    values = add(multiply(graph.cast(graph.arange(count), FLOAT64), step), start)
    return graph.cast(graph.cast(values, computed_in(result)), result)


@decomposition("linspace")
def _linspace(start: complex, end: complex, steps: int, **options: Any) -> torch.Tensor:
    """PyTorch's kernels convert the ends to an integer type first, and its decomposition doesn't."""
    spaced = decomposition_table[torch.ops.aten.linspace.default]
    if not is_integer(dtype_or(options.get("dtype"), default_float())):
        return spaced(start, end, steps, **options)
    exact = spaced(int(start.real), int(end.real), steps, **options | {"dtype": torch.float64})
    return exact.to(options["dtype"])


@lowering("lift_fresh_copy", checks_arguments=True)
@lowering("clone", "_to_copy", checks_arguments=True, only_in_traces=True)
def _clone(x: Value, *, dtype: torch.dtype | None = None, memory_format: Any = None, **_: Any) -> Value:
    return views.laid_out(graph.cast(x, dtype_or(dtype, x.dtype)), order_of(memory_format, x))


@lowering("copy_", checks_arguments=True, only_in_traces=True)
@lowering("copy", checks_arguments=True, only_in_traces=True)
def _copy(x: Value, source: Value, non_blocking: bool = False) -> Value:
    check_broadcast(x, source)
    return views.broadcast_to(graph.cast(source, x.dtype), x.shape)
