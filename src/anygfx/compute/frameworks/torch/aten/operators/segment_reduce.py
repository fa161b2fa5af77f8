"""Reductions of consecutive stretches of an axis."""

from __future__ import annotations

import math
from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import axis_of, computed_in, require_kinds
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.positions import ravelled
from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.algorithms.scatters import accumulate, count_labels, repeated
from anygfx.compute.ops.algorithms.searching import searchsorted
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import (
    divide,
    equal,
    logical_and,
    logical_or,
    maximum,
    multiply,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64

_FORMULAS = {"sum": "add", "mean": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class _Segments:
    """The data as a matrix of `rows`, each with the label of its segment, or with one out of range."""

    def __init__(
        self,
        data: Value,
        *,
        lengths: Value | None = None,
        offsets: Value | None = None,
        axis: int = 0,
        unsafe: bool = True,
        **_: Any,
    ) -> None:
        require_kinds("segment_reduce", data.dtype, "f")
        axis, given = axis_of(axis, data.ndim), lengths if offsets is None else offsets
        if given is None or not data.ndim or not given.ndim or given.shape[:-1] != data.shape[:axis]:
            raise RuntimeError("segment_reduce(): expected lengths or offsets, whose last dimension is axis")
        lines, length = math.prod(data.shape[:axis]), data.shape[axis]
        bounds = views.reshape(cast(given, INT64), (lines, given.shape[-1]))
        if offsets is None:
            bounds = _offsets(bounds, None if unsafe else length)
        per_line = bounds.shape[1] - 1
        places = searchsorted(bounds, views.broadcast_to(graph.arange(length), (lines, length)), right=True)
        labels = ravelled([graph.coordinate(places.shape, 0), subtract(places, 1)], (lines, per_line))
        self.labels, self.count = views.flatten(labels), lines * per_line
        self.shape = (*data.shape[:axis], per_line, *data.shape[axis + 1 :])
        rows = views.reshape(data, (lines * length, math.prod(data.shape[axis + 1 :])))
        self.rows = cast(rows, computed_in(data.dtype))

    def folded(self, formula: str, rows: Value, initial: complex | None = None) -> Value:
        initial = graph.identity_of(formula, rows.dtype) if initial is None else initial
        return accumulate(
            formula, repeated((self.count, rows.shape[1]), initial, rows.dtype), 0, self.labels, rows
        )

    def lengths(self) -> Value:
        return cast(views.unsqueeze(count_labels(self.labels, self.count), 1), self.rows.dtype)

    def spread(self, results: Value) -> Value:
        """Each row's own segment's result."""
        matrix = (
            results
            if results.shape == (self.count, 1)
            else views.reshape(results, (self.count, self.rows.shape[1]))
        )
        return cast(graph.take(matrix, self.labels, 0), self.rows.dtype)


def _offsets(lengths: Value, total: int | None) -> Value:
    if total is not None:
        adds_up = equal(graph.reduce("add", lengths, [1]), total)
        message = "segment_reduce(): lengths must not be negative, and must sum to data.size(axis)."
        is_valid = graph.checked(logical_and(graph.in_range(lengths, total + 1), adds_up), message)
        lengths = where(is_valid, lengths, 0)
    return scan("add", graph.padded(lengths, [(0, 0), (1, 0)], 0), 1)


@lowering("segment_reduce", checks_arguments=True)
def _segment_reduce(
    data: Value, reduction: str, *, initial: float | None = None, unsafe: bool = False, **options: Any
) -> Value:
    if reduction not in _FORMULAS:
        raise RuntimeError(f"reduce argument must be either sum, prod, mean, max or min, got {reduction}")
    segments = _Segments(data, unsafe=unsafe, **options)
    results = segments.folded(_FORMULAS[reduction], segments.rows, initial)
    if reduction == "mean":
        results = divide(results, segments.lengths() if initial is None else maximum(segments.lengths(), 1))
    return views.reshape(cast(results, data.dtype), segments.shape)


@lowering("_segment_reduce_backward", checks_arguments=True)
def _segment_reduce_backward(
    gradient: Value,
    results: Value,
    data: Value,
    reduction: str,
    *,
    initial: float | None = None,
    **options: Any,
) -> Value:
    segments = _Segments(data, **options)
    rows, shares = segments.rows, segments.spread(gradient)
    if reduction == "mean":
        shares = divide(shares, segments.spread(segments.lengths()))
    elif reduction == "prod":
        shares = multiply(shares, _product_of_others(segments, initial))
    elif reduction != "sum":
        wins = logical_or(equal(rows, segments.spread(results)), graph.pointwise("isnan", rows))
        ties = segments.spread(segments.folded("add", cast(wins, rows.dtype)))
        shares = where(wins, divide(shares, ties), 0)
    is_used = views.unsqueeze(graph.in_range(segments.labels, segments.count), 1)
    return views.reshape(cast(where(is_used, shares, 0), data.dtype), data.shape)


def _product_of_others(segments: _Segments, initial: float | None) -> Value:
    is_zero = equal(segments.rows, 0)
    factors, zeros = where(is_zero, 1, segments.rows), cast(is_zero, segments.rows.dtype)
    product = segments.spread(segments.folded("multiply", factors, initial))
    return where(equal(segments.spread(segments.folded("add", zeros)), zeros), divide(product, factors), 0)
