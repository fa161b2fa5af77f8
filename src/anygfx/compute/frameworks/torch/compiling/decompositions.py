"""Operators that are rewritten before the graph is divided into its forward and backward passes.

The partitioner recomputes a value, and so need not save it, only among operators that it knows to fuse.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.current import NAME

aten = torch.ops.aten


def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
    """Cross entropy then saves the logits and two numbers for each row, not float32 log-probabilities."""
    if x.device.type != NAME or not x.is_floating_point() or not x.numel():
        return NotImplemented
    wide = _widened(x).contiguous()
    shifted = wide - wide.amax(dim, keepdim=True)
    return (shifted - shifted.exp().sum(dim, keepdim=True).log()).to(wide.dtype if half_to_float else x.dtype)


def _log_softmax_backward(grad: Tensor, result: Tensor, dim: int, dtype: torch.dtype) -> Any:
    if grad.device.type != NAME:
        return NotImplemented
    grad = _widened(grad)
    return (grad - _widened(result).exp() * grad.sum(dim, keepdim=True)).to(dtype).contiguous()


def _shape_only(op: Callable[..., Tensor]) -> Callable[..., Any]:
    """For the gradients of losses that take their input only for its shape."""

    def without_input(grad: Tensor, x: Tensor, *others: Any) -> Any:
        if x.device.type != NAME or not any(x.stride()):
            return NotImplemented
        return op(grad, x.new_zeros(()).expand(x.shape), *others)

    return without_input


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.detach.default: aten.alias.default,  # autograd detaches each result that it saves
    aten._log_softmax.default: _log_softmax,
    aten._log_softmax_backward_data.default: _log_softmax_backward,
    **{op: _shape_only(op) for op in (aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)},
}
