"""The operators that `nn.MultiheadAttention` and `nn.TransformerEncoder` call in inference."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from anygfx.compute.frameworks.torch.aten.registry import decomposition, kernel

_PADDING_MASK = 1  # the `mask_type` of a mask with one row for each sequence


@decomposition("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    size: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    projected = map(functional.linear, (query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    query, key, value = (x.unflatten(-1, (heads, size // heads)).transpose(1, 2) for x in projected)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        mask = torch.where(mask, -torch.inf, query.new_zeros(())) if mask.dtype == torch.bool else mask
    weights = None
    if need_weights:
        out, weights = torch._scaled_dot_product_attention_math(query, key, value, mask)
        weights = weights.mean(1) if average_weights else weights
    else:
        out = functional.scaled_dot_product_attention(query, key, value, mask)
    return functional.linear(out.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@decomposition("_transformer_encoder_layer_fwd")
def _encoder_layer(
    x: Tensor,
    size: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_norm_weight: Tensor,
    first_norm_bias: Tensor,
    second_norm_weight: Tensor,
    second_norm_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        parameters = (in_weight, in_bias, out_weight, out_bias)
        return _multi_head_attention(x, x, x, size, heads, *parameters, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, up_weight, up_bias)
        return functional.linear(
            functional.gelu(hidden) if use_gelu else hidden.relu(), down_weight, down_bias
        )

    blocks = (
        (attend, first_norm_weight, first_norm_bias),
        (feed_forward, second_norm_weight, second_norm_bias),
    )
    for block, weight, bias in blocks:
        if norm_first:
            x = x + block(functional.layer_norm(x, (size,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (size,), weight, bias, eps)
    return x


@kernel("_nested_tensor_from_mask_left_aligned")
def _can_be_nested(padded: Tensor, mask: Tensor) -> bool:
    """The device has no nested tensors. With this answer an encoder keeps its padding and its mask."""
    return False
