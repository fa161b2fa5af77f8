"""Products with quantised weights as operators, which `torch.compile` can trace."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.own_operators import own_operator
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.quantized.format import Format
from anygfx.compute.ops.quantized.functions import BACKWARD, DEQUANTIZE, LINEAR
from anygfx.compute.runtime.layout import Layout, dense

_WEIGHTS = "Tensor codes, Tensor scales, Tensor zeros"
_FORMAT = "int bits, int? group_size"


def _result(operation: Operation, operands: tuple[Value | None, ...], layout: Layout, *options: Any) -> Value:
    return graph.call(lambda *arguments: operation.planner(*arguments, *options), operands, layout)[0]


def _forward(x: Value, codes: Value, scales: Value, zeros: Value, bias: Value | None, *form: Any) -> Value:
    layout = dense((*x.shape[:-1], codes.shape[0]), x.dtype)
    return _result(LINEAR, (x, codes, scales, zeros, bias), layout, Format(*form), None)


def _backward(gradient: Value, codes: Value, scales: Value, zeros: Value, inputs: int, *form: Any) -> Value:
    layout = dense((*gradient.shape[:-1], inputs), gradient.dtype)
    return _result(BACKWARD, (gradient, codes, scales, zeros), layout, inputs, Format(*form))


def _dequantize(codes: Value, scales: Value, zeros: Value, inputs: int, *form: Any) -> Value:
    layout = dense((codes.shape[0], inputs), scales.dtype)
    return _result(DEQUANTIZE, (codes, scales, zeros), layout, inputs, Format(*form), None)


forward = own_operator(
    f"_quantized_linear(Tensor x, {_WEIGHTS}, Tensor? bias, {_FORMAT}) -> Tensor",
    _forward,
    lambda x, codes, *_: x.new_empty((*x.shape[:-1], codes.shape[0])),
)
backward = own_operator(
    f"_quantized_linear_backward(Tensor gradient, {_WEIGHTS}, int inputs, {_FORMAT}) -> Tensor",
    _backward,
    lambda gradient, codes, scales, zeros, inputs, *_: gradient.new_empty((*gradient.shape[:-1], inputs)),
)
dequantize = own_operator(
    f"_dequantize({_WEIGHTS}, int inputs, {_FORMAT}) -> Tensor",
    _dequantize,
    lambda codes, scales, zeros, inputs, *_: scales.new_empty((codes.shape[0], inputs)),
)


def linear(
    x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, bias: Tensor | None, *form: Any
) -> Tensor:
    """The forward operator, with gradients for `x` and `bias`."""
    needs_gradient = x.requires_grad or (bias is not None and bias.requires_grad)
    function = _Linear.apply if needs_gradient and torch.is_grad_enabled() else forward
    return function(x, codes, scales, zeros, bias, *form)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, *arguments: Any) -> Tensor:
        *weights, _, bits, group_size = arguments
        context.save_for_backward(*weights)
        context.settings = (x.shape[-1], bits, group_size)
        return forward(x, *arguments)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, needed = (*context.saved_tensors, *context.settings), context.needs_input_grad
        of_x = of_bias = None
        if needed[0]:
            # A second derivative is rare, so it may keep the whole unpacked matrix.
            is_recorded = torch.is_grad_enabled()
            of_x = (
                gradient @ dequantize(*weights).to(gradient.dtype)
                if is_recorded
                else backward(gradient, *weights)
            )
        if needed[4]:
            of_bias = gradient.sum_to_size(gradient.shape[-1])
        return of_x, None, None, None, of_bias, None, None
