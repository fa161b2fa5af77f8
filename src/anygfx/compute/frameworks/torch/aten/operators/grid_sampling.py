"""`grid_sample`, in two and three dimensions.

Values here have the output's axes, and then an axis of taps for each of the image's spatial axes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, require_kinds, wanted_only
from anygfx.compute.frameworks.torch.aten.bands import index_type, read
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.ops.algorithms.positions import ravelled
from anygfx.compute.ops.algorithms.scatters import accumulate, repeated
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import (
    add,
    equal,
    greater,
    less,
    logical_and,
    multiply,
    subtract,
)
from anygfx.compute.ops.expressions.graph import cast, pointwise, reduce, where
from anygfx.compute.ops.expressions.nodes import Value

BILINEAR, NEAREST, BICUBIC = range(3)  # as ATen numbers them
ZEROS, BORDER, REFLECTION = range(3)

# The weight of each tap is a polynomial in the distance from the element before, highest power first.
_POLYNOMIALS: dict[int, list[tuple[float, ...]]] = {
    BILINEAR: [(-1, 1), (1, 0)],
    NEAREST: [(0, 1)],
    BICUBIC: [(-0.75, 1.5, -0.75, 0), (1.25, -2.25, 0, 1), (-1.25, 1.5, 0.75, 0), (0.75, -0.75, 0, 0)],
}


class _Taps(NamedTuple):
    """Along one axis. `slopes` are the derivatives of the weights by the grid's value."""

    positions: Value
    weights: Value
    slopes: Value


def _clamped(at: Value, least: int, most: int) -> Value:
    return pointwise("fmin", pointwise("fmax", at, least), most)


def _bounded(at: Value, length: int, padding: int, align_corners: bool) -> tuple[Value, Value]:
    """The coordinate that padding puts in the place of `at`, and its derivative."""
    slope = graph.constant(1, at.dtype)
    if padding == ZEROS:
        return at, slope
    if padding == REFLECTION and length > 1:
        edge, span = (0, length - 1) if align_corners else (-0.5, length)
        periods = pointwise("floor", multiply(subtract(at, edge), 0.5 / span))
        phase = subtract(subtract(at, edge), multiply(periods, 2 * span))
        returns = greater(phase, span)
        at, slope = add(where(returns, subtract(2 * span, phase), phase), edge), where(returns, -1, slope)
    return _clamped(at, 0, length - 1), where(logical_and(greater(at, 0), less(at, length - 1)), slope, 0)


def _taps(normalized: Value, length: int, axis: int, mode: int, padding: int, align_corners: bool) -> _Taps:
    scale = (length - 1 if align_corners else length) / 2
    at = multiply(add(normalized, 1), scale)
    at = at if align_corners else subtract(at, 0.5)
    at, slope = _bounded(at, length, ZEROS if mode == BICUBIC else padding, align_corners)
    before, polynomials = pointwise("rint" if mode == NEAREST else "floor", at), _POLYNOMIALS[mode]
    tap = views.along(graph.arange(len(polynomials), at.dtype), axis, at.ndim)

    def coefficient(place: int) -> Value:
        chosen = graph.constant(polynomials[0][place], at.dtype)
        for number, polynomial in enumerate(polynomials[1:], start=1):
            chosen = where(equal(tap, number), polynomial[place], chosen)
        return chosen

    fraction, weights, derivatives = subtract(at, before), coefficient(0), graph.constant(0, at.dtype)
    for place in range(1, len(polynomials[0])):
        derivatives = add(multiply(derivatives, fraction), weights)
        weights = add(multiply(weights, fraction), coefficient(place))
    positions = add(before, tap)
    if mode == BICUBIC:
        positions, _ = _bounded(subtract(positions, 1), length, padding, align_corners)
    positions = cast(_clamped(positions, -1, length), index_type(length))
    return _Taps(positions, weights, multiply(derivatives, multiply(slope, scale)))


class _Sampler:
    def __init__(self, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> None:
        rank = x.ndim - 2
        require_kinds("grid_sampler", x.dtype, "f")
        if (grid.ndim, grid.shape[0], grid.shape[-1], grid.dtype) != (x.ndim, x.shape[0], rank, x.dtype):
            raise RuntimeError(
                f"grid_sampler(): expected a grid with the input's batch size and dtype, and size {rank} in "
                f"its last dimension, but got input {list(x.shape)} and grid {list(grid.shape)}"
            )
        self.tap_axes = range(x.ndim, x.ndim + rank)
        points = views.reshape(grid, (x.shape[0], 1, *grid.shape[1:-1], *[1] * rank, rank))
        points = cast(points, computed_in(x.dtype))
        # A grid lists x before y, so its order is the reverse of the image's.
        coordinates = [views.select(points, points.ndim - 1, place) for place in reversed(range(rank))]
        self.taps = [
            _taps(*along, mode, padding, align_corners)
            for along in zip(coordinates, x.shape[2:], self.tap_axes, strict=True)
        ]
        self.positions = [taps.positions for taps in self.taps]
        self.weights = [taps.weights for taps in self.taps]
        self._is_inside = functools.reduce(logical_and, map(graph.in_range, self.positions, x.shape[2:]))
        self._pixels = read(x, self.positions)

    def weighted(self, factors: Sequence[Value]) -> Value:
        return where(self._is_inside, multiply(self._pixels, functools.reduce(multiply, factors)), 0)


@lowering("grid_sampler_2d", "grid_sampler_3d", checks_arguments=True)
def _grid_sample(x: Value, grid: Value, *settings: Any) -> Value:
    sampler = _Sampler(x, grid, *settings)
    sums = reduce("add", sampler.weighted(sampler.weights), sampler.tap_axes, keepdims=False)
    return views.laid_out(cast(sums, x.dtype))


@lowering("grid_sampler_2d_backward", "grid_sampler_3d_backward", checks_arguments=True)
def _grid_sample_backward(grad: Value, x: Value, grid: Value, *settings: Any) -> tuple[Value | None, ...]:
    sampler, (batch, channels, *lengths) = _Sampler(x, grid, *settings[:3]), x.shape
    grad = views.reshape(grad, (*grad.shape, *[1] * len(lengths)))

    shares = multiply(grad, functools.reduce(multiply, sampler.weights))
    labels = ravelled([graph.coordinate(grad.shape, 0), *sampler.positions], (batch, *lengths))
    rows = views.reshape(views.move_axis(shares, 1, shares.ndim - 1), (labels.size, channels))
    zeros = repeated((batch * math.prod(lengths), channels), 0, rows.dtype)
    totals = views.reshape(accumulate("add", zeros, 0, labels, rows), (batch, *lengths, channels))
    by_image = views.laid_out(cast(views.move_axis(totals, x.ndim - 1, 1), x.dtype))

    by_coordinate = []
    for varied in reversed(sampler.taps):
        factors = [taps.slopes if taps is varied else taps.weights for taps in sampler.taps]
        sums = reduce("add", multiply(grad, sampler.weighted(factors)), (1, *sampler.tap_axes))
        by_coordinate.append(views.reshape(cast(sums, grid.dtype), (*grid.shape[:-1], 1)))
    return wanted_only((settings[3][0], True), by_image, graph.concatenate(by_coordinate, grid.ndim - 1))
