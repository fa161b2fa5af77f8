"""Scatters that combine what goes to one place. They sort first, so every run gives the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from anygfx.compute.ops.algorithms.positions import ravelled
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.groups import plan_accumulation
from anygfx.compute.runtime.dtypes import INT64, DType
from anygfx.compute.runtime.layout import Shape, dense


def accumulate(formula: str, base: Value, axis: int, labels: Value, values: Value) -> Value:
    """`base`, with each slice of `values` along `axis` folded into the slice that its label names.

    `formula` is add, multiply, minimum or maximum. A slice whose label is out of range is left out.
    """
    if not base.size or not labels.size:
        return base
    count, labels = base.shape[axis], graph.cast(views.flatten(labels), INT64)
    labels = graph.where(graph.in_range(labels, count), labels, count)
    values = views.broadcast_to(values, (*base.shape[:axis], labels.size, *base.shape[axis + 1 :]))
    planner = partial(plan_accumulation, axis=axis, formula=formula)
    return graph.call(planner, [base, labels, values], dense(base.shape, base.dtype))[0]


def repeated(shape: Shape, number: complex, dtype: DType) -> Value:
    """Like `graph.full`, but it takes the room of one element when a planner needs it in memory."""
    return views.broadcast_to(views.laid_out(graph.constant(number, dtype)), shape)


def scatter_reduce(formula: str, base: Value, indices: Sequence[Value], values: Value) -> Value:
    """Like `graph.scatter`, but each value is folded into its element."""
    shape = views.broadcast_shapes(values.shape, *[index.shape for index in indices])
    labels = views.broadcast_to(ravelled(indices, base.shape), shape)
    values = views.flatten(views.broadcast_to(values, shape))
    return views.reshape(accumulate(formula, views.flatten(base), 0, labels, values), base.shape)


def count_labels(labels: Value, count: int) -> Value:
    """How often each number below `count` occurs."""
    return accumulate("add", repeated((count,), 0, INT64), 0, labels, repeated((), 1, INT64))
