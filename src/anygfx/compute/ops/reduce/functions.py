"""Reductions under NumPy's names, and MIOpen's general form."""

from __future__ import annotations

from typing import Any, Literal, overload

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.axes import kept_shape
from anygfx.compute.ops.call import Operation, real_number
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import ONE, Plan, Scalar, Tensor
from anygfx.compute.ops.reduce.plan import (
    OPERATIONS,
    Reduction,
    arithmetic_types,
    checked_axes,
    plan_reduction,
    result_dtype,
)
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType, as_dtype
from anygfx.compute.runtime.layout import Shape, as_integers
from anygfx.compute.runtime.stream import Stream

Axes = int | tuple[int, ...] | None

_NAMES = {name: name for name in OPERATIONS} | {"sum": "add", "prod": "mul", "mean": "avg"}
_VALUES, _INDICES, _BOTH = "values", "indices", "both"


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
    return _reduce(x, "add", axis, keepdims, dtype, out, stream)[0]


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
    return _reduce(x, "mul", axis, keepdims, dtype, out, stream)[0]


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
    return _reduce(x, "avg", axis, keepdims, dtype, out, stream)[0]


def min(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The least element over `axis`, or NaN if there is one."""
    return _reduce(x, "min", axis, keepdims, None, out, stream)[0]


def max(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The greatest element over `axis`, or NaN if there is one."""
    return _reduce(x, "max", axis, keepdims, None, out, stream)[0]


def argmin(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The index of the first least element or NaN, counted in C order over the reduced axes."""
    return _reduce(x, "min", axis, keepdims, None, out, stream, _INDICES)[0]


def argmax(
    x: Any, axis: Axes = None, keepdims: bool = False, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """The index of the first greatest element or NaN, counted in C order over the reduced axes."""
    return _reduce(x, "max", axis, keepdims, None, out, stream, _INDICES)[0]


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
    wanted = _BOTH if indices else _VALUES
    results = _reduce(
        x, _NAMES[op.lower()], axis, keepdims, dtype, out, stream, wanted, not propagate_nan, factors
    )
    return tuple(results) if indices else results[0]


def _reduce(
    x: Any,
    name: str,
    axis: Axes,
    keepdims: bool,
    dtype: Any,
    out: Any,
    stream: Stream | None,
    wanted: str = _VALUES,
    ignore_nan: bool = False,
    factors: tuple[float, float] = (1.0, 0.0),
) -> list[Array]:
    options = (
        name,
        None if axis is None else as_integers("axis", axis),
        bool(keepdims),
        None if dtype is None else as_dtype("dtype", dtype),
        wanted,
        ignore_nan,
        factors[0] != 1,
        factors[1] != 0,
    )
    return REDUCE((x, out), factors, options, stream)


def _plan(
    plan: Plan,
    x: Tensor,
    out: Tensor | None,
    alpha: Scalar,
    beta: Scalar,
    name: str,
    axis: Shape | None,
    keepdims: bool,
    dtype: DType | None,
    wanted: str,
    ignore_nan: bool,
    has_alpha: bool,
    has_beta: bool,
) -> tuple[Tensor, ...]:
    operation, axes = OPERATIONS[name], checked_axes(axis, len(x.shape))
    if wanted != _VALUES and not operation.selects:
        raise BadValue(f"indices were asked of {name}; expected min, max or amax")
    if operation.selects and any(x.shape[index] == 0 for index in axes):
        raise BadValue(f"x has shape {x.shape}; {name} expects at least one element along axis {axes}")
    if has_beta and out is None:
        raise BadValue("beta is not zero but out is None; expected an array for beta to scale")
    dtype = result_dtype(name, x.dtype) if dtype is None else dtype
    widened, total = arithmetic_types(name, x.dtype, dtype)
    if (has_alpha or has_beta) and dtypes.is_integer(total):
        raise BadType(f"alpha and beta cannot scale the {name} of {x.dtype}; expected floating-point values")

    remaining = tuple(length for index, length in enumerate(x.shape) if index not in axes)
    shape = kept_shape(x.shape, axes) if keepdims else remaining
    values = None if wanted == _INDICES else plan.destination(out, shape, dtype)
    indices = None if wanted == _VALUES else plan.destination(None if values else out, shape, dtypes.INT64)

    def with_all_axes(result: Tensor | None) -> Tensor | None:
        key = [None if index in axes and not keepdims else slice(None) for index in range(len(x.shape))]
        return result and result.indexed(*key)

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


REDUCE = Operation(_plan, ("x", "out"), required=1, scalars=2)


declare("reduce", reduce, sum, prod, mean, min, max, argmin, argmax, cases=f"{__package__}.cases")
