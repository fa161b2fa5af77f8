"""Convolutions. A transposed one is the gradient of an ordinary one's input."""

from __future__ import annotations

from typing import Any

from anygfx.compute.frameworks.torch.aten.arguments import (
    Sizes,
    per_axis,
    require_kinds,
    suggested_order,
    wanted_only,
)
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.conv.choosing import choose, plan_with
from anygfx.compute.ops.conv.problem import DIRECTIONS, Convolution, Direction, Geometry
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.layout import Layout, Shape, dense


def _convolved(
    direction: Direction, geometry: Geometry, result: Layout, *operands: Value, bias: Value | None = None
) -> Value:
    """The operands are the two of y, x and the weight, in that order, that `direction` doesn't compute."""
    if not result.size or not all(operand.size for operand in operands):
        return _biased(graph.full(result.shape, 0, result.dtype), bias)

    def planner(plan: Plan, first: Tensor, second: Tensor, bias: Tensor | None, out: Tensor) -> None:
        tensors = [first, second]
        tensors.insert(DIRECTIONS.index(direction), out)
        y, x, weight = tensors
        problem = Convolution(direction, x, weight, y, geometry, bias)
        plan_with(plan, problem, choose(problem, plan.chip, None, None).solver)

    return graph.call(planner, (*operands, bias), result)[0]


def _biased(y: Value, bias: Value | None) -> Value:
    return y if bias is None else add(y, views.along(bias, 1, y.ndim))


def _geometry(
    x: Value,
    weight: Value,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> tuple[Geometry, Shape]:
    """Checks the arguments, and also gives the output's shape."""
    if weight.ndim < 3 or x.ndim != weight.ndim:
        raise RuntimeError(
            f"Expected {max(weight.ndim, 3)}-dimensional input for weight {list(weight.shape)}, but got "
            f"input of size {list(x.shape)} instead"
        )
    rank, lengths, taps = x.ndim - 2, x.shape[2:], weight.shape[2:]
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    padding = per_axis("padding", padding, rank, least=0)
    given = f"Given groups={groups}, weight of size {list(weight.shape)}"
    if groups < 1 or weight.shape[0] < groups or weight.shape[0] % groups or 0 in taps:
        raise RuntimeError(
            f"{given}, expected weight to be divisible by groups at dimension 0, and not empty"
        )
    inputs, outputs = weight.shape[1] * groups, weight.shape[0]
    if transposed:
        inputs, outputs = outputs, inputs
    if x.shape[1] != inputs:
        raise RuntimeError(
            f"{given}, expected input{list(x.shape)} to have {inputs} channels, but got {x.shape[1]} "
            "channels instead"
        )
    geometry = Geometry(stride, tuple(zip(padding, padding, strict=True)), dilation, groups)
    if transposed:
        extra = per_axis("output_padding", output_padding, rank, least=0)
        if any(more >= max(steps) for more, *steps in zip(extra, stride, dilation, strict=True)):
            raise RuntimeError("output padding must be smaller than either stride or dilation")
        lengths = tuple(
            (length - 1) * step - 2 * pad + gap * (count - 1) + more + 1
            for length, count, step, pad, gap, more in zip(
                lengths, taps, stride, padding, dilation, extra, strict=True
            )
        )
    else:
        lengths = geometry.output_lengths(lengths, taps)
    if min(lengths) < 1:
        raise RuntimeError(
            f"Calculated output size per channel: {list(lengths)}, for input {list(x.shape)} and kernel size "
            f"{list(taps)}. Kernel size can't be greater than actual input size"
        )
    return geometry, (x.shape[0], outputs, *lengths)


def _check_types(x: Value, **others: Value | None) -> None:
    require_kinds("convolution", x.dtype, "f")
    for name, other in others.items():
        if other is not None and other.dtype != x.dtype:
            raise RuntimeError(
                f"Input type ({TORCH_DTYPES[x.dtype]}) and {name} type ({TORCH_DTYPES[other.dtype]}) should "
                "be the same"
            )


@lowering("convolution", "_convolution", "convolution_overrideable", checks_arguments=True)
def _convolution(x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    geometry, shape = _geometry(x, weight, *settings[:6])
    _check_types(x, weight=weight, bias=bias)
    if bias is not None and bias.shape != shape[1:2]:
        raise RuntimeError(
            f"Given weight of size {list(weight.shape)}, expected bias to be 1-dimensional with {shape[1]} "
            f"elements, but got bias of size {list(bias.shape)} instead"
        )
    result, transposed = dense(shape, x.dtype, suggested_order(x) or suggested_order(weight)), settings[3]
    if transposed:
        return _biased(_convolved("backward_input", geometry, result, x, weight), bias)
    return _convolved("forward", geometry, result, x, weight, bias=bias)


@lowering("convolution_backward_overrideable", checks_arguments=True)
def _gradients(grad: Value, x: Value, weight: Value, *settings: Any) -> tuple[Value | None, ...]:
    geometry, shape = _geometry(x, weight, *settings[:6])
    _check_types(x, weight=weight, grad_output=grad)
    if grad.shape != shape:
        raise RuntimeError(f"Expected grad_output of size {list(shape)}, but got {list(grad.shape)}")
    transposed, wanted = settings[3], settings[6]
    like_x = dense(x.shape, x.dtype, suggested_order(x) or suggested_order(weight))
    like_weight = dense(weight.shape, x.dtype, suggested_order(weight))
    return wanted_only(
        wanted,
        _convolved("forward" if transposed else "backward_input", geometry, like_x, grad, weight),
        _convolved("backward_weight", geometry, like_weight, *((x, grad) if transposed else (grad, x))),
        graph.cast(graph.reduce("add", grad, (0, *range(2, x.ndim)), keepdims=False), x.dtype),
    )


@lowering("convolution_backward", checks_arguments=True)
def _convolution_backward(
    grad: Value, x: Value, weight: Value, bias_shape: Sizes | None, *settings: Any
) -> tuple[Value | None, ...]:
    return _gradients(grad, x, weight, *settings)
