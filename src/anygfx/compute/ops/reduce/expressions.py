"""NumPy's reductions as expressions, whose kernels serve every length."""

from __future__ import annotations

import math

from anygfx._support.errors import BadValue
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.arithmetic import divide
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.views import squeeze
from anygfx.compute.ops.reduce.plan import OPERATIONS, arithmetic_types, checked_axes, result_dtype
from anygfx.compute.runtime.dtypes import DType, real_part
from anygfx.compute.runtime.layout import Shape


def reduced(x: Value, name: str, axis: Shape | None, keepdims: bool, dtype: DType | None) -> Value:
    """`name` is add, mul, avg, min or max."""
    axes = reduced_axes(name, x.shape, axis)
    dtype = result_dtype(name, x.dtype) if dtype is None else dtype
    widened, _ = arithmetic_types(name, x.dtype, dtype)
    total = graph.reduce(OPERATIONS[name].combine, graph.cast(x, widened), axes, keepdims)
    if name == "avg":
        total = _divided(total, math.prod([x.shape[axis] for axis in axes]))
    return graph.cast(total, dtype)


def position_of_extreme(x: Value, name: str, axis: Shape | None, keepdims: bool) -> Value:
    axes = reduced_axes(name, x.shape, axis)
    widened, _ = arithmetic_types(name, x.dtype, x.dtype)
    _, position = graph.first_extreme(OPERATIONS[name].combine, graph.cast(x, widened), axes)
    return position if keepdims else squeeze(position, axes)


def reduced_axes(name: str, shape: Shape, axis: Shape | None) -> Shape:
    axes = checked_axes(axis, len(shape))
    if OPERATIONS[name].selects and any(shape[index] == 0 for index in axes):
        raise BadValue(f"x has shape {shape}; {name} expects at least one element along axis {axes}")
    return axes


def _divided(total: Value, count: int) -> Value:
    """A NaN in one part of a complex number stays out of the other."""
    if total.dtype.kind != "c":
        return divide(total, count)
    real, imaginary = (
        divide(graph.pointwise(part, total, dtype=real_part(total.dtype)), count) for part in ("real", "imag")
    )
    return graph.pointwise("complex", real, imaginary, dtype=total.dtype)
