"""The attention kernels as a forward and a backward operator, which `torch.compile` can trace.

Both are pure functions: dropout's seed is the bits of a 64-bit tensor among their arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.own_operators import own_operator
from anygfx.compute.ops import plan as planning
from anygfx.compute.ops.attention.plan import plan_attention, plan_attention_backward
from anygfx.compute.ops.attention.problem import Dropout, Options, laid_out_like, result_layouts
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.layout import dense

_OPERANDS = "Tensor query, Tensor key, Tensor value"
_SETTINGS = "Tensor? mask, Tensor? seed, float dropout, bool causal, float? scale"


def _planner(plan_kernels: Callable[..., None], dropout: float, causal: bool, scale: float | None) -> Any:
    def planner(plan: planning.Plan, seed: planning.Tensor | None, *tensors: planning.Tensor | None) -> None:
        plan_kernels(plan, *tensors, options=Options(scale, causal, Dropout(dropout, seed) if seed else None))

    return planner


def _forward(
    query: Value, key: Value, value: Value, mask: Value | None, seed: Value | None, *settings: Any
) -> tuple[Value, ...]:
    layouts = result_layouts(query.layout, key.layout, value.layout, mask.layout if mask else None)
    return tuple(graph.call(_planner(plan_attention, *settings), (seed, query, key, value, mask), *layouts))


def _backward(*arguments: Any) -> list[Value]:
    *operands, seed, dropout, causal, scale, mask_gradient = arguments
    layouts, mask = [laid_out_like(operand.layout) for operand in operands[1:4]], operands[-1]
    if mask_gradient:
        layouts.append(dense(mask.shape, mask.dtype))
    return graph.call(_planner(plan_attention_backward, dropout, causal, scale), (seed, *operands), *layouts)


def _empty_laid_out_like(operand: Tensor, size: int) -> Tensor:
    """As `laid_out_like`, for strides that may be symbolic."""
    *strides, _ = operand.stride()
    order = sorted(range(len(strides)), key=lambda axis: (bool(strides[axis] != 0), -strides[axis]))
    shape = (*operand.shape[:-1], size)
    return torch.empty_permuted(shape, (*order, len(order)), dtype=operand.dtype, device=operand.device)


def _fake_forward(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    sum_type = torch.promote_types(query.dtype, torch.float32)
    out = _empty_laid_out_like(query, value.shape[-1])
    return out, query.new_empty((*query.shape[:-1], 2), dtype=sum_type)


def _fake_backward(*arguments: Any) -> list[Tensor]:
    _, query, key, value, _, _, mask, *_, mask_gradient = arguments
    gradients = [_empty_laid_out_like(operand, operand.shape[-1]) for operand in (query, key, value)]
    return [*gradients, mask.new_empty(mask.shape)] if mask_gradient else gradients


forward = own_operator(
    f"_flash_attention({_OPERANDS}, {_SETTINGS}) -> (Tensor, Tensor)", _forward, _fake_forward
)
backward = own_operator(
    f"_flash_attention_backward(Tensor grad_out, {_OPERANDS}, Tensor out, Tensor statistics, {_SETTINGS}, "
    "bool mask_gradient) -> Tensor[]",
    _backward,
    _fake_backward,
)
