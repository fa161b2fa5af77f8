"""Cumulative operators."""

from __future__ import annotations

from functools import partial

import torch

from anygfx.compute.frameworks.torch.aten.arguments import axis_of, require_kinds, total_type, with_axis
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import equal, logical_or, not_equal
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import FLOAT32, FLOAT64, INT64, DType


def _along(formula: str, x: Value, dim: int, dtype: DType | None = None) -> Value:
    return views.reshape(scan(formula, with_axis(x), axis_of(dim, x.ndim), dtype), x.shape)


def _running_total(formula: str, x: Value, dim: int, *, dtype: torch.dtype | None = None) -> Value:
    return _along(formula, x, dim, total_type(dtype, x.dtype))


def _running_extreme(formula: str, x: Value, dim: int) -> tuple[Value, Value]:
    """The index is that of the last element that reached the extreme."""
    require_kinds(f"cum{formula[:3]}", x.dtype, "bif")
    extremes, source = _along(formula, x, dim), with_axis(x)
    reaches = logical_or(equal(source, extremes), not_equal(source, source))
    places = graph.where(reaches, graph.coordinate(source.shape, axis_of(dim, x.ndim)), 0)
    return extremes, views.reshape(_along("maximum", places, dim, INT64), x.shape)


lowering("cumsum", checks_arguments=True)(partial(_running_total, "add"))
lowering("cumprod", checks_arguments=True)(partial(_running_total, "multiply"))
lowering("cummax", checks_arguments=True)(partial(_running_extreme, "maximum"))
lowering("cummin", checks_arguments=True)(partial(_running_extreme, "minimum"))


@lowering("logcumsumexp", "_logcumsumexp", checks_arguments=True)
def _logcumsumexp(x: Value, dim: int) -> Value:
    require_kinds("logcumsumexp", x.dtype, "fc")
    # The gradient takes exponentials of differences from the result, so its last bits matter.
    return graph.cast(_along("logaddexp", x, dim, FLOAT64 if x.dtype == FLOAT32 else None), x.dtype)
