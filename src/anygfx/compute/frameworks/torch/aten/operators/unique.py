"""Distinct elements and slices. Each operator waits for their number."""

from __future__ import annotations

import math

from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import axis_of
from anygfx.compute.frameworks.torch.aten.planned import planned
from anygfx.compute.frameworks.torch.aten.registry import kernel
from anygfx.compute.ops.algorithms.distinct import Runs, find_runs, firsts_and_lengths, run_numbers
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64

Triple = tuple[Tensor, Tensor, Tensor]


@planned
def _runs(x: Value, axis: int, sorts: bool) -> Runs:
    slices = views.move_axis(x, axis, 0)
    return find_runs(views.reshape(slices, (x.shape[axis], math.prod(slices.shape[1:]))), sorts)


@planned
def _results(
    x: Value, axis: int, runs: list[Value], count: int, wants_inverse: bool, wants_counts: bool
) -> tuple[Value, Value, Value]:
    firsts, lengths = firsts_and_lengths(Runs(*runs), count)
    inverse = run_numbers(Runs(*runs)) if wants_inverse else graph.full((0,), 0, INT64)
    return graph.take(x, firsts, axis), inverse, lengths if wants_counts else graph.full((0,), 0, INT64)


def _distinct(x: Tensor, dim: int | None, sorts: bool, wants_inverse: bool, wants_counts: bool) -> Triple:
    slices, axis = (x.flatten(), 0) if dim is None else (x, axis_of(dim, x.ndim))
    if not slices.ndim:
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    if not slices.numel() and (slices.shape[axis] or slices.shape.count(0) > 1):
        raise RuntimeError(
            "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied"
        )
    order, totals = _runs(slices, axis, sorts)
    count = int(totals[-1]) if totals.numel() else 0
    # Along a dimension, PyTorch gives all three results, whichever are wanted.
    wanted = (wants_inverse, wants_counts) if dim is None else (True, True)
    values, inverse, counts = _results(slices, axis, [order, totals], count, *wanted)
    return values, inverse.view(x.shape) if dim is None and wants_inverse else inverse, counts


@kernel("_unique2")
def _unique(x: Tensor, is_sorted: bool = True, inverse: bool = False, counts: bool = False) -> Triple:
    return _distinct(x, None, True, inverse, counts)


@kernel("_unique")
def _unique_without_counts(x: Tensor, is_sorted: bool = True, inverse: bool = False) -> tuple[Tensor, Tensor]:
    return _distinct(x, None, True, inverse, False)[:2]


@kernel("unique_dim")
def _unique_dim(
    x: Tensor, dim: int, is_sorted: bool = True, inverse: bool = False, counts: bool = False
) -> Triple:
    return _distinct(x, dim, True, inverse, counts)


@kernel("unique_consecutive")
def _consecutive(x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Triple:
    return _distinct(x, None if dim == 0 and x.ndim == 1 else dim, False, inverse, counts)


@kernel("unique_dim_consecutive")
def _consecutive_dim(x: Tensor, dim: int, inverse: bool = False, counts: bool = False) -> Triple:
    return _distinct(x, dim, False, inverse, counts)
