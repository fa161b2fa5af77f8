"""Histograms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, require_kinds
from anygfx.compute.frameworks.torch.aten.planned import planned
from anygfx.compute.frameworks.torch.aten.registry import kernel, lowering
from anygfx.compute.ops.algorithms.positions import ravelled
from anygfx.compute.ops.algorithms.scatters import accumulate, count_labels, repeated
from anygfx.compute.ops.algorithms.searching import searchsorted
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    divide,
    equal,
    greater_equal,
    less,
    less_equal,
    logical_and,
    minimum,
    multiply,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import FLOAT32, FLOAT64, INT64, is_integer

Limits = Sequence[float] | None


def _totals(labels: Value, count: int, weights: Value | None) -> Value:
    if weights is None:
        return count_labels(labels, count)
    return accumulate("add", repeated((count,), 0, weights.dtype), 0, labels, views.flatten(weights))


@planned
def _counts(x: Value, count: int, weights: Value | None) -> Value:
    return _totals(
        x, count, weights if weights is None or weights.dtype == FLOAT32 else cast(weights, FLOAT64)
    )


@kernel("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, least_length: int = 0) -> Tensor:
    if least_length < 0:
        raise RuntimeError("minlength should be >= 0")
    if weights is not None and weights.shape != x.shape:
        raise RuntimeError("weights should be 1-d and have the same length as input")
    is_whole = x.ndim == 1 and not (x.is_floating_point() or x.is_complex())
    least, most = torch.stack(x.aminmax()).tolist() if is_whole and x.numel() else (0, -1)
    if not is_whole or least < 0:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    return _counts(x, max(most + 1, least_length), weights if x.numel() else None)


def _outer_edges(samples: Value, limits: Limits, margin: float) -> tuple[Value, Value]:
    """Those given, or else the samples' extremes. Equal edges each move out by `margin`."""
    if limits is None and samples.size:
        low, high = (graph.reduce(formula, samples, [0]) for formula in ("minimum", "maximum"))
    else:
        low, high = (graph.full((1,), limit, computed_in(samples.dtype)) for limit in limits or (0, 1))
    are_finite = logical_and(graph.pointwise("isfinite", low), graph.pointwise("isfinite", high))
    is_valid = graph.checked(
        logical_and(are_finite, less_equal(low, high)), "a histogram's range must be finite, with min <= max."
    )
    is_point = logical_and(is_valid, equal(low, high))
    return where(is_point, subtract(low, margin), low), where(is_point, add(high, margin), high)


def _only_between(low: Value, high: Value, samples: Value, bins: Value) -> Value:
    return where(logical_and(greater_equal(samples, low), less_equal(samples, high)), bins, -1)


def _check_bin_count(count: int) -> None:
    if count < 1:
        raise RuntimeError(f"bins must be > 0, but got {count}")


@lowering("histc", checks_arguments=True)
def _histc(x: Value, count: int = 100, least: float = 0, most: float = 0) -> Value:
    require_kinds("histc", x.dtype, "if")
    _check_bin_count(count)
    samples = cast(views.flatten(x), FLOAT64 if is_integer(x.dtype) else computed_in(x.dtype))
    low, high = _outer_edges(samples, None if least == most else (least, most), 1)
    bins = minimum(
        cast(divide(multiply(subtract(samples, low), count), subtract(high, low)), INT64), count - 1
    )
    return cast(count_labels(_only_between(low, high, samples, bins), count), x.dtype)


def _coordinates(x: Value, dimensions: int) -> list[Value]:
    require_kinds("histogramdd", x.dtype, "f")
    if x.ndim < 2 or x.shape[-1] != dimensions:
        raise RuntimeError(
            f"histogramdd: expected points of {dimensions} coordinates, one for each entry of bins, but got "
            f"size {list(x.shape)}"
        )
    return [views.flatten(views.select(x, x.ndim - 1, place)) for place in range(dimensions)]


@lowering("_histogramdd_bin_edges", checks_arguments=True)
def _even_edges(x: Value, counts: Sequence[int], **options: Any) -> list[Value]:
    limits, edges = options.get("range"), []
    if limits is not None and len(limits) != 2 * len(counts):
        raise RuntimeError(
            f"histogramdd: range should have {2 * len(counts)} elements, but got {len(limits)}"
        )
    for place, (samples, count) in enumerate(zip(_coordinates(x, len(counts)), counts, strict=True)):
        _check_bin_count(count)
        low, high = _outer_edges(samples, limits and limits[2 * place : 2 * place + 2], 0.5)
        steps, width = cast(graph.arange(count + 1), low.dtype), divide(subtract(high, low), count)
        # Measuring from the nearer end makes both ends exact.
        rising, falling = add(low, multiply(steps, width)), add(high, multiply(subtract(steps, count), width))
        edges.append(cast(where(less(steps, (count + 1) // 2), rising, falling), x.dtype))
    return edges


def _bins(samples: Value, edges: Value) -> Value:
    """A bin holds its lower edge, and the last one its upper edge too."""
    if edges.ndim != 1 or edges.dtype != samples.dtype:
        raise RuntimeError("torch.histogram: bins must be a vector, with the dtype of the input")
    _check_bin_count(edges.size - 1)
    bins = minimum(subtract(searchsorted(edges, samples, right=True), 1), edges.size - 2)
    return _only_between(views.select(edges, 0, 0), views.select(edges, 0, edges.size - 1), samples, bins)


@lowering("_histogramdd_from_bin_tensors", checks_arguments=True)
def _between_edges(
    x: Value, edges: Sequence[Value], *, weight: Value | None = None, density: bool = False, **_: Any
) -> Value:
    bins = [_bins(*pair) for pair in zip(_coordinates(x, len(edges)), edges, strict=True)]
    if weight is not None and (weight.size != bins[0].size or weight.dtype != x.dtype):
        raise RuntimeError("torch.histogram: weight must have an element for each point, of the same dtype")
    shape = tuple(axis.size - 1 for axis in edges)
    totals = cast(_totals(ravelled(bins, shape), math.prod(shape), weight), computed_in(x.dtype))
    if not density:
        return cast(views.reshape(totals, shape), x.dtype)
    shares = views.reshape(divide(totals, graph.reduce("add", totals, [0])), shape)
    widths = [views.along(_widths(vector), axis, len(shape)) for axis, vector in enumerate(edges)]
    return cast(functools.reduce(divide, widths, shares), x.dtype)


def _widths(edges: Value) -> Value:
    return subtract(
        views.sliced(edges, 0, range(1, edges.size)), views.sliced(edges, 0, range(edges.size - 1))
    )


@lowering("_histogramdd_from_bin_cts", checks_arguments=True)
def _in_even_bins(x: Value, counts: Sequence[int], **options: Any) -> Value:
    return _between_edges(x, _even_edges(x, counts, **options), **options)


@lowering("histogram.bins_tensor", "histogram.bin_ct", checks_arguments=True)
def _histogram(x: Value, bins: Value | int = 100, **options: Any) -> tuple[Value, Value]:
    points = views.reshape(x, (x.size, 1))
    edges = [bins] if isinstance(bins, Value) else _even_edges(points, [bins], **options)
    return _between_edges(points, edges, **options), edges[0]
