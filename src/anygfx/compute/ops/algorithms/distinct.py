"""Distinct rows, in two stages: the caller reads back their number in between. Each NaN is distinct."""

from __future__ import annotations

from typing import NamedTuple

from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.algorithms.searching import searchsorted
from anygfx.compute.ops.algorithms.sorting import sort
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    equal,
    logical_or,
    maximum,
    multiply,
    not_equal,
    subtract,
)
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64, real_part


class Runs(NamedTuple):
    order: Value  # the rows' positions, with equal rows together
    totals: Value  # at each place in that order, how many runs have begun


def find_runs(rows: Value, sorts: bool = True) -> Runs:
    """Of a matrix's equal rows. Unless it `sorts`, only neighbours are compared."""
    places = graph.arange(rows.shape[0])
    order = _lexicographic_order(rows) if sorts else places
    ordered = graph.take(rows, order, 0)
    previous = graph.take(ordered, maximum(subtract(places, 1), 0), 0)
    differs = graph.reduce("maximum", not_equal(ordered, previous), [1], keepdims=False)
    return Runs(order, scan("add", logical_or(differs, equal(places, 0)), 0, INT64))


def _lexicographic_order(rows: Value) -> Value:
    """Each round turns two neighbouring columns into one, whose keys are pairs of their ranks."""
    columns, count = views.permute(rows, (1, 0)), rows.shape[0]
    if rows.dtype.kind == "c":
        parts = [graph.pointwise(part, columns, dtype=real_part(rows.dtype)) for part in ("real", "imag")]
        columns = views.reshape(graph.concatenate(parts, 1), (2 * rows.shape[1], count))
    while (width := columns.shape[0]) > 1:
        ranks = graph.padded(searchsorted(sort(columns, 1)[0], columns), [(0, width % 2), (0, 0)], 0)
        major, minor = (views.sliced(ranks, 0, range(first, ranks.shape[0], 2)) for first in (0, 1))
        columns = add(multiply(major, count), minor)
    return sort(views.flatten(columns), 0)[1] if width else graph.arange(count)


def firsts_and_lengths(runs: Runs, count: int) -> tuple[Value, Value]:
    """For each of the `count` runs, the position of its first row, and its number of rows."""
    bounds = searchsorted(runs.totals, graph.arange(count + 1), right=True)
    starts, ends = (views.sliced(bounds, 0, range(first, first + count)) for first in (0, 1))
    return graph.gather(runs.order, [starts]), subtract(ends, starts)


def run_numbers(runs: Runs) -> Value:
    """For each row, the run that it belongs to."""
    return graph.scatter(runs.order, [runs.order], subtract(runs.totals, 1))
