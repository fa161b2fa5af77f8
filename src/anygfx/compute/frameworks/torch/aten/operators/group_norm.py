"""Group norm and weight norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anygfx.compute.frameworks.torch.aten.arguments import (
    computed_in,
    in_format_of,
    require_kinds,
    wanted_only,
)
from anygfx.compute.frameworks.torch.aten.operators.batch_norm import normalize
from anygfx.compute.frameworks.torch.aten.operators.reductions import mean_and_variance
from anygfx.compute.frameworks.torch.aten.registry import decomposition, lowering, trace_decompositions
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, divide, multiply, subtract
from anygfx.compute.ops.expressions.graph import cast, pointwise, reduce
from anygfx.compute.ops.expressions.nodes import Value

trace_decompositions("_weight_norm_interface")


def _grouped(value: Value, batch: int, channels: int, pixels: int, groups: int) -> Value:
    if groups < 1 or channels % groups:
        raise RuntimeError(f"Expected {channels} channels to be divisible by num_groups={groups}")
    return views.reshape(value, (batch, groups, channels // groups, pixels))


@lowering("native_group_norm", checks_arguments=True)
def _group_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> tuple[Value, ...]:
    require_kinds("group_norm", x.dtype, "f")
    rows = _grouped(x, batch, channels, pixels, groups)
    weight, bias = (vector and _grouped(vector, 1, channels, 1, groups) for vector in (weight, bias))
    centre, variance = mean_and_variance(rows, (2, 3))
    scale = pointwise("rsqrt", add(variance, eps))
    y = views.reshape(normalize(rows, centre, scale, weight, bias), x.shape)
    return in_format_of(x, y), views.squeeze(centre, (2, 3)), views.squeeze(scale, (2, 3))


@lowering("native_group_norm_backward", checks_arguments=True)
def _group_norm_backward(
    grad: Value,
    x: Value,
    mean: Value,
    inv_std: Value,
    weight: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Value | None, ...]:
    wide, parameter_type = computed_in(x.dtype), (weight or x).dtype
    rows, dy = (_grouped(value, batch, channels, pixels, groups) for value in (x, grad))
    centre, scale = (cast(views.reshape(value, (batch, groups, 1, 1)), wide) for value in (mean, inv_std))
    gain = cast(_grouped(weight, 1, channels, 1, groups), wide) if weight else graph.constant(1, wide)

    def standardized() -> Value:
        """Each use computes it afresh, which is cheaper than storing it."""
        return multiply(subtract(rows, centre), scale)

    def group_mean(plane_sums: Value) -> Value:
        return divide(reduce("add", multiply(plane_sums, gain), (2,)), channels // groups * pixels)

    products, sums = reduce("add", multiply(dy, standardized()), (3,)), reduce("add", dy, (3,))
    slope, offset = group_mean(products), group_mean(sums)
    dx = multiply(subtract(multiply(dy, gain), add(multiply(standardized(), slope), offset)), scale)
    gradients = (
        views.reshape(cast(reduce("add", planes, (0,)), parameter_type), (channels,))
        for planes in (products, sums)
    )
    return wanted_only(wanted, in_format_of(x, views.reshape(dx, x.shape)), *gradients)


@decomposition("_weight_norm_interface_backward")
def _weight_norm_backward(*arguments: Any) -> Any:
    return torch.ops.aten._weight_norm_differentiable_backward(*arguments)
