"""Connectionist temporal classification, with one kernel for each step in time.

A path's states are its target's labels, with a blank before, between and after them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.planned import planned
from anygfx.compute.frameworks.torch.aten.registry import kernel
from anygfx.compute.ops.expressions.arithmetic import add
from anygfx.compute.ops.expressions.graph import padded, pointwise, where
from anygfx.compute.ops.expressions.nodes import Value

Lengths: TypeAlias = Sequence[int] | Tensor


@planned
def _step(scores: Value, may_skip: Value, emitted: Value) -> Value:
    """A path stays in its state, takes the next, or skips the blank between two different labels."""
    advanced, skipped = (padded(scores, [(0, 0), (by, -by)], -math.inf) for by in (1, 2))
    arrived = pointwise("logaddexp", advanced, where(may_skip, skipped, -math.inf))
    return add(pointwise("logaddexp", scores, arrived), emitted)


def _path_scores(emitted: Tensor, states: Tensor) -> Tensor:
    """The log probability of being in each state, before the first step and after each."""
    may_skip = states != states.roll(2, 1)
    history = [torch.full_like(emitted[0], -math.inf)]
    history[0][:, 0] = 0
    for row in emitted:
        history.append(_step(history[-1], may_skip, row))
    return torch.stack(history)


class _Paths:
    def __init__(
        self, log_probs: Tensor, targets: Tensor, steps: Lengths, lengths: Lengths, blank: int
    ) -> None:
        steps, lengths = (
            given.tolist() if isinstance(given, Tensor) else given for given in (steps, lengths)
        )
        time, batch, classes = log_probs.shape
        if not 0 <= blank < classes or not log_probs.numel():
            raise RuntimeError("blank must be in label range, and log_probs must not be empty")
        if not len(steps) == len(lengths) == batch or min(*steps, *lengths) < 0 or max(steps) > time:
            raise RuntimeError(f"Expected {batch} input_lengths from 0 to {time}, and as many target_lengths")
        if (sum if targets.ndim == 1 else max)(lengths) > targets.shape[-1]:
            raise RuntimeError(f"target_lengths are too long for targets of size {list(targets.shape)}")
        self.steps, counts = torch.tensor([steps, lengths], device=log_probs.device).unsqueeze(2)
        self.last_state = 2 * counts
        self.states = torch.full((batch, 2 * max(lengths) + 1), blank, device=log_probs.device)
        if max(lengths):
            rows, places = (torch.arange(end, device=log_probs.device) for end in (batch, max(lengths)))
            starts = counts.cumsum(0) - counts if targets.ndim == 1 else rows[:, None] * targets.shape[1]
            labels = targets.flatten()[(starts + places).clamp(max=targets.numel() - 1)]
            self.states[:, 1::2] = labels.where(places < counts, blank)
        self.emitted: Tensor = log_probs.gather(2, self.states.expand(time, -1, -1))


@kernel("_ctc_loss", "_ctc_loss.Tensor")
def _ctc_loss(
    log_probs: Tensor, targets: Tensor, steps: Lengths, lengths: Lengths, blank: int = 0, *_: Any
) -> tuple[Tensor, Tensor]:
    paths = _Paths(log_probs, targets, steps, lengths, blank)
    scores = _path_scores(paths.emitted, paths.states)
    final = scores.take_along_dim(paths.steps[None], 0)[0]
    short = paths.last_state - torch.arange(final.shape[1], device=final.device)
    return -final.where((short == 0) | (short == 1), -math.inf).logsumexp(1), scores[1:].transpose(0, 1)


@kernel("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def _ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    steps: Lengths,
    lengths: Lengths,
    losses: Tensor,
    forward: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    paths = _Paths(log_probs, targets, steps, lengths, blank)
    time, _, states = paths.emitted.shape
    steps_left = paths.steps - 1 - torch.arange(time, device=grad.device)[:, None, None]
    states_left = paths.last_state - torch.arange(states, device=grad.device)

    def reversed_paths(x: Tensor) -> Tensor:
        return x.take_along_dim(steps_left.clamp(min=0), 0).take_along_dim(states_left.clamp(min=0)[None], 2)

    reversed_states = paths.states.gather(1, states_left.clamp(min=0))
    backward = reversed_paths(_path_scores(reversed_paths(paths.emitted), reversed_states)[1:])
    visits = (forward.transpose(0, 1) + backward - paths.emitted + losses[:, None]).exp()
    is_class = paths.states[:, :, None] == torch.arange(log_probs.shape[2], device=grad.device)
    by_class = visits.where(states_left >= 0, 0).transpose(0, 1) @ is_class.to(visits.dtype)
    counts = (steps_left >= 0) & (losses != math.inf)[:, None] if zero_infinity else steps_left >= 0
    return ((log_probs.exp() - by_class.transpose(0, 1)) * grad[:, None]).where(counts, 0)
