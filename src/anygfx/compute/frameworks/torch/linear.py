"""The operators of a dense layer."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from anygfx._support.errors import BadValue
from anygfx.compute.frameworks.torch.placement import placement
from anygfx.compute.frameworks.torch.registration import Operator, Saved, register
from anygfx.compute.ops.gemm import functions as linalg
from anygfx.compute.ops.reduce import functions as reductions


class Linear(Operator):
    schema = "linear(Tensor x, Tensor weight, Tensor? bias, str? device) -> Tensor"

    @staticmethod
    def fake(x: Tensor, weight: Tensor, bias: Tensor | None, device: str | None) -> Tensor:
        if x.ndim != 2 or weight.ndim != 2 or x.shape[1] != weight.shape[1]:
            raise BadValue(
                f"x has shape {tuple(x.shape)} and weight has shape {tuple(weight.shape)}; "
                "expected (samples, inputs) and (outputs, inputs)"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise BadValue(f"bias has shape {tuple(bias.shape)}; expected ({weight.shape[0]},)")
        return x.new_empty((x.shape[0], weight.shape[0]))

    @staticmethod
    def run(x: Tensor, weight: Tensor, bias: Tensor | None, device: str | None) -> Tensor:
        y, on = Linear.fake(x, weight, bias, device), placement(x, device)
        linalg.gemm(
            on.array(x),
            on.array(weight),
            on.array(bias),
            beta=0 if bias is None else 1,
            trans_b="T",
            out=on.array(y),
            stream=on.stream,
        )
        return y

    @staticmethod
    def save(context: Any, y: Tensor, x: Tensor, weight: Tensor, _: Any, device: str | None) -> None:
        save_factors(context, x, weight)
        context.device = device

    @staticmethod
    def backward(context: Any, saved: Saved, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs, device = saved, context.needs_input_grad, context.device
        product = context.kernel_of(linear)
        return (
            product(grad, weight.t(), None, device) if needs[0] else None,
            product(grad.t(), x.t(), None, device) if needs[1] else None,
            context.kernel_of(channel_sum)(grad, device) if needs[2] else None,
        )


class ChannelSum(Operator):
    """The sum over every axis but the second: a bias's gradient."""

    schema = "channel_sum(Tensor x, str? device) -> Tensor"

    @staticmethod
    def fake(x: Tensor, device: str | None) -> Tensor:
        return x.new_empty(x.shape[1])

    @staticmethod
    def run(x: Tensor, device: str | None) -> Tensor:
        total, on = ChannelSum.fake(x, device), placement(x, device)
        reductions.sum(on.array(x), (0, *range(2, x.ndim)), out=on.array(total), stream=on.stream)
        return total

    @staticmethod
    def save(context: Any, total: Tensor, x: Tensor, device: str | None) -> None:
        context.shape = x.shape

    @staticmethod
    def backward(context: Any, saved: Saved, grad: Tensor) -> tuple[Tensor | None, ...]:
        return (grad.reshape(-1, *[1] * (len(context.shape) - 2)).expand(context.shape),)


def save_factors(context: Any, first: Tensor, second: Tensor) -> None:
    """A product's factor serves only the other's gradient, so a frozen layer keeps no activations."""
    needs = context.needs_input_grad
    context.save_for_backward(first if needs[1] else None, second if needs[0] else None)


linear = register(Linear)
channel_sum = register(ChannelSum)
