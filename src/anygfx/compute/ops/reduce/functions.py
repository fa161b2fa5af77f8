"""Reductions under NumPy's names, and MIOpen's general form."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, overload

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.axes import kept_shape
from anygfx.compute.ops.call import Operation, real_number
from anygfx.compute.ops.expressions.loop_nest import split_of
from anygfx.compute.ops.expressions.nodes import Input
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.expressions.terms import Allocation, leaf, whole
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import ONE, Plan, Scalar, Tensor
from anygfx.compute.ops.reduce.expressions import position_of_extreme, reduced, reduced_axes
from anygfx.compute.ops.reduce.plan import (
    OPERATIONS,
    Reduction,
    arithmetic_types,
    plan_reduction,
    result_dtype,
)
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType, as_dtype
from anygfx.compute.runtime.layout import Shape, as_integers
from anygfx.compute.runtime.stream import Stream

Axes = int | tuple[int, ...] | None

_NAMES = {name: name for name in OPERATIONS} | {"sum": "add", "prod": "mul", "mean": "avg"}
_LEAST_FOR_OWN_KERNEL = 1 << 25


def sum(
    x: Any,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The sum over `axis`. Integers give int64 or uint64; 16-bit floats are summed in float32."""
    return _reduce(x, "add", axis, keepdims, dtype, out, stream)


def prod(
    x: Any,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The product over `axis`."""
    return _reduce(x, "mul", axis, keepdims, dtype, out, stream)


def mean(
    x: Any,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The mean over `axis`. Integers give float64."""
    return _reduce(x, "avg", axis, keepdims, dtype, out, stream)


def min(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The least element over `axis`, or NaN if there is one."""
    return _reduce(x, "min", axis, keepdims, None, out, stream)


def max(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The greatest element over `axis`, or NaN if there is one."""
    return _reduce(x, "max", axis, keepdims, None, out, stream)


def argmin(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The index of the first least element or NaN, counted in C order over the reduced axes."""
    return POSITION((x, out), (), ("min", _axes(axis), bool(keepdims)), stream)[0]


def argmax(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The index of the first greatest element or NaN, counted in C order over the reduced axes."""
    return POSITION((x, out), (), ("max", _axes(axis), bool(keepdims)), stream)[0]


@overload
def reduce(
    x: Any, op: str, axis: Axes = ..., keepdims: bool = ..., *, indices: Literal[True], **options: Any
) -> tuple[Array, Array]: ...
@overload
def reduce(
    x: Any, op: str, axis: Axes = ..., keepdims: bool = ..., *, indices: Literal[False] = ..., **options: Any
) -> Array: ...
@overload
def reduce(
    x: Any, op: str, axis: Axes = ..., keepdims: bool = ..., *, indices: bool, **options: Any
) -> Any: ...
def reduce(  # type: ignore[misc]
    x: Any,
    op: str,
    axis: Axes = None,
    keepdims: bool = False,
    *,
    indices: bool = False,
    propagate_nan: bool = True,
    alpha: float = 1.0,
    beta: float = 0.0,
    dtype: Any = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Any:
    """`alpha * op(x) + beta * out`, for MIOpen's operations: add, mul, min, max, amax, avg, norm1, norm2.

    With `indices`, min, max and amax return `(values, indices)`. Without `propagate_nan` they skip NaNs.
    """
    if not isinstance(op, str) or op.lower() not in _NAMES:
        raise BadValue(f"op is {op!r}; expected one of {', '.join(OPERATIONS)}")
    factors = real_number("alpha", alpha), real_number("beta", beta)
    options = (
        _NAMES[op.lower()],
        _axes(axis),
        bool(keepdims),
        None if dtype is None else as_dtype("dtype", dtype),
        bool(indices),
        not propagate_nan,
        factors[0] != 1,
        factors[1] != 0,
    )
    results = REDUCE((x, out), factors, options, stream)
    return tuple(results) if indices else results[0]


def _reduce(
    x: Any, name: str, axis: Axes, keepdims: bool, dtype: Any, out: Any, stream: Stream | None
) -> Array:
    options = (name, _axes(axis), bool(keepdims), None if dtype is None else as_dtype("dtype", dtype))
    return PLAIN_REDUCE((x, out), (), options, stream)[0]


def _axes(axis: Axes) -> Shape | None:
    return None if axis is None else as_integers("axis", axis)


def _plan(
    plan: Plan,
    x: Tensor,
    out: Tensor | None,
    alpha: Scalar | float,
    beta: Scalar | float,
    name: str,
    axis: Shape | None,
    keepdims: bool,
    dtype: DType | None,
    wants_indices: bool = False,
    ignore_nan: bool = False,
    has_alpha: bool = False,
    has_beta: bool = False,
) -> tuple[Tensor, ...]:
    operation, axes = OPERATIONS[name], reduced_axes(name, x.shape, axis)
    if wants_indices and not operation.selects:
        raise BadValue(f"indices were asked of {name}; expected min, max or amax")
    if has_beta and out is None:
        raise BadValue("beta is not zero but out is None; expected an array for beta to scale")
    dtype = result_dtype(name, x.dtype) if dtype is None else dtype
    widened, total = arithmetic_types(name, x.dtype, dtype)
    if (has_alpha or has_beta) and dtypes.is_integer(total):
        raise BadType(f"alpha and beta cannot scale the {name} of {x.dtype}; expected floating-point values")

    remaining = tuple(length for index, length in enumerate(x.shape) if index not in axes)
    shape = kept_shape(x.shape, axes) if keepdims else remaining
    values = plan.destination(out, shape, dtype)
    indices = plan.result(shape, dtypes.INT64) if wants_indices else None
    with_all_axes = partial(_with_all_axes, x, axes, keepdims)
    problem = Reduction(
        operation,
        x,
        axes,
        widened,
        total,
        with_all_axes(values),
        with_all_axes(indices),
        ignore_nan,
        alpha=(alpha, 0.0) if has_alpha else ONE,
        beta=(beta, 0.0),
        addend=with_all_axes(values) if has_beta else None,
    )
    plan_reduction(plan, problem)
    return tuple(result for result in (values, indices) if result)


def _plan_plain(plan: Plan, x: Tensor, out: Tensor | None, *options: Any) -> tuple[Tensor, ...]:
    """The hand-written kernel is built for its shape, which on a large array is worth the compiling."""
    if x.layout.size >= _LEAST_FOR_OWN_KERNEL:
        return _plan(plan, x, out, 1.0, 0.0, *options)
    return _BY_EXPRESSION.planner(plan, x, out, *options)


def _plan_position(
    plan: Plan, x: Tensor, out: Tensor | None, name: str, axis: Shape | None, keepdims: bool
) -> tuple[Tensor]:
    """The expression reads `x` twice where workgroups share a result, and the hand-written kernel once."""
    value, axes = position_of_extreme(Input(x), name, axis, keepdims), reduced_axes(name, x.shape, axis)
    out = plan.destination(out, value.shape, value.dtype)
    if x.layout.size and split_of(plan.chip, x.shape, axes, leaf(whole(Allocation(x.layout)))).parts > 1:
        widened, total = arithmetic_types(name, x.dtype, x.dtype)
        indices = _with_all_axes(x, axes, keepdims, out)
        plan_reduction(plan, Reduction(OPERATIONS[name], x, axes, widened, total, None, indices))
    else:
        plan_store(plan, value, out)
    return (out,)


def _with_all_axes(x: Tensor, axes: Shape, keepdims: bool, result: Tensor | None) -> Tensor | None:
    key = [None if index in axes and not keepdims else slice(None) for index in range(len(x.shape))]
    return result and result.indexed(*key)


_BY_EXPRESSION = Operation.of(reduced, "x")
REDUCE = Operation(_plan, ("x", "out"), required=1, scalars=2)
PLAIN_REDUCE = Operation(_plan_plain, ("x", "out"), required=1, expression=reduced)
POSITION = Operation(_plan_position, ("x", "out"), required=1, expression=position_of_extreme)


declare("reduce", reduce, sum, prod, mean, min, max, argmin, argmax, cases=f"{__package__}.cases")
