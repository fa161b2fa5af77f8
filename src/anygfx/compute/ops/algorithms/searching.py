"""Searches in sorted rows, and what follows from them."""

from __future__ import annotations

import math
from functools import partial

from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.algorithms.sorting import sort
from anygfx.compute.ops.axes import Parameters, divide_up
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import equal, minimum
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.runtime.dtypes import BOOL, INT64, UINT8
from anygfx.compute.runtime.layout import dense

_THREADS = 256
_MOST_COMPARED = 128  # more candidates are sorted and searched


def searchsorted(rows: Value, keys: Value, right: bool = False) -> Value:
    """Where each key would go in its row. The two have one type, and NaNs come last.

    The shape of `keys` begins with that of `rows` without its last axis.
    """
    if not rows.size or not keys.size:
        return graph.full(keys.shape, 0, INT64)
    operands = [views.laid_out(rows), views.laid_out(keys)]
    return graph.call(partial(_plan_bisection, right), operands, dense(keys.shape, INT64))[0]


def _plan_bisection(right: bool, plan: Plan, rows: Tensor, keys: Tensor, places: Tensor) -> None:
    parameters = Parameters(rows, places)
    parameters.add_divisors(keys.layout.size // math.prod(rows.shape[:-1]))
    parameters.add(keys.layout.size, rows.shape[-1], right)
    defines: Defines = {"KEY_TYPE": UINT8 if keys.dtype == BOOL else keys.dtype, "THREADS": _THREADS}
    workgroups = divide_up(keys.layout.size, _THREADS)
    plan.launch("bisect", defines, workgroups, _THREADS, (rows, keys, places), parameters)


def isin(x: Value, candidates: Value) -> Value:
    """Whether each element equals any of the candidates, whose type is its own. int64 may meet uint64."""
    candidates = views.flatten(candidates)
    if candidates.size <= _MOST_COMPARED or x.dtype.kind == "c":
        matches = equal(views.unsqueeze(x, x.ndim), candidates)
        return graph.reduce("maximum", matches, [x.ndim], keepdims=False)
    ordered, _ = sort(candidates, 0)
    places = searchsorted(ordered, graph.cast(x, ordered.dtype))
    return equal(graph.gather(ordered, [minimum(places, ordered.size - 1)]), x)


def repeated_positions(counts: Value, total: int) -> Value:
    """Each flat position as often as its count says, up to `total` of them. The spare ones are `counts.size`.

    Of a mask, these are the positions at which it is true.
    """
    return searchsorted(scan("add", views.flatten(counts), 0, INT64), graph.arange(total), right=True)
