"""Scaled dot-product attention, with the conventions of PyTorch's functional form."""

from __future__ import annotations

from typing import Any, NamedTuple

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.attention.plan import plan_attention, plan_attention_backward
from anygfx.compute.ops.attention.problem import Dropout, Options, laid_out_like, result_layouts
from anygfx.compute.ops.call import Operation, real_number
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Bits, Plan, Scalar, Tensor
from anygfx.compute.runtime.dtypes import BOOL
from anygfx.compute.runtime.layout import Layout, as_integer
from anygfx.compute.runtime.stream import Stream


class AttentionGradients(NamedTuple):
    query: Array
    key: Array
    value: Array
    mask: Array | None = None


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    offset: int = 0,
    return_stats: bool = False,
    out: Any = None,
    stream: Stream | None = None,
) -> Any:
    """`softmax(scale * query @ key.mT + mask) @ value`, laid out like `query`, with no matrix of scores.

    The last axes are heads, length and head size. Several neighbouring query heads may share a head of keys
    and values. `scale` defaults to one over the root of the head size. A boolean `mask` is true where a query
    may attend, and with `causal` query i attends to keys 0 to i. A query with no key gives zeros.
    Each weight is dropped with probability `dropout`; `seed` and `offset` choose which.
    With `return_stats` the result is `(out, stats)`, for `attention_backward`.
    """
    scalars, options = _settings(causal, scale, dropout, seed, offset)
    results = FORWARD((query, key, value, mask, out), scalars, (*options, bool(return_stats)), stream)
    return tuple(results) if return_stats else results[0]


def attention_backward(
    grad_output: Any,
    query: Any,
    key: Any,
    value: Any,
    output: Any,
    stats: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    offset: int = 0,
    mask_gradient: bool = False,
    stream: Stream | None = None,
) -> AttentionGradients:
    """The gradients of `attention`, which returned `output` and `stats` for the same operands and options.

    An additive mask has one only with `mask_gradient`, which takes the memory of a matrix of scores.
    """
    scalars, options = _settings(causal, scale, dropout, seed, offset)
    operands = (grad_output, query, key, value, output, stats, mask, None)
    return AttentionGradients(*BACKWARD(operands, scalars, (*options, bool(mask_gradient)), stream))


def _settings(
    causal: bool, scale: float | None, dropout: float, seed: int, offset: int
) -> tuple[tuple[float, ...], tuple[bool, ...]]:
    """The scalars of a call, and the options that its plan depends on."""
    probability = real_number("dropout", dropout)
    if not 0 <= probability <= 1:
        raise BadValue(f"dropout is {dropout!r}; expected a probability from 0 to 1")
    factor = 0.0 if scale is None else real_number("scale", scale)
    scalars = (factor, probability, _word("seed", seed), _word("offset", offset))
    return scalars, (bool(causal), scale is not None, probability > 0)


def _word(name: str, given: int) -> int:
    word = as_integer(name, given)
    if not 0 <= word < 2**64:
        raise BadValue(f"{name} is {given!r}; expected 0 to 2**64 - 1")
    return word


def _options(
    scale: Scalar, probability: Scalar, seed: Scalar, offset: Scalar, causal: bool, scales: bool, drops: bool
) -> Options:
    dropout = Dropout(probability, Bits(seed.slot), Bits(offset.slot)) if drops else None
    return Options(scale if scales else None, causal, dropout)


def _new(plan: Plan, layout: Layout, given: Tensor | None = None) -> Tensor:
    return plan.destination(given, layout.shape, layout.dtype, layout.memory_order())


def _plan_forward(
    plan: Plan, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, out: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    *settings, return_stats = rest
    of_out, of_stats = result_layouts(query.layout, key.layout, value.layout, mask.layout if mask else None)
    results = (_new(plan, of_out, out), *([_new(plan, of_stats)] if return_stats else []))
    plan_attention(plan, query, key, value, mask, *results, options=_options(*settings))
    return results


def _plan_backward(plan: Plan, *arguments: Any) -> tuple[Tensor, ...]:
    grad_output, query, key, value, output, stats, mask, _, *settings, mask_gradient = arguments
    of_out, of_stats = result_layouts(query.layout, key.layout, value.layout, mask.layout if mask else None)
    saved = (("grad_output", grad_output, of_out), ("output", output, of_out), ("stats", stats, of_stats))
    for name, tensor, layout in saved:
        if tensor.shape != layout.shape:
            raise BadValue(f"{name} has shape {tensor.shape}; expected {layout.shape}")
        if tensor.dtype != layout.dtype:
            raise BadType(f"{name} has dtype {tensor.dtype}; expected {layout.dtype}")
    gradients = [_new(plan, laid_out_like(operand.layout)) for operand in (query, key, value)]
    if mask_gradient:
        if mask is None or mask.dtype == BOOL:
            raise BadValue("mask_gradient is True; expected a floating-point mask with it")
        gradients.append(plan.result(mask.shape, mask.dtype))
    plan_attention_backward(plan, *arguments[:7], *gradients, options=_options(*settings))
    return tuple(gradients)


FORWARD = Operation(_plan_forward, ("query", "key", "value", "mask", "out"), required=3, scalars=4)
BACKWARD = Operation(
    _plan_backward,
    ("grad_output", "query", "key", "value", "output", "stats", "mask", "out"),
    required=6,
    scalars=4,
)

declare("attention", attention, attention_backward, cases=f"{__package__}.cases", aliases=["sdpa"])
