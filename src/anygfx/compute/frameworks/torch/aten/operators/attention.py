"""`scaled_dot_product_attention`, on the flash kernels.

A call that they can't take goes to PyTorch's composite form on the device, which also raises its errors.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from anygfx.compute.frameworks.torch.aten import flash_attention
from anygfx.compute.frameworks.torch.aten.dispatch import kernel_for
from anygfx.compute.frameworks.torch.aten.registry import decomposition
from anygfx.compute.frameworks.torch.device.dtypes import NUMPY_DTYPES
from anygfx.compute.frameworks.torch.device.library import implement
from anygfx.compute.ops.attention.problem import largest_head_size

_NAME = "scaled_dot_product_attention"
_OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
_composite = partial(_OPERATOR._op_dk, torch.DispatchKey.CompositeImplicitAutograd)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


@decomposition(_NAME)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    operands = _aligned(query, key, value, enable_gqa) if _suit_kernels(query, key, value) else None
    if not (operands and 0 <= dropout <= 1 and (mask is None or _suits(mask, *operands[:2]))):
        return _composite(query, key, value, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)
    seed = torch.rand((), dtype=torch.float64, device=query.device) if dropout else None
    arguments = (*operands, mask, seed, dropout, causal, scale)
    return _Flash.apply(*arguments) if _needs_gradient(arguments) else flash_attention.forward(*arguments)[0]


def _suit_kernels(query: Tensor, key: Tensor, value: Tensor) -> bool:
    if not (query.dtype == key.dtype == value.dtype and query.device == key.device == value.device):
        return False
    if min(query.ndim, key.ndim, value.ndim) < 2 or query.dtype not in NUMPY_DTYPES:
        return False
    (keys, size), (values, value_size) = key.shape[-2:], value.shape[-2:]
    largest = largest_head_size(NUMPY_DTYPES[query.dtype])
    return keys == values and size == query.shape[-1] and 0 < size <= largest and 0 < value_size <= largest


def _suits(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    scores_shape = (*query.shape[:-1], key.shape[-2])
    lengths = zip(reversed(mask.shape), reversed(scores_shape), strict=False)
    broadcasts = mask.ndim <= query.ndim and all(own == 1 or own == wanted for own, wanted in lengths)
    return broadcasts and mask.dtype in (torch.bool, torch.float32, query.dtype)


def _aligned(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> tuple[Tensor, ...] | None:
    """The operands with one batch, and with as many heads of keys as of values. None if they don't fit."""
    operands = (query, key, value)
    heads, key_heads, value_heads = [x.shape[-3] if x.ndim > 2 else 1 for x in operands]
    if enable_gqa:
        if min(x.ndim for x in operands) < 3 or 0 in (key_heads, value_heads):
            return None
        if heads % key_heads or heads % value_heads:
            return None
        if key_heads != value_heads:
            key, value = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (key, value))
    is_grouped = enable_gqa or key_heads == value_heads == 1
    end = -3 if is_grouped and min(x.ndim for x in operands) > 2 else -2
    batches = [x.shape[:end] for x in (query, key, value)]
    if batches[0] == batches[1] == batches[2]:
        return query, key, value
    try:
        batch = torch.broadcast_shapes(*batches)
    except RuntimeError:
        return None
    return tuple(x.expand(*batch, *x.shape[end:]) for x in (query, key, value))


def _needs_gradient(arguments: tuple[Any, ...]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in arguments[:4])


class _Flash(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> Any:
        out, statistics = flash_attention.forward(*arguments)
        query, key, value, mask, seed, *context.settings = arguments
        context.save_for_backward(query, key, value, out, statistics, mask, seed)
        return out

    @staticmethod
    def backward(context: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled():
            gradients = _differentiable_gradients(grad_out, *saved[:3], *saved[5:], *context.settings)
        else:
            gradients = flash_attention.backward(grad_out, *saved, *context.settings, needed[3])
        return (*gradients, *[None] * (len(needed) - len(gradients)))


def _differentiable_gradients(grad_out: Tensor, *arguments: Any) -> list[Tensor | None]:
    """For a second derivative, which the kernels don't have."""
    *operands, seed, dropout, causal, scale = arguments
    # One tensor may be several operands, and a view has a gradient of its own.
    query, key, value, mask = operands = [x if x is None else x.view_as(x) for x in operands]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -torch.inf)
    if causal and mask is not None:
        later = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=mask.device).triu(1)
        mask, causal = torch.where(later, -torch.inf, mask), False
    if query.shape[:-2] != key.shape[:-2]:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    out, weights = torch._scaled_dot_product_attention_math(query, key, value, mask, 0.0, causal, scale=scale)
    if seed is not None:
        out = (weights * _dropout_factors(weights, seed, dropout)) @ value
    wanted = [x is not None and x.requires_grad for x in operands]
    inputs = [x for x, is_wanted in zip(operands, wanted, strict=True) if is_wanted]
    gradients = iter(torch.autograd.grad(out, inputs, grad_out, create_graph=True))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _dropout_factors(weights: Tensor, seed: Tensor, dropout: float) -> Tensor:
    """What the kernels multiplied each weight by. Equal weights on one-hot values reveal it."""
    *heads, queries, keys = weights.shape
    query, key = (weights.new_zeros((*heads, length, 1)) for length in (queries, keys))
    one_hot = torch.eye(keys, dtype=weights.dtype, device=weights.device).expand(*heads, keys, keys)
    parts = one_hot.split(largest_head_size(NUMPY_DTYPES[weights.dtype]), -1) if keys else ()
    kept = [flash_attention.forward(query, key, part, None, seed, dropout, False, None)[0] for part in parts]
    return torch.cat([weights[..., :0].detach(), *kept], -1).sign() / (1 - dropout if dropout < 1 else 1)


def _with_autograd(*arguments: Any, **options: Any) -> Any:
    """This runs for each layer at each token, so a plain call goes straight to its plan."""
    is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    is_turned_off = not (torch._C._get_flash_sdp_enabled() or torch._C._get_mem_efficient_sdp_enabled())
    if is_transformed or is_turned_off:
        return _composite(*arguments, **options)
    for operand in arguments[:4]:
        if operand is not None and type(operand) not in _PLAIN_TYPES:
            return _attention(*arguments, **options)
    if _needs_gradient(arguments) or torch._C._len_torch_dispatch_stack():
        return _attention(*arguments, **options)
    return kernel_for(_OPERATOR)(*arguments, **options)


implement(_NAME, _with_autograd, "AutogradPrivateUse1")
