"""Matrix products."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, dtype_or, for_arithmetic
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, multiply
from anygfx.compute.ops.expressions.epilogues import Epilogue
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.gemm.planner import plan_gemm
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.dtypes import is_integer
from anygfx.compute.runtime.layout import dense


def _parts(factor: complex) -> tuple[float, float]:
    return float(factor.real), float(factor.imag)


def _product(
    ndim: int,
    c: Value | None,
    a: Value,
    b: Value,
    out_dtype: torch.dtype | None = None,
    *,
    beta: complex = 1,
    alpha: complex = 1,
) -> Value:
    """`alpha * a @ b + beta * c`, on operands of `ndim` axes."""
    if (a.ndim, b.ndim) != (ndim, ndim) or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        first, second = ("x".join(map(str, operand.shape)) for operand in (a, b))
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({first} and {second})")
    shape, dtype = (*a.shape[:-1], b.shape[-1]), dtype_or(out_dtype, a.dtype)
    if a.dtype != b.dtype or (c is not None and c.dtype not in (a.dtype, dtype)):
        found = " and ".join(str(TORCH_DTYPES[operand.dtype]) for operand in (a, b, c) if operand)
        raise RuntimeError(f"mat1 and mat2 must have the same dtype, but got {found}")
    c = views.broadcast_to(c, shape) if c is not None and beta else None
    # Attention that is written out meets a new length at every token, and GEMM's kernels vary with lengths.
    if is_integer(dtype) or (ndim == 3 and 1 in shape[1:]) or not a.size:
        rows, columns = for_arithmetic(dtype, views.unsqueeze(a, ndim), views.unsqueeze(b, ndim - 2))
        total = graph.reduce("add", multiply(rows, columns), (ndim - 1,), keepdims=False)
        total = total if alpha == 1 else multiply(total, alpha)
        total = total if c is None else add(total, multiply(graph.cast(c, computed_in(dtype)), beta))
        return views.laid_out(graph.cast(total, dtype))

    def planner(
        plan: Plan, a: Tensor, b: Tensor, c: Tensor | None, out: Tensor, epilogue: Epilogue | None = None
    ) -> None:
        problem = Gemm.of(a, b, c, out, epilogue)
        plan_gemm(plan, replace(problem, alpha=_parts(alpha), beta=_parts(beta if c else 0)))

    return graph.call(planner, (a, b, c), dense(shape, dtype), takes_epilogue=True)[0]


lowering("mm", "mm.dtype", checks_arguments=True)(partial(_product, 2, None))
lowering("bmm", "bmm.dtype", checks_arguments=True)(partial(_product, 3, None))
lowering("addmm", "addmm.dtype", checks_arguments=True)(partial(_product, 2))
lowering("baddbmm", "baddbmm.dtype", checks_arguments=True)(partial(_product, 3))


@lowering("_int_mm")
def _int_mm(a: Value, b: Value) -> Value:
    return _product(2, None, a, b, torch.int32)


@lowering("dot")
def _dot(x: Value, y: Value) -> Value:
    return graph.reduce("add", multiply(*for_arithmetic(x.dtype, x, y)), (0,), keepdims=False)


@lowering("vdot")
def _vdot(x: Value, y: Value) -> Value:
    return _dot(graph.pointwise("conjugate", x), y)


@lowering("addmv")
def _addmv(c: Value, a: Value, x: Value, **factors: complex) -> Value:
    column = views.unsqueeze(views.broadcast_to(c, a.shape[:1]), 1)
    return views.squeeze(_product(2, column, a, views.unsqueeze(x, 1), None, **factors), (1,))


@lowering("mv")
def _mv(a: Value, x: Value) -> Value:
    return views.squeeze(_product(2, None, a, views.unsqueeze(x, 1)), (1,))


@lowering("addbmm")
def _addbmm(c: Value, a: Value, b: Value, **factors: complex) -> Value:
    depth = a.shape[0] * a.shape[2]
    rows = views.reshape(views.permute(a, (1, 0, 2)), (a.shape[1], depth))
    return _product(2, c, rows, views.reshape(b, (depth, b.shape[2])), None, **factors)
