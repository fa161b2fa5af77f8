"""The losses that PyTorch doesn't decompose, or decomposes with a scatter."""

from __future__ import annotations

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import computed_in, require_kinds
from anygfx.compute.frameworks.torch.aten.registry import decomposition, lowering, trace_decompositions
from anygfx.compute.frameworks.torch.device.dtypes import TORCH_DTYPES
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import divide, equal, multiply, negative, not_equal
from anygfx.compute.ops.expressions.graph import cast, reduce, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64, UINT8

NONE, MEAN, SUM = range(3)  # the reductions, as ATen numbers them

trace_decompositions(
    "binary_cross_entropy_with_logits huber_loss_backward smooth_l1_loss_backward soft_margin_loss"
)
trace_decompositions("soft_margin_loss_backward")


class _Targets:
    """The classes that a batch of scores should have. An ignored one has the weight 0."""

    def __init__(self, scores: Value, target: Value, weight: Value | None, ignore_index: int) -> None:
        require_kinds("nll_loss", scores.dtype, "f")
        if target.dtype not in (INT64, UINT8):
            raise RuntimeError(
                f"expected target dtype to be Long or Byte, but got {TORCH_DTYPES[target.dtype]}"
            )
        if not scores.ndim:
            raise RuntimeError("input tensor should be 1D or 2D")
        self.axis = min(scores.ndim - 1, 1)
        count, shape = scores.shape[self.axis], scores.shape[: self.axis] + scores.shape[self.axis + 1 :]
        if target.shape != shape and (shape or target.size != 1):
            raise RuntimeError(
                f"size mismatch (got input: {list(scores.shape)}, target: {list(target.shape)})"
            )
        if weight is not None and (weight.size, weight.dtype) != (count, scores.dtype):
            raise RuntimeError(
                f"weight tensor should be defined either for all {count} classes or no classes, in the "
                f"input's dtype, but got one of shape {list(weight.shape)} and {TORCH_DTYPES[weight.dtype]}"
            )
        target, wide = cast(views.reshape(target, shape), INT64), computed_in(scores.dtype)
        self.counts = not_equal(target, ignore_index)
        self.classes = where(self.counts, target, 0)
        given = weight and cast(graph.gather(views.reshape(weight, (count,)), [self.classes]), wide)
        self.weights = where(self.counts, given, 0) if given else cast(self.counts, wide)


@lowering("nll_loss_forward", "nll_loss2d_forward", checks_arguments=True)
def _nll_loss(
    x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int
) -> tuple[Value, Value]:
    targets = _Targets(x, target, weight, ignore_index)
    axes = range(x.ndim - 1)
    indices = [graph.coordinate(targets.classes.shape, axis) for axis in axes]
    indices.insert(targets.axis, graph.checked_index(targets.classes, x.shape[targets.axis], wraps=False))
    losses = where(targets.counts, multiply(negative(graph.gather(x, indices)), targets.weights), 0)
    if reduction == NONE and x.ndim > 1:
        return views.laid_out(cast(losses, x.dtype)), graph.constant(0, x.dtype)
    total, total_weight = (reduce("add", terms, axes, keepdims=False) for terms in (losses, targets.weights))
    loss = divide(total, total_weight) if reduction == MEAN else total
    return cast(loss, x.dtype), cast(total_weight, x.dtype)


@lowering("nll_loss_backward", "nll_loss2d_backward", checks_arguments=True)
def _nll_loss_backward(
    grad: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: int, _: Value
) -> Value:
    targets = _Targets(x, target, weight, ignore_index)
    slopes = multiply(negative(grad), targets.weights)
    if reduction == MEAN:
        # The total weight that PyTorch passes has the input's type, and overflows float16 at 65,520 pixels.
        slopes = divide(slopes, reduce("add", targets.weights, range(x.ndim - 1)))
    slopes = views.unsqueeze(where(targets.counts, slopes, 0), targets.axis)
    classes = graph.coordinate(x.shape, targets.axis)
    is_target = equal(classes, views.unsqueeze(cast(targets.classes, classes.dtype), targets.axis))
    return views.laid_out(cast(where(is_target, slopes, 0), x.dtype))


def _by_sample(grad: Tensor, scores: Tensor, reduction: int) -> Tensor:
    """The gradient of each term of a margin loss, which averages over the classes."""
    return grad.reshape(-1, 1) / (scores.numel() if reduction == MEAN else scores.shape[1])


@decomposition("multi_margin_loss_backward")
def _multi_margin_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    power: int,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    scores, target = torch.atleast_2d(x), target.reshape(-1, 1)
    is_target = torch.arange(scores.shape[1], device=x.device) == target
    excess = (margin - scores.gather(1, target) + scores).relu().masked_fill(is_target, 0)
    slopes = (excess.sign() if power == 1 else 2 * excess) * _by_sample(grad, scores, reduction)
    slopes = slopes if weight is None else slopes * weight.flatten()[target]
    return torch.where(is_target, -slopes.sum(1, keepdim=True), slopes).reshape(x.shape)


def _label_excesses(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """By sample, label and class: by how much the margin is missed, and whether the label is the class."""
    if x.ndim > 2 or x.shape != target.shape or 0 in x.shape[-1:]:
        raise RuntimeError(
            f"inconsistent target size: {list(target.shape)} for input of size {list(x.shape)}"
        )
    scores, target = torch.atleast_2d(x, target)
    classes = torch.arange(scores.shape[1], device=x.device)
    is_listed = classes < classes.where(target < 0, len(classes)).amin(1, keepdim=True)
    matches = is_listed[:, :, None] & (target[:, :, None] == classes)
    excess = 1 - scores.gather(1, target.where(is_listed, 0))[:, :, None] + scores[:, None]
    return excess.relu().where(is_listed[:, :, None] & ~matches.any(1, keepdim=True), 0), matches


@decomposition("multilabel_margin_loss_forward")
def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """PyTorch's decomposition counts the labels after the end of a list."""
    excess, matches = _label_excesses(x, target)
    losses = (excess.sum((1, 2)) / excess.shape[2]).reshape(x.shape[:-1])
    reduced = losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()
    return reduced, matches.any(1).to(x.dtype).reshape(x.shape)


@decomposition("multilabel_margin_loss_backward")
def _multilabel_margin_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, _: Tensor) -> Tensor:
    excess, matches = _label_excesses(x, target)
    missed = excess.sign()
    slopes = (missed - missed.sum(2, keepdim=True).where(matches, 0)).sum(1)
    return (slopes * _by_sample(grad, slopes, reduction)).reshape(x.shape)
