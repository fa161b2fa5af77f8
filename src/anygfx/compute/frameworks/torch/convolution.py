"""The operators of convolution. Each one's gradients are the other two, so derivatives of any order work.

`padding` holds the zeros before and after each axis in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from anygfx._support.errors import BadValue
from anygfx.compute.frameworks.torch.linear import channel_sum, save_factors
from anygfx.compute.frameworks.torch.placement import placement
from anygfx.compute.frameworks.torch.registration import Operator, Saved, register
from anygfx.compute.ops.conv.arguments import Settings
from anygfx.compute.ops.conv.find import SEARCH, convolve
from anygfx.compute.ops.conv.problem import Direction

_SETTINGS = "int[] stride, int[] padding, int[] dilation, int groups, str? device"
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Convolution(Operator):
    schema = f"convolution(Tensor x, Tensor weight, Tensor? bias, {_SETTINGS}) -> Tensor"

    @staticmethod
    def fake(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
        return _empty(_output_shape(x.shape, weight.shape, *settings[:3]), x, weight)

    @staticmethod
    def run(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
        y = _empty(_known_shape(x.shape, weight.shape, *map(tuple, settings[:3])), x, weight)
        return _convolve("forward", (x, weight, bias, y), x.ndim - 2, *settings)

    @staticmethod
    def save(context: Any, result: Tensor, first: Tensor, second: Tensor, _: Any, *settings: Any) -> None:
        save_factors(context, first, second)
        context.shapes, context.settings = (first.shape, second.shape), settings

    @staticmethod
    def backward(context: Any, saved: Saved, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs, settings = saved, context.needs_input_grad, context.settings
        (x_shape, weight_shape), kernel_of = context.shapes, context.kernel_of
        return (
            kernel_of(convolution_backward_input)(grad, weight, x_shape, *settings) if needs[0] else None,
            kernel_of(convolution_backward_weight)(grad, x, weight_shape, *settings) if needs[1] else None,
            kernel_of(channel_sum)(grad, settings[-1]) if needs[2] else None,
        )


class ConvolutionBackwardInput(Operator):
    schema = f"convolution_backward_input(Tensor grad, Tensor weight, SymInt[] shape, {_SETTINGS}) -> Tensor"

    @staticmethod
    def fake(grad: Tensor, weight: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
        return _empty(shape, grad, weight)

    @staticmethod
    def run(grad: Tensor, weight: Tensor, shape: Sequence[int], *settings: Any) -> Tensor:
        operands = (grad, weight, _empty(shape, grad, weight))
        return _convolve("backward_input", operands, tuple(shape), *settings)

    save = Convolution.save

    @staticmethod
    def backward(context: Any, saved: Saved, like_x: Tensor) -> tuple[Tensor | None, ...]:
        (grad, weight), needs, settings = saved, context.needs_input_grad, context.settings
        return (
            convolution(like_x, weight, None, *settings) if needs[0] else None,
            convolution_backward_weight(grad, like_x, context.shapes[1], *settings) if needs[1] else None,
        )


class ConvolutionBackwardWeight(Operator):
    schema = f"convolution_backward_weight(Tensor grad, Tensor x, SymInt[] shape, {_SETTINGS}) -> Tensor"

    fake = ConvolutionBackwardInput.fake

    @staticmethod
    def run(grad: Tensor, x: Tensor, shape: Sequence[int], *settings: Any) -> Tensor:
        return _convolve("backward_weight", (grad, x, _empty(shape, grad, x)), tuple(shape), *settings)

    save = Convolution.save

    @staticmethod
    def backward(context: Any, saved: Saved, like_weight: Tensor) -> tuple[Tensor | None, ...]:
        (grad, x), needs, settings = saved, context.needs_input_grad, context.settings
        return (
            convolution(x, like_weight, None, *settings) if needs[0] else None,
            convolution_backward_input(grad, like_weight, context.shapes[1], *settings) if needs[1] else None,
        )


def _output_shape(
    x: Sequence[int],
    weight: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[int, ...]:
    """Lengths may be symbolic. The operation itself checks whatever this doesn't need."""
    rank = len(stride)
    if not 1 <= rank <= 3 or not len(x) == len(weight) == rank + 2 == len(dilation) + 2:
        raise BadValue(f"x has shape {tuple(x)} and weight {tuple(weight)}; expected {rank + 2} axes in each")
    if len(padding) != 2 * rank or min(stride) < 1:
        raise BadValue(f"stride is {stride} and padding {padding}; expected positive steps and {rank} pairs")
    shape = [x[0], weight[0]]
    for axis in range(rank):
        padded = x[axis + 2] + padding[2 * axis] + padding[2 * axis + 1]
        reach = dilation[axis] * (weight[axis + 2] - 1) + 1
        if padded < reach:
            raise BadValue(f"x has shape {tuple(x)}; expected it, once padded, to hold a filter {reach} wide")
        shape.append((padded - reach) // stride[axis] + 1)
    return tuple(shape)


_known_shape = functools.lru_cache(maxsize=1024)(_output_shape)


def _empty(shape: Sequence[int], first: Tensor, second: Tensor) -> Tensor:
    """Channels last if either operand is, as in PyTorch."""
    if last := _CHANNELS_LAST.get(len(shape)):
        for operand in (first, second):
            if not operand.is_contiguous() and operand.is_contiguous(memory_format=last):
                return torch.empty(shape, dtype=first.dtype, device=first.device, memory_format=last)
    return first.new_empty(shape)


def _convolve(
    direction: Direction,
    operands: tuple[Tensor | None, ...],
    shape: int | tuple[int, ...],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    device: str | None,
) -> Tensor:
    """Fills the last operand, and returns it."""
    on = placement(operands[0], device)
    settings = _settings(
        tuple(stride), tuple(padding), tuple(dilation), groups, torch._C._get_cudnn_benchmark()
    )
    convolve(direction, tuple(map(on.array, operands)), shape, settings, on.stream)
    return operands[-1]


@functools.lru_cache(maxsize=1024)
def _settings(
    stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int, searches: bool
) -> Settings:
    pairs = tuple(zip(padding[::2], padding[1::2], strict=True))
    return Settings.of(stride, pairs, dilation, groups, SEARCH if searches else None, None)


convolution = register(Convolution)
convolution_backward_input = register(ConvolutionBackwardInput)
convolution_backward_weight = register(ConvolutionBackwardWeight)
