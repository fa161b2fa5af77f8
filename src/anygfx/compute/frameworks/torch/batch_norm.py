"""The operators of batch norm."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anygfx._support.errors import BadValue
from anygfx.compute.frameworks.torch.placement import Placement, placement
from anygfx.compute.frameworks.torch.registration import Operator, Saved, register
from anygfx.compute.ops.batch_norm import functions as normalization

Triple = tuple[Tensor, Tensor, Tensor]


class BatchNormTraining(Operator):
    """Gives y, and the batch's mean and inverse deviation. The same kernel updates the running statistics."""

    schema = (
        "batch_norm_training(Tensor x, Tensor? weight, Tensor? bias, Tensor(a!)? running_mean, "
        "Tensor(b!)? running_var, float momentum, float eps, str? device) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def fake(x: Tensor, *_: Any) -> Triple:
        return torch.empty_like(x), _per_channel(x), _per_channel(x)

    @staticmethod
    def run(*arguments: Any) -> Triple:
        *tensors, momentum, eps, device = arguments
        on = placement(tensors[0], device)
        y, (_, mean, inv_std) = _normalize(
            on, tensors, training=True, momentum=momentum, eps=eps, return_stats=True
        )
        return y, on.vector(mean), on.vector(inv_std)

    @staticmethod
    def save(context: Any, results: Triple, x: Tensor, weight: Tensor | None, *rest: Any) -> None:
        context.mark_non_differentiable(*results[1:])
        context.set_materialize_grads(False)  # zeros for the statistics would cost two launches
        context.save_for_backward(x, weight, *results[1:])
        context.options = (True, *rest[-2:])

    @staticmethod
    def backward(context: Any, saved: Saved, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if grad is None:
            return ()
        gradients = context.kernel_of(batch_norm_backward)(grad, *saved, *context.options)
        return tuple(
            gradient if is_needed else None
            for gradient, is_needed in zip(gradients, context.needs_input_grad, strict=False)
        )


class BatchNormInference(Operator):
    schema = (
        "batch_norm_inference(Tensor x, Tensor? weight, Tensor? bias, Tensor running_mean, "
        "Tensor running_var, float eps, str? device) -> Tensor"
    )

    @staticmethod
    def fake(x: Tensor, *_: Any) -> Tensor:
        return torch.empty_like(x)

    @staticmethod
    def run(*arguments: Any) -> Tensor:
        *tensors, eps, device = arguments
        return _normalize(placement(tensors[0], device), tensors, eps=eps)[0]

    @staticmethod
    def save(context: Any, y: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> None:
        _, running_mean, running_var, eps, device = rest
        if any(context.needs_input_grad[3:5]):
            raise BadValue("a running statistic requires a gradient; expected buffers, as in PyTorch")
        context.save_for_backward(x, weight, running_mean, running_var)
        context.options = (False, eps, device)

    backward = BatchNormTraining.backward


class BatchNormBackward(Operator):
    """`spread` is the batch's inverse deviation in training, and otherwise the running variance."""

    schema = (
        "batch_norm_backward(Tensor grad, Tensor x, Tensor? weight, Tensor mean, Tensor spread, "
        "bool training, float eps, str? device) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def fake(grad: Tensor, x: Tensor, weight: Tensor | None, *_: Any) -> Triple:
        dtype = None if weight is None else weight.dtype
        return torch.empty_like(x), _per_channel(x, dtype), _per_channel(x, dtype)

    @staticmethod
    def run(
        grad: Tensor,
        x: Tensor,
        weight: Tensor | None,
        mean: Tensor,
        spread: Tensor,
        training: bool,
        eps: float,
        device: str | None,
    ) -> Triple:
        grad_x, on = torch.empty_like(x), placement(x, device)
        names = ("saved_mean", "saved_inv_std") if training else ("running_mean", "running_var")
        gradients = normalization.batch_norm_backward(
            *map(on.array, (grad, x, weight)),
            **{names[0]: on.array(mean), names[1]: on.array(spread)},
            training=training,
            eps=eps,
            out=on.array(grad_x),
            stream=on.stream,
        )
        return grad_x, on.vector(gradients.weight), on.vector(gradients.bias)

    @staticmethod
    def backward(*_: Any) -> tuple[Tensor | None, ...]:
        raise NotImplementedError("anygfx's batch norm has no second derivative; leave that layer to PyTorch")


def _normalize(on: Placement, tensors: list[Tensor | None], **options: Any) -> tuple[Tensor, Any]:
    """Gives y, and what anygfx's function returned."""
    x, weight, bias, mean, variance = map(on.array, tensors)
    y = torch.empty_like(tensors[0])
    options |= {"out": on.array(y), "stream": on.stream}
    return y, normalization.batch_norm(x, mean, variance, weight, bias, **options)


def _per_channel(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return x.new_empty(x.shape[1], dtype=dtype or torch.promote_types(x.dtype, torch.float32))


batch_norm_training = register(BatchNormTraining)
batch_norm_inference = register(BatchNormInference)
batch_norm_backward = register(BatchNormBackward)
