"""Softmax and its logarithm. Each is one kernel, which reads a row once."""

from __future__ import annotations

from anygfx.compute.frameworks.torch.aten.arguments import axes_of, require_kinds
from anygfx.compute.frameworks.torch.aten.operators.pointwise import to_precision_of
from anygfx.compute.frameworks.torch.aten.registry import lowering, trace_decompositions
from anygfx.compute.ops.expressions.arithmetic import multiply, subtract
from anygfx.compute.ops.expressions.graph import pointwise, reduce
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.views import laid_out
from anygfx.compute.runtime.dtypes import FLOAT32, DType

trace_decompositions("_softmax_backward_data _log_softmax_backward_data _safe_softmax")


def _exponentials(x: Value, dim: int, to_float: bool) -> tuple[Value, Value, Value, DType]:
    """The distances from each row's maximum, their exponentials, the sums of those, and the dtype."""
    require_kinds("softmax", x.dtype, "f")
    axes, dtype = axes_of(dim, x.ndim), FLOAT32 if to_float else x.dtype
    shifted = subtract(x, reduce("fmax", x, axes))
    powers = pointwise(to_precision_of("exp", dtype), shifted)
    return shifted, powers, reduce("add", powers, axes), dtype


@lowering("_softmax", checks_arguments=True)
def _softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    _, powers, total, dtype = _exponentials(x, dim, half_to_float)
    return laid_out(multiply(powers, pointwise("reciprocal", total), dtype=dtype))


@lowering("_log_softmax", checks_arguments=True)
def _log_softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    shifted, _, total, dtype = _exponentials(x, dim, half_to_float)
    return laid_out(subtract(shifted, pointwise("log", total), dtype=dtype))
