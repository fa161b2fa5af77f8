"""The reference for convolutions, one tap at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from anygfx.compute.ops.bounds import Comparison, Expected, Values, chain_roundoff, exact
from anygfx.compute.ops.conv.problem import Direction, Geometry
from anygfx.compute.runtime.dtypes import widened

MOST_CHECKED_WORK = 2 * 10**8  # multiply-adds


def computed(direction: Direction, geometry: Geometry, x: Values, weight: Values, y: Values) -> Values:
    """The one of x, weight and y that `direction` asks for, whose given values are not read."""
    stride, padding, dilation, groups = geometry
    batch, outputs, inputs = len(x), len(weight) // groups, weight.shape[1]
    padded = np.pad(np.zeros_like(x) if direction == "backward_input" else x, [(0, 0), (0, 0), *padding])
    taps = np.zeros_like(weight) if direction == "backward_weight" else weight
    pixels = math.prod(y.shape[2:])
    results = (np.zeros_like(y) if direction == "forward" else y).reshape(batch, groups, outputs, pixels)
    for tap in np.ndindex(weight.shape[2:]):
        axes = zip(tap, dilation, stride, y.shape[2:], strict=True)
        met = _spatial(
            padded, (slice(at * gap, at * gap + count * step, step) for at, gap, step, count in axes)
        )
        matrix = taps[(..., *tap)].reshape(groups, outputs, inputs)
        if direction == "forward":
            results += matrix @ met.reshape(batch, groups, inputs, pixels)
        elif direction == "backward_input":
            met += (matrix.mT @ results).reshape(met.shape)
        else:
            products = results @ met.reshape(batch, groups, inputs, pixels).mT
            taps[(..., *tap)] = products.sum(0).reshape(weight.shape[:2])
    inside = (
        slice(before, before + length) for (before, _), length in zip(padding, x.shape[2:], strict=True)
    )
    return {"forward": results.reshape(y.shape), "backward_input": _spatial(padded, inside)}.get(
        direction, taps
    )


def _spatial(image: Values, slices: Iterable[slice]) -> Values:
    return image[(slice(None), slice(None), *slices)]


def is_sampled(weight_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> bool:
    return math.prod(y_shape) * math.prod(weight_shape[1:]) > MOST_CHECKED_WORK


def compare_conv(
    direction: Direction,
    geometry: Geometry,
    x: Values,
    weight: Values,
    y: Values,
    bias: Values | None = None,
    error_growth: float = 0.0,
) -> Comparison:
    """Holds the operand that `direction` computes against the other two.

    A large problem is checked in its first and last groups, and images or channels. The rest must be finite.
    """
    name = {"forward": "y", "backward_input": "x", "backward_weight": "weight"}[direction]
    if is_sampled(weight.shape, y.shape):
        if not np.isfinite({"x": x, "weight": weight, "y": y}[name]).all():
            return Comparison(name, math.inf, f"some elements of {name} are not finite")
        learns, groups = direction == "backward_weight", geometry.groups

        def ends(count: int) -> list[int]:
            return sorted({0, count - 1})

        def channels(count: int, few: bool = False) -> list[int]:
            per_group = count // groups
            return [
                group * per_group + at
                for group in ends(groups)
                for at in (ends(per_group) if few else range(per_group))
            ]

        images, outputs = slice(None) if learns else ends(len(x)), channels(len(weight), few=learns)
        x, y = x[images][:, channels(x.shape[1], few=learns)], y[images][:, outputs]
        weight = weight[outputs][:, ends(weight.shape[1]) if learns else slice(None)]
        bias, geometry = None if bias is None else bias[outputs], geometry._replace(groups=len(ends(groups)))

    got, operands = {"x": x, "weight": weight, "y": y}[name], [exact(operand) for operand in (x, weight, y)]
    values = computed(direction, geometry, *operands)
    scale = computed(direction, geometry, *map(np.abs, operands))
    if bias is not None:
        offsets = exact(bias).reshape(-1, *[1] * (x.ndim - 2))
        values, scale = values + offsets, scale + np.abs(offsets)
    terms = math.prod(y.shape) * math.prod(weight.shape[1:]) // max(got.size, 1) * math.prod(geometry.stride)
    scale = scale + error_growth * scale.max(initial=0)
    return Expected(values, scale * chain_roundoff(widened(x.dtype), terms + 2)).compare(name, got)
