"""Reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import torch

from anygfx.compute.frameworks.torch.aten.arguments import (
    axes_of,
    computed_in,
    dtype_or,
    require_kinds,
    total_type,
)
from anygfx.compute.frameworks.torch.aten.registry import kernel, lowering, trace_decompositions
from anygfx.compute.ops.expressions import views
from anygfx.compute.ops.expressions.arithmetic import add, divide, square, subtract
from anygfx.compute.ops.expressions.graph import cast, first_extreme, pointwise, reduce
from anygfx.compute.ops.expressions.nodes import Reinterpreted, Value
from anygfx.compute.runtime.dtypes import BOOL, FLOAT64, INT64, UINT8, UINT64, is_integer, real_part
from anygfx.compute.runtime.layout import Shape

Dims = int | Sequence[int] | None

trace_decompositions("aminmax linalg_vector_norm logsumexp nansum std.correction std_mean.correction")


def _shaped(result: Value, axes: Shape, keepdim: bool) -> Value:
    return views.laid_out(result if keepdim else views.squeeze(result, axes))


def _total(
    formula: str, x: Value, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Value:
    axes, result = axes_of(dims, x.ndim), total_type(dtype, x.dtype)
    return _shaped(cast(reduce(formula, cast(x, result), axes), result), axes, keepdim)


lowering("sum", "sum.dim_IntList", checks_arguments=True)(partial(_total, "add"))
lowering("prod", "prod.dim_int", checks_arguments=True)(partial(_total, "multiply"))


def mean(x: Value, axes: Shape) -> Value:
    """The axes stay, and 16-bit floats give float32."""
    return divide(reduce("add", x, axes), math.prod([x.shape[axis] for axis in axes]))


def mean_and_variance(x: Value, axes: Shape, correction: float = 0) -> tuple[Value, Value]:
    """Like `mean`. A second sweep, over the differences from the mean, avoids cancellation."""
    x = cast(x, computed_in(x.dtype))
    centre, count = mean(x, axes), math.prod([x.shape[axis] for axis in axes])
    distance = subtract(x, centre)
    if x.dtype.kind == "c":
        squares = add(
            *(square(pointwise(part, distance, dtype=real_part(x.dtype))) for part in ("real", "imag"))
        )
    else:
        squares = square(distance)
    return centre, divide(reduce("add", squares, axes), max(count - correction, 0))


@lowering("mean", "mean.dim", checks_arguments=True)
def _mean(x: Value, dims: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    axes, result = axes_of(dims, x.ndim), dtype_or(dtype, x.dtype)
    if is_integer(result):
        raise RuntimeError(
            f"mean(): the dtype must be either a floating point or complex dtype. Got: {result}"
        )
    return _shaped(cast(mean(cast(x, computed_in(result)), axes), result), axes, keepdim)


@lowering("var_mean.correction", checks_arguments=True)
def _var_mean(
    x: Value, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    require_kinds("var", x.dtype, "fc")
    axes = axes_of(dims, x.ndim)
    centre, variance = mean_and_variance(x, axes, 1 if correction is None else correction)
    variance = _shaped(cast(variance, real_part(x.dtype)), axes, keepdim)
    return variance, _shaped(cast(centre, x.dtype), axes, keepdim)


@lowering("var.correction", checks_arguments=True)
def _var(x: Value, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    return _var_mean(x, dims, correction=correction, keepdim=keepdim)[0]


def _axes_with_elements(formula: str, x: Value, dims: Dims) -> Shape:
    require_kinds(formula, x.dtype, "bif")
    axes = axes_of(dims, x.ndim)
    if any(not x.shape[axis] for axis in axes):
        error = RuntimeError if dims is None or dims == [] else IndexError
        raise error(
            f"{formula[:3]}(): Expected reduction dim to have non-zero size, but the shape is {list(x.shape)}"
        )
    return axes


def _extreme(formula: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    axes = _axes_with_elements(formula, x, dims)
    return _shaped(cast(reduce(formula, x, axes), x.dtype), axes, keepdim)


def _extreme_and_place(
    formula: str, x: Value, dim: int | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    axes = _axes_with_elements(formula, x, dim)
    extreme, place = first_extreme(formula, x, axes)
    return _shaped(cast(extreme, x.dtype), axes, keepdim), _shaped(place, axes, keepdim)


def _place_of_extreme(formula: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _extreme_and_place(formula, x, dim, keepdim)[1]


def _truth(formula: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    axes = () if dims == [] else axes_of(dims, x.ndim)
    return _shaped(
        cast(reduce(formula, cast(x, BOOL), axes), UINT8 if x.dtype == UINT8 else BOOL), axes, keepdim
    )


for _name, _formula, _logical in (("max", "maximum", "any"), ("min", "minimum", "all")):
    lowering(_name, f"a{_name}", checks_arguments=True)(partial(_extreme, _formula))
    lowering(f"{_name}.dim", checks_arguments=True)(partial(_extreme_and_place, _formula))
    lowering(f"arg{_name}", checks_arguments=True)(partial(_place_of_extreme, _formula))
    lowering(_logical, f"{_logical}.dim", f"{_logical}.dims", checks_arguments=True)(
        partial(_truth, _formula)
    )


@lowering("hash_tensor")
def _hash(x: Value, dims: Dims = None, *, keepdim: bool = False, mode: int = 0) -> Value:
    wide = cast(x, INT64 if is_integer(x.dtype) else FLOAT64)
    axes, bits = axes_of(dims, x.ndim), Reinterpreted(wide, wide.layout._replace(dtype=UINT64), 0)
    return _shaped(reduce("bitwise_xor", bits, axes), axes, keepdim)


@kernel("equal")
def _equal(x: torch.Tensor, y: torch.Tensor) -> bool:
    return x.shape == y.shape and bool(torch.eq(x, y).all())
