"""Batch norm, of which PyTorch also makes instance norm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import (
    computed_in,
    in_format_of,
    require_kinds,
    suggested_order,
    wanted_only,
)
from anygfx.compute.frameworks.torch.aten.registry import lowering, trace_decompositions
from anygfx.compute.frameworks.torch.aten.tracer import update
from anygfx.compute.ops.axes import kept_shape
from anygfx.compute.ops.batch_norm.plan import Backward, BatchNorm, Forward, plan_backward, plan_forward
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, multiply, subtract
from anygfx.compute.ops.expressions.graph import cast, pointwise
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.layout import Shape, dense

trace_decompositions("_batch_norm_no_update _batch_norm_with_update _native_batch_norm_legit_no_training")
trace_decompositions("batch_norm_backward")


def _per_channel(x: Value, name: str, vector: Value) -> Value:
    if x.ndim < 2 or vector.size != x.shape[1]:
        raise RuntimeError(
            f"{name} should contain an element for each channel of {list(x.shape)}, not {vector.size}"
        )
    require_kinds(name, vector.dtype, "f")
    return views.reshape(vector, kept_shape(x.shape, _batch_axes(x)))


def _batch_axes(x: Value) -> Shape:
    return (0, *range(2, x.ndim))


def normalize(x: Value, centre: Value, scale: Value, weight: Value | None, bias: Value | None) -> Value:
    scale = scale if weight is None else multiply(scale, cast(weight, scale.dtype))
    y = multiply(subtract(x, centre), scale)
    return y if bias is None else add(y, cast(bias, y.dtype))


def _trained(x: Value, weight: Value | None, bias: Value | None, eps: float) -> list[Value]:
    """The result, and the batch's mean, inverse deviation and variance."""
    axes = _batch_axes(x)
    if not x.size:
        raise RuntimeError(f"input tensor must have at least one element, but got input_sizes = {x.shape}")

    def planner(plan: Plan, x: Tensor, weight: Tensor | None, bias: Tensor | None, *results: Tensor) -> None:
        y, mean, inv_std, variance = results
        job = Forward(
            y=y, weight=weight, bias=bias, saved_mean=mean, saved_inv_std=inv_std, saved_var=variance
        )
        plan_forward(plan, BatchNorm(x, axes, True, eps), job)

    bias = cast(bias, weight.dtype) if weight and bias else bias
    statistic = dense(kept_shape(x.shape, axes), computed_in(x.dtype))
    y, *statistics = graph.call(
        planner, (x, weight, bias), dense(x.shape, x.dtype, suggested_order(x)), *[statistic] * 3
    )
    return [y, *(views.squeeze(value, axes) for value in statistics)]


@lowering("_native_batch_norm_legit_functional", checks_arguments=True)
def _batch_norm_functional(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """Also returns the new running statistics."""
    require_kinds("batch_norm", x.dtype, "f")
    weight, bias = weight and _per_channel(x, "weight", weight), bias and _per_channel(x, "bias", bias)
    centre = running_mean and _per_channel(x, "running_mean", running_mean)
    spread = running_var and _per_channel(x, "running_var", running_var)
    wide = computed_in(x.dtype)
    if not training:
        if centre is None or spread is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        y = normalize(x, cast(centre, wide), pointwise("rsqrt", add(cast(spread, wide), eps)), weight, bias)
        unsaved = graph.full((0,), 0, wide)
        return in_format_of(x, y), unsaved, unsaved, running_mean, running_var

    def blended(running: Value | None, batch: Value, share: float) -> Value | None:
        return running and add(
            multiply(cast(running, wide), 1 - momentum), multiply(batch, share), dtype=running.dtype
        )

    y, mean, inv_std, variance = _trained(x, weight, bias, eps)
    count = x.size // x.shape[1]
    unbiased = momentum * count / (count - 1) if count > 1 else math.nan
    return y, mean, inv_std, blended(running_mean, mean, momentum), blended(running_var, variance, unbiased)


@lowering("native_batch_norm", "_native_batch_norm_legit", checks_arguments=True)
def _batch_norm(*arguments: Any) -> tuple[Value, ...]:
    results = _batch_norm_functional(*arguments)
    for old, new in zip(arguments[3:5], results[3:], strict=True):
        if new is not old:
            update(old, new)
    return results[:3]


@lowering("_native_batch_norm_legit.no_stats", checks_arguments=True)
def _batch_norm_alone(
    x: Value, weight: Value | None, bias: Value | None, *settings: Any
) -> tuple[Value, ...]:
    return _batch_norm(x, weight, bias, None, None, *settings)


@lowering("native_batch_norm_backward", checks_arguments=True)
def _batch_norm_backward(
    grad: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    saved_mean: Value | None,
    saved_inv_std: Value | None,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Value | None, ...]:
    axes, wide = _batch_axes(x), computed_in(x.dtype)
    mean, spread = (saved_mean, saved_inv_std) if training else (running_mean, running_var)
    if mean is None or spread is None or grad.shape != x.shape:
        raise RuntimeError("batch norm's backward needs the statistics, and a gradient of the input's size")

    def planner(plan: Plan, x: Tensor, dy: Tensor, weight: Tensor | None, *others: Tensor) -> None:
        mean, spread, dx, *gradients = others
        plan_backward(
            plan, BatchNorm(x, axes, training, eps), Backward(dy, dx, weight, mean, spread, *gradients)
        )

    statistics = (cast(_per_channel(x, "a statistic", value), wide) for value in (mean, spread))
    parameter = dense(kept_shape(x.shape, axes), weight.dtype if weight else wide)
    operands = (x, cast(grad, x.dtype), weight and _per_channel(x, "weight", weight), *statistics)
    dx, *gradients = graph.call(
        planner, operands, dense(x.shape, x.dtype, suggested_order(x)), parameter, parameter
    )
    return wanted_only(wanted, dx, *(views.squeeze(gradient, axes) for gradient in gradients))
