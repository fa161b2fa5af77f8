"""Sorting, and the statistics of order."""

from __future__ import annotations

from functools import partial

from anygfx.compute.frameworks.torch.aten.arguments import axis_of, require_kinds, with_axis
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.scans import scan
from anygfx.compute.ops.algorithms.sorting import sort, top_k
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import equal, less, maximum, not_equal, subtract
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64
from anygfx.compute.runtime.layout import Shape

Pair = tuple[Value, Value]


def _shaped(pair: Pair, shape: Shape, order: list[int] | None = None) -> Pair:
    elements, places = (views.laid_out(views.reshape(part, shape), order) for part in pair)
    return elements, places


@lowering("sort", "sort.stable", checks_arguments=True)
def _sort(x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Pair:
    require_kinds("sort", x.dtype, "bif")
    pair = sort(with_axis(x), axis_of(dim, x.ndim), descending)
    return _shaped(pair, x.shape, graph.common_order(x.shape, [x]))


@lowering("topk", checks_arguments=True)
def _topk(x: Value, count: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Pair:
    require_kinds("topk", x.dtype, "if")
    axis, source = axis_of(dim, x.ndim), with_axis(x)
    if not 0 <= count <= source.shape[axis]:
        raise RuntimeError("selected index k out of range")
    pair = top_k(source, count if x.ndim else 1, axis, largest)
    return _shaped(pair, pair[0].shape if x.ndim else ())


def _sorted_lines(operator: str, x: Value, dim: int) -> tuple[int, Pair]:
    require_kinds(operator, x.dtype, "bif")
    axis, source = axis_of(dim, x.ndim), with_axis(x)
    if not source.shape[axis]:
        raise IndexError(f"{operator}(): Expected reduction dim {dim} to have non-zero size.")
    return axis, sort(source, axis)


def _at_ranks(x: Value, axis: int, ordered: Pair, ranks: Value, keepdim: bool) -> Pair:
    shape = (*x.shape[:axis], *([1] if keepdim and x.ndim else []), *x.shape[axis + 1 :])
    indices = graph.along_axis(ordered[0].shape, axis, ranks)
    return _shaped((graph.gather(ordered[0], indices), graph.gather(ordered[1], indices)), shape)


@lowering("kthvalue", checks_arguments=True)
def _kthvalue(x: Value, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    axis, ordered = _sorted_lines("kthvalue", x, dim)
    if not 1 <= k <= ordered[0].shape[axis]:
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {axis}")
    return _at_ranks(x, axis, ordered, graph.constant(k - 1, INT64), keepdim)


def _median(skips_nans: bool, x: Value, dim: int, keepdim: bool = False) -> Pair:
    """The lower of two middle elements. Unless NaNs are skipped, the first of them is the result."""
    axis, ordered = _sorted_lines("median", x, dim)
    numbers = graph.reduce("add", graph.cast(equal(ordered[0], ordered[0]), INT64), [axis])
    ranks = graph.pointwise("right_shift", maximum(subtract(numbers, 1), 0), 1)
    if not skips_nans:
        ranks = graph.where(less(numbers, ordered[0].shape[axis]), numbers, ranks)
    return _at_ranks(x, axis, ordered, ranks, keepdim)


def _median_of_all(skips_nans: bool, x: Value) -> Value:
    if not x.size:
        require_kinds("median of no elements", x.dtype, "f")
        return graph.constant(float("nan"), x.dtype)
    return _median(skips_nans, views.flatten(x), 0)[0]


for _name, _skips_nans in (("median", False), ("nanmedian", True)):
    lowering(_name, checks_arguments=True)(partial(_median_of_all, _skips_nans))
    lowering(f"{_name}.dim", checks_arguments=True)(partial(_median, _skips_nans))


@lowering("mode", checks_arguments=True)
def _mode(x: Value, dim: int = -1, keepdim: bool = False) -> Pair:
    """The least of the commonest elements, and its last position."""
    axis, ordered = _sorted_lines("mode", x, dim)
    ranks = graph.coordinate(ordered[0].shape, axis)
    previous = graph.gather(
        ordered[0], graph.along_axis(ordered[0].shape, axis, maximum(subtract(ranks, 1), 0))
    )
    run_starts = scan("maximum", graph.where(not_equal(ordered[0], previous), ranks, 0), axis)
    _, longest = graph.first_extreme("maximum", subtract(ranks, run_starts), [axis])
    return _at_ranks(x, axis, ordered, longest, keepdim)
