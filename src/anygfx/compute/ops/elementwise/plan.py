"""Element-wise functions: NumPy's type rules."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anygfx._support.errors import BadType
from anygfx.compute.array.data_types import finfo
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.arithmetic import add, equal, less, maximum, multiply, subtract
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import WIDEST_ACCESS

# A Python int, float or complex has no precision of its own: it takes the other operand's.
OperandType = DType | type[int] | type[float] | type[complex]

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_REAL_ONLY = COMPARISONS - {"equal", "not_equal"} | {"minimum", "maximum", "fmin", "fmax"}
# For a formula that is no ufunc, or a different one, the ufunc that has its types.
_TYPED_LIKE = {
    **dict.fromkeys(["real", "imag"], "absolute"),
    **dict.fromkeys(["sigmoid", "rsqrt"], "exp"),
    "erf": "cbrt",
    "rint": "conjugate",
}


class Signature(NamedTuple):
    formula: str  # in kernels/thread/formulas.h
    casts: tuple[DType, ...]  # what each operand becomes first
    result: DType


@functools.cache
def signature_of(function: str, *types: OperandType) -> Signature:
    """NumPy's rules. bfloat16 follows those of float16, and the two together give float32."""
    names = {dtype.name for dtype in types if isinstance(dtype, np.dtype)}
    if "bfloat16" not in names:
        return _numpy_signature(function, types)
    stand_in = dtypes.FLOAT32 if "float16" in names else dtypes.FLOAT16
    bfloat16 = dtypes.bfloat16()
    formula, casts, result = _numpy_signature(
        function,
        [stand_in if isinstance(dtype, np.dtype) and dtype == bfloat16 else dtype for dtype in types],
    )
    *restored, result = (bfloat16 if dtype == dtypes.FLOAT16 else dtype for dtype in (*casts, result))
    return Signature(formula, tuple(restored), result)


def _numpy_signature(function: str, types: Sequence[OperandType]) -> Signature:
    if function == "where":
        result = np.result_type(*(dtype if isinstance(dtype, np.dtype) else dtype() for dtype in types[1:]))
        return Signature(function, (dtypes.BOOL, result, result), result)
    if function.startswith("logical"):
        return Signature(function, (dtypes.BOOL,) * len(types), dtypes.BOOL)
    spelled = " and ".join(str(dtype) if isinstance(dtype, np.dtype) else dtype.__name__ for dtype in types)
    try:
        *casts, result = getattr(np, _TYPED_LIKE.get(function, function)).resolve_dtypes((*types, None))
    except TypeError:
        on_bits = function == "invert" or "shift" in function or "bitwise" in function
        expected = (
            "integers of a common type" if on_bits else "real numbers" if "complex" in spelled else "numbers"
        )
        raise BadType(f"{function} does not take {spelled}; expected {expected}") from None
    if function in _REAL_ONLY and casts[0].kind == "c":
        raise BadType(f"{function} does not take {spelled}; expected real types")
    formula = "logical_not" if function == "invert" and result == dtypes.BOOL else function
    return Signature(
        formula, tuple(dtypes.as_dtype("x", dtype) for dtype in casts), dtypes.as_dtype("x", result)
    )


def is_same_kind(source: DType, target: DType) -> bool:
    """Whether NumPy's `same_kind` rule lets `source` be stored as `target`."""
    source, target = (dtypes.FLOAT16 if dtype.kind == "V" else dtype for dtype in (source, target))
    return np.can_cast(source, target, "same_kind")


def applied(signature: Signature, operands: Sequence[Value]) -> Value:
    casts = (graph.cast(operand, dtype) for operand, dtype in zip(operands, signature.casts, strict=True))
    if signature.formula == "nextafter" and signature.result.itemsize == 2:
        return _next_narrow_float(*casts)
    return graph.pointwise(signature.formula, *casts, dtype=signature.result)


def _next_narrow_float(start: Value, goal: Value) -> Value:
    """Formulas see float32, whose steps are too fine. 5/8 of a relative step rounds to just one step."""
    limits, size = finfo(start.dtype), graph.pointwise("absolute", start)
    step = maximum(multiply(size, 0.625 * limits.eps), limits.smallest_normal * limits.eps)
    moved = graph.where(less(start, goal), add(start, step), subtract(start, step))
    moved = graph.where(graph.pointwise("isinf", start), limits.max, moved)
    moved = graph.pointwise("copysign", moved, graph.where(equal(start, 0), goal, start))
    moved = graph.where(equal(start, goal), goal, moved)
    moved = graph.where(graph.pointwise("isnan", goal), goal, moved)
    return graph.pointwise("cast", moved, dtype=start.dtype)


def plan_clear(plan: Plan, out: Tensor) -> None:
    plan_store(plan, graph.full(out.shape, 0, out.dtype), out)


def cleared_temporary(plan: Plan, count: int, dtype: DType) -> Tensor:
    """At least `count` zeros. One kernel clears them whatever their number and type."""
    words = plan.temporary((divide_up(count * dtype.itemsize, WIDEST_ACCESS) * 4,), dtypes.UINT32)
    plan_clear(plan, words)
    return words.viewed(words.layout._replace(shape=(count,), dtype=dtype))
