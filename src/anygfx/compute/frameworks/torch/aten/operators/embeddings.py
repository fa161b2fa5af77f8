"""Embeddings and their gradients."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import computed_in
from anygfx.compute.frameworks.torch.aten.operators.gathers import checked_index
from anygfx.compute.frameworks.torch.aten.registry import decomposition, lowering
from anygfx.compute.frameworks.torch.aten.traced import Untraceable
from anygfx.compute.ops.algorithms.scatters import accumulate, count_labels, repeated, scatter_reduce
from anygfx.compute.ops.algorithms.searching import searchsorted
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import (
    divide,
    equal,
    greater_equal,
    less_equal,
    logical_and,
    logical_or,
    maximum,
    multiply,
    not_equal,
    subtract,
)
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64
from anygfx.compute.runtime.layout import Shape

_SUM, _MEAN, _MAX = range(3)  # the modes of embedding_bag


@lowering("embedding", checks_arguments=True)
def _embedding(weight: Value, index: Value, *_: Any) -> Value:
    if weight.ndim != 2:
        raise RuntimeError("'weight' must be 2-D")
    rows = views.unsqueeze(checked_index(index, weight.shape[0]), index.ndim)
    return graph.gather(weight, [rows, graph.arange(weight.shape[1])])


def _without_padding(index: Value, count: int, padding: int) -> Value:
    rows = checked_index(views.flatten(index), count)
    return graph.where(not_equal(rows, padding), rows, -1)


@lowering("embedding_dense_backward", checks_arguments=True)
def _embedding_backward(gradient: Value, index: Value, count: int, padding: int, by_frequency: bool) -> Value:
    rows, width = _without_padding(index, count, padding), gradient.shape[-1]
    dtype = computed_in(gradient.dtype) if by_frequency else gradient.dtype
    sums = accumulate(
        "add", repeated((count, width), 0, dtype), 0, rows, views.reshape(gradient, (index.size, width))
    )
    if by_frequency:
        sums = divide(sums, views.unsqueeze(graph.cast(maximum(count_labels(rows, count), 1), dtype), 1))
    return graph.cast(sums, gradient.dtype)


@decomposition("embedding_renorm_")
def _embedding_renorm(weight: Tensor, index: Tensor, most: float, order: float) -> Tensor:
    rows = torch.embedding(weight, index.flatten())
    norms = torch.linalg.vector_norm(rows, order, dim=1, keepdim=True)
    return weight.index_put_(
        [index.flatten()], torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    )


def _bag_of_each_index(offsets: Value, count: int) -> Value:
    offsets = graph.cast(offsets, INT64)
    limits = graph.where(equal(graph.arange(offsets.size), 0), graph.constant(0, INT64), count)
    is_valid = graph.checked(
        logical_and(greater_equal(offsets, 0), less_equal(offsets, limits)),
        "embedding_bag: offsets must start at 0, and must not exceed the number of indices.",
    )
    return subtract(searchsorted(graph.where(is_valid, offsets, 0), graph.arange(count), right=True), 1)


@lowering("_embedding_bag", "_embedding_bag_forward_only", checks_arguments=True)
def _embedding_bag(
    weight: Value,
    index: Value,
    offsets: Value,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    scales: Value | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Value, Value, Value, Value]:
    """Also gives each index's bag, each bag's size, and the row that each maximum came from."""
    if index.ndim != 1 or offsets.ndim != 1 or (has_last_offset and not offsets.size):
        raise RuntimeError("embedding_bag: indices and offsets must be 1-D, and a last offset must exist")
    if scales is not None and (mode != _SUM or scales.shape != index.shape or scales.dtype != weight.dtype):
        raise RuntimeError("per_sample_weights needs mode='sum', the indices' shape and the weight's dtype")
    terms, bags = _embedding(weight, index), _bag_of_each_index(offsets, index.size)
    labels = graph.where(not_equal(graph.cast(index, INT64), padding), bags, -1)
    shape = (offsets.size - 1 if has_last_offset else offsets.size, weight.shape[1])
    sizes, dtype = count_labels(labels, offsets.size), computed_in(weight.dtype)
    counts = views.unsqueeze(views.sliced(sizes, 0, range(shape[0])), 1)
    winners = graph.full((0,), 0, index.dtype)
    if mode == _MAX:
        results, places = _first_maxima(terms, labels, shape)
        results = graph.where(equal(counts, 0), 0, results)
        winners = graph.where(equal(counts, 0), -1, graph.gather(index, [places]))
    else:
        terms = terms if scales is None else multiply(terms, views.unsqueeze(scales, 1), dtype=dtype)
        results = accumulate("add", repeated(shape, 0, dtype), 0, labels, terms)
        results = divide(results, graph.cast(maximum(counts, 1), dtype)) if mode == _MEAN else results
    return (
        graph.cast(results, weight.dtype),
        graph.cast(bags, index.dtype),
        graph.cast(sizes, index.dtype),
        winners,
    )


def _first_maxima(terms: Value, labels: Value, shape: Shape) -> tuple[Value, Value]:
    maxima = accumulate("maximum", repeated(shape, -math.inf, terms.dtype), 0, labels, terms)
    wins = logical_or(equal(terms, graph.take(maxima, labels, 0)), not_equal(terms, terms))
    places = graph.where(wins, graph.coordinate(terms.shape, 0), labels.size)
    return maxima, accumulate("minimum", repeated(shape, labels.size, places.dtype), 0, labels, places)


@lowering("_embedding_bag_dense_backward", checks_arguments=True)
def _embedding_bag_dense_backward(
    gradient: Value,
    index: Value,
    bags: Value,
    sizes: Value,
    winners: Value,
    count: int,
    by_frequency: bool,
    mode: int,
    scales: Value | None,
    padding: int = -1,
) -> Value:
    if mode == _MAX:
        zeros = repeated((count, gradient.shape[1]), 0, gradient.dtype)
        return scatter_reduce("add", zeros, graph.along_axis(gradient.shape, 0, winners), gradient)
    terms = _bag_gradients(gradient, bags)
    if mode == _MEAN:
        terms = divide(
            terms, views.unsqueeze(graph.cast(maximum(graph.gather(sizes, [bags]), 1), terms.dtype), 1)
        )
    if scales is not None:
        terms = multiply(views.unsqueeze(scales, 1), terms)
    return graph.cast(_embedding_backward(terms, index, count, padding, by_frequency), gradient.dtype)


def _bag_gradients(gradient: Value, bags: Value) -> Value:
    """A row for each index. Those past the last offset are in no bag."""
    is_in_bag = views.unsqueeze(graph.in_range(bags, gradient.shape[0]), 1)
    return graph.cast(graph.where(is_in_bag, graph.take(gradient, bags, 0), 0), computed_in(gradient.dtype))


@lowering("_embedding_bag_backward", checks_arguments=True)
def _embedding_bag_backward(gradient: Value, index: Value, offsets: Value, *arguments: Any) -> Value:
    bags, sizes, winners, count, by_frequency, mode, sparse, *rest = arguments
    if sparse:
        raise Untraceable("the gradient is a sparse tensor")
    return _embedding_bag_dense_backward(
        gradient, index, bags, sizes, winners, count, by_frequency, mode, *rest
    )


@lowering("_embedding_bag_per_sample_weights_backward", checks_arguments=True)
def _scales_backward(
    gradient: Value, weight: Value, index: Value, offsets: Value, bags: Value, mode: int, padding: int = -1
) -> Value:
    products = multiply(_embedding(weight, index), _bag_gradients(gradient, bags))
    sums = graph.reduce("add", products, [1], keepdims=False)
    return graph.cast(graph.where(not_equal(index, padding), sums, 0), gradient.dtype)
