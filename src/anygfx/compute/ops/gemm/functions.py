"""Matrix products."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.call import Operation, complex_number
from anygfx.compute.ops.expressions.epilogues import Epilogue
from anygfx.compute.ops.gemm.planner import plan_gemm
from anygfx.compute.ops.gemm.problem import INPUT_TYPES, Gemm, result_types
from anygfx.compute.ops.gemm.promotion import plan_integer_product, promoted
from anygfx.compute.ops.gemm.tiles import Tiling
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import ZERO, Plan, Scalar, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType, as_dtype
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.runtime.stream import Stream

_TRANSPOSES = {"N": "N", "T": "T", "C": "C", "n": "N", "t": "T", "c": "C"}


def matmul(a: Any, b: Any, *, out: Any = None, dtype: Any = None, stream: Stream | None = None) -> Array:
    """`a @ b`, with NumPy's rules for vectors, batches, broadcasting and types.

    16-bit floats are summed in float32, which `dtype` may ask for as the result. int8 gives int32.
    """
    return MATMUL((a, b, out), (), (None if dtype is None else as_dtype("dtype", dtype),), stream)[0]


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: complex = 1,
    beta: complex = 0,
    trans_a: str = "N",
    trans_b: str = "N",
    out: Any = None,
    dtype: Any = None,
    stream: Stream | None = None,
) -> Array:
    """`alpha * op(a) @ op(b) + beta * c`, where op is "N" (none), "T" or "C" (conjugate transpose).

    As in BLAS, `beta=0` never reads `c` and `alpha=0` never reads `a` or `b`. `c` is left as it is,
    unless it is also `out`.
    """
    alpha, beta = complex_number("alpha", alpha), complex_number("beta", beta)
    options = (
        _transpose("trans_a", trans_a),
        _transpose("trans_b", trans_b),
        _kind(alpha),
        _kind(beta),
        None if dtype is None else as_dtype("dtype", dtype),
        None,
    )
    return GEMM((a, b, c, out), (alpha.real, alpha.imag, beta.real, beta.imag), options, stream)[0]


def _transpose(name: str, given: Any) -> str:
    if not isinstance(given, str) or given not in _TRANSPOSES:
        raise BadValue(f"{name} is {given!r}; expected 'N', 'T' or 'C'")
    return _TRANSPOSES[given]


def _kind(factor: complex) -> str:
    """All that a plan needs to know of a factor, so that a new value needs no new plan."""
    if factor.imag:
        return "complex"
    if not factor.real:
        return "zero"
    return "integer" if factor.real.is_integer() and -(2**31) <= factor.real < 2**31 else "real"


def _plan_matmul(
    plan: Plan,
    a: Tensor,
    b: Tensor,
    out: Tensor | None,
    dtype: DType | None,
    epilogue: Epilogue | None = None,
) -> tuple[Tensor]:
    _require_axes(a, b, least=1)
    if a.dtype != b.dtype:
        a, b = promoted(plan, a, b)
    # A vector is a matrix of one row or column, which the result then lacks.
    rows = slice(None) if len(a.shape) > 1 else None
    columns = slice(None) if len(b.shape) > 1 else None
    left, right = a.indexed(..., rows, slice(None)), b.indexed(..., slice(None), columns)
    *batch, m, n = _product_shape(left, right, f"a has shape {a.shape} and b has shape {b.shape}")
    shape = (*batch, *([m] if rows else []), *([n] if columns else []))
    if a.dtype.name not in INPUT_TYPES:
        out = plan.destination(out, shape, a.dtype if dtype is None else dtype)
        plan_integer_product(plan, left, right, out.indexed(..., rows, columns))
        return (out,)
    out = plan.destination(out, shape, _result_type(a, b, dtype, out))
    plan_gemm(plan, _problem(left, right, None, out.indexed(..., rows, columns), epilogue))
    return (out,)


def _plan_gemm(
    plan: Plan,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    out: Tensor | None,
    alpha_re: Scalar,
    alpha_im: Scalar,
    beta_re: Scalar,
    beta_im: Scalar,
    trans_a: str,
    trans_b: str,
    alpha_kind: str,
    beta_kind: str,
    dtype: DType | None,
    tiling: Tiling | None,
    epilogue: Epilogue | None = None,
) -> tuple[Tensor]:
    _require_axes(a, b, least=2)
    described = (
        f"a has shape {a.shape} and b has shape {b.shape}, with trans_a={trans_a!r} and trans_b={trans_b!r}"
    )
    a, b = _transposed(a, trans_a), _transposed(b, trans_b)
    dtype = _result_type(a, b, dtype, out or c)
    for name, kind in (("alpha", alpha_kind), ("beta", beta_kind)):
        _check_factor(name, kind, a.dtype)
    shape = _product_shape(a, b, described, c)
    if c is None and beta_kind != "zero":
        raise BadValue("beta is not zero but c is None; expected an array for beta to scale")
    if c is not None:
        if c.dtype not in result_types(a.dtype):
            raise BadType(f"c has dtype {c.dtype}; expected {_either(result_types(a.dtype))}")
        stretched = c.layout.broadcast(shape)
        if stretched is None:
            raise BadValue(f"c has shape {c.shape}; expected one that broadcasts to the product's, {shape}")
        c = None if beta_kind == "zero" else c.viewed(stretched)
    out = plan.destination(out, shape, dtype)

    if alpha_kind == "zero":
        a, b = a.indexed(..., slice(0)), b.indexed(..., slice(0), slice(None))
    is_complex = a.dtype.kind == "c"
    problem = replace(
        _problem(a, b, c, out, epilogue),
        conjugate_a=is_complex and trans_a == "C",
        conjugate_b=is_complex and trans_b == "C",
        alpha=(alpha_re, alpha_im)
        if a.shape[-1]
        else ZERO,  # with k = 0, even an infinite alpha adds nothing
        beta=(beta_re, beta_im),
    )
    plan_gemm(plan, problem, tiling)
    return (out,)


MATMUL = Operation(_plan_matmul, ("a", "b", "out"), required=2, takes_epilogue=True)
GEMM = Operation(
    _plan_gemm, ("a", "b", "c", "out"), required=2, scalars=4, in_place=(2,), takes_epilogue=True
)


def _require_axes(a: Tensor, b: Tensor, least: int) -> None:
    for name, operand in (("a", a), ("b", b)):
        if len(operand.shape) < least:
            expected = "a vector or matrices" if least == 1 else "at least 2 axes (matmul takes vectors)"
            raise BadValue(f"{name} has shape {operand.shape}; expected {expected}")


def _transposed(operand: Tensor, transpose: str) -> Tensor:
    *batch, rows, columns = range(len(operand.shape))
    return operand if transpose == "N" else operand.viewed(operand.layout.permuted([*batch, columns, rows]))


def _product_shape(a: Tensor, b: Tensor, described: str, c: Tensor | None = None) -> Shape:
    if a.shape[-1] != b.shape[-2]:
        raise BadValue(f"{described}; expected equal inner lengths, not {a.shape[-1]} and {b.shape[-2]}")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise BadValue(f"{described}; expected batch shapes that broadcast together") from None
    with contextlib.suppress(ValueError):  # the caller finds that c doesn't fit, and names it
        batch = np.broadcast_shapes(batch, c.shape[:-2] if c else ())
    return (*batch, a.shape[-2], b.shape[-1])


def _result_type(a: Tensor, b: Tensor, dtype: DType | None, like: Tensor | None) -> DType:
    if a.dtype.name not in INPUT_TYPES:
        raise BadType(f"a has dtype {a.dtype}; expected one of {', '.join(INPUT_TYPES)}")
    if b.dtype != a.dtype:
        raise BadType(f"b has dtype {b.dtype}; expected {a.dtype}, the dtype of a (astype converts)")
    allowed = result_types(a.dtype)
    if dtype is None:
        return like.dtype if like and like.dtype in allowed else allowed[0]
    if dtype not in allowed:
        raise BadType(f"dtype is {dtype}; expected {_either(allowed)} for a product of {a.dtype}")
    return dtype


def _either(choices: tuple[DType, ...]) -> str:
    return " or ".join(map(str, choices))


def _check_factor(name: str, kind: str, source: DType) -> None:
    if kind == "complex" and source.kind != "c":
        raise BadType(f"{name} is complex; expected a real number for a product of {source}")
    if kind == "real" and source == dtypes.INT8:
        raise BadValue(f"{name} must be a whole number that fits int32 for a product of int8")


def _problem(a: Tensor, b: Tensor, c: Tensor | None, out: Tensor, epilogue: Epilogue | None) -> Gemm:
    def batched(operand: Tensor) -> Tensor:
        return operand.viewed(operand.layout.broadcast(out.shape[:-2] + operand.shape[-2:]) or operand.layout)

    return Gemm.of(batched(a), batched(b), c, out, epilogue)


declare("gemm", gemm, matmul, cases=f"{__package__}.cases", tuning=f"{__package__}.tuning")
