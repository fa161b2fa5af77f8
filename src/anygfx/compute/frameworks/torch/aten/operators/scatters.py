"""Operators that write a tensor at indices along one dimension, or combine what they write."""

from __future__ import annotations

from collections.abc import Callable

from anygfx.compute.frameworks.torch.aten.arguments import Operand, axis_of, computed_in, converted, with_axis
from anygfx.compute.frameworks.torch.aten.operators.creation import fill_value
from anygfx.compute.frameworks.torch.aten.operators.gathers import check_index_shape, checked_index
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.scatters import accumulate, repeated, scatter_reduce
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, equal, maximum, multiply
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64, is_integer

# Folds values into a base with a formula, at places that it knows.
Fold = Callable[[str, Value, Value], Value]

_FORMULAS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}
_OLD_NAMES = {"add": "sum", "multiply": "prod"}


def _reduced(fold: Fold, reduction: str, base: Value, values: Value, include_self: bool = True) -> Value:
    reduction = _OLD_NAMES.get(reduction, reduction)
    if reduction not in _FORMULAS:
        raise RuntimeError(f"reduce argument must be either sum, prod, mean, amax or amin, got {reduction}")
    formula = _FORMULAS[reduction]
    if include_self and reduction != "mean":
        return fold(formula, base, values)
    dtype = computed_in(base.dtype)
    identities = repeated(base.shape, graph.identity_of(formula, dtype), dtype)
    result = fold(formula, graph.cast(base, dtype) if include_self else identities, values)
    counts = fold("add", repeated(base.shape, 0, INT64), repeated(values.shape, 1, INT64))
    if reduction == "mean":
        divisors = graph.cast(add(counts, 1) if include_self else maximum(counts, 1), dtype)
        result = graph.pointwise("floor_divide" if is_integer(dtype) else "divide", result, divisors)
    return graph.where(equal(counts, 0), base, graph.cast(result, base.dtype))


def _check_dtypes(operator: str, x: Value, source: Value) -> None:
    if x.dtype != source.dtype:
        raise RuntimeError(
            f"{operator}(): Expected self.dtype to be equal to src.dtype, got {x.dtype} and {source.dtype}"
        )


@lowering("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", checks_arguments=True)
@lowering("scatter_reduce.two", checks_arguments=True)
def _scatter(
    x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None, include_self: bool = True
) -> Value:
    axis, base, index = axis_of(dim, x.ndim), with_axis(x), with_axis(index)
    if isinstance(source, Value):
        _check_dtypes("scatter", x, source)
    if not index.size:
        return x
    check_index_shape("scatter", base, axis, index)
    if isinstance(source, Value):
        values = _corner(with_axis(source), index)
    else:
        values = views.broadcast_to(fill_value(source, x.dtype), index.shape)
    indices = graph.along_axis(index.shape, axis, checked_index(index, base.shape[axis]))
    if reduce is None:
        return views.reshape(graph.scatter(base, indices, values), x.shape)

    def fold(formula: str, start: Value, terms: Value) -> Value:
        others = [other for other in range(base.ndim) if other != axis]
        if any(index.shape[o] != base.shape[o] or (index.shape[o] > 1 and index.strides[o]) for o in others):
            return scatter_reduce(formula, start, indices, terms)
        # An index that was expanded from a vector moves whole slices, and only the vector needs sorting.
        labels = index
        for other in others:
            labels = views.sliced(labels, other, range(1))
        return accumulate(formula, start, axis, checked_index(labels, base.shape[axis]), terms)

    return views.reshape(_reduced(fold, reduce, base, values, include_self), x.shape)


def _corner(source: Value, index: Value) -> Value:
    if source.ndim != index.ndim or any(map(int.__gt__, index.shape, source.shape)):
        raise RuntimeError(
            f"scatter(): Expected index {list(index.shape)} to be no larger than src {list(source.shape)}"
        )
    for axis, length in enumerate(index.shape):
        source = views.sliced(source, axis, range(length))
    return source


@lowering("scatter_add", checks_arguments=True)
def _scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(x, dim, index, source, "sum")


def _slices(operator: str, x: Value, dim: int, index: Value, source: Value) -> tuple[int, Value, Value]:
    """The axis, the checked index as a vector, and the source with a slice for each of its elements."""
    axis, shape = axis_of(dim, x.ndim), with_axis(x).shape
    _check_dtypes(operator, x, source)
    if index.ndim > 1:
        raise IndexError(f"{operator}(): Index is supposed to be a vector, but got size {list(index.shape)}")
    expected = (*shape[:axis], index.size, *shape[axis + 1 :])
    if with_axis(source).shape != expected:
        raise RuntimeError(
            f"{operator}(): source tensor shape must match self tensor shape, excluding the specified "
            f"dimension, which must have the number of indices. Expected {list(expected)}, but got "
            f"{list(source.shape)}"
        )
    return axis, checked_index(with_axis(index), shape[axis]), with_axis(source)


@lowering("index_reduce", checks_arguments=True)
def _index_reduce(
    x: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    axis, labels, values = _slices("index_reduce", x, dim, index, source)

    def fold(formula: str, start: Value, terms: Value) -> Value:
        return accumulate(formula, start, axis, labels, terms)

    return views.reshape(_reduced(fold, reduce, with_axis(x), values, include_self), x.shape)


@lowering("index_add", checks_arguments=True)
def _index_add(x: Value, dim: int, index: Value, source: Value, *, alpha: complex = 1) -> Value:
    axis, labels, values = _slices("index_add", x, dim, index, source)
    values = values if alpha == 1 else multiply(values, converted(alpha, computed_in(x.dtype)))
    return views.reshape(accumulate("add", with_axis(x), axis, labels, values), x.shape)


def _with_slices(x: Value, axis: int, labels: Value, values: Value) -> Value:
    base = with_axis(x)
    indices = graph.along_axis(base.shape, axis, views.along(labels, axis, base.ndim))
    return views.reshape(graph.scatter(base, indices, values), x.shape)


@lowering("index_copy", checks_arguments=True)
def _index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _with_slices(x, *_slices("index_copy", x, dim, index, source))


@lowering("index_fill.int_Scalar", "index_fill.int_Tensor", checks_arguments=True)
def _index_fill(x: Value, dim: int, index: Value, number: Operand) -> Value:
    axis = axis_of(dim, x.ndim)
    if index.ndim > 1:
        raise RuntimeError("Index has to be a vector/scalar")
    labels = checked_index(with_axis(index), with_axis(x).shape[axis], wraps=True)
    return _with_slices(x, axis, labels, fill_value(number, x.dtype))


@lowering("put", checks_arguments=True)
def _put(x: Value, index: Value, source: Value, adds: bool = False) -> Value:
    _check_dtypes("put", x, source)
    if index.size != source.size:
        raise IndexError(
            f"put_(): Expected source and index to have the same number of elements, but got {source.size} "
            f"and {index.size}"
        )
    base, values = views.flatten(x), views.flatten(source)
    labels = checked_index(views.flatten(index), x.size, wraps=True)
    result = accumulate("add", base, 0, labels, values) if adds else graph.scatter(base, [labels], values)
    return views.reshape(result, x.shape)
