"""The pointwise parts of a step of an LSTM or a GRU. PyTorch loops over time and multiplies the matrices."""

from __future__ import annotations

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.registry import decomposition


def _gates(products: Tensor, bias: Tensor | None, count: int) -> tuple[Tensor, ...]:
    # Each part is biased by itself, or the sum would be stored for them to share.
    parts = products.chunk(count, 1)
    return parts if bias is None else tuple(map(torch.add, parts, bias.chunk(count)))


def _joined(*parts: Tensor) -> Tensor:
    """Unlike `cat`, which has a kernel for each part, this fuses with what computes them."""
    place = torch.arange(len(parts), device=parts[0].device)[:, None]
    joined = parts[0][:, None]
    for number, part in enumerate(parts[1:], start=1):
        joined = torch.where(place == number, part[:, None], joined)
    return joined.flatten(1)


@decomposition("_thnn_fused_lstm_cell")
def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    sums = map(torch.add, _gates(from_input, input_bias, 4), _gates(from_hidden, hidden_bias, 4))
    activations = (torch.sigmoid, torch.sigmoid, torch.tanh, torch.sigmoid)
    admit, keep, candidate, emit = (activation(x) for activation, x in zip(activations, sums, strict=True))
    cell = keep * cell + admit * candidate
    return emit * cell.tanh(), cell, _joined(admit, keep, candidate, emit)


@decomposition("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    old_cell: Tensor,
    cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    admit, keep, candidate, emit = gates.chunk(4, 1)
    grad_hidden, grad_cell = (torch.zeros_like(cell) if x is None else x for x in (grad_hidden, grad_cell))
    squashed = cell.tanh()
    grad_cell = grad_cell + grad_hidden * emit * (1 - squashed**2)
    grad_gates = _joined(
        grad_cell * candidate * admit * (1 - admit),
        grad_cell * old_cell * keep * (1 - keep),
        grad_cell * admit * (1 - candidate**2),
        grad_hidden * squashed * emit * (1 - emit),
    )
    return grad_gates, grad_cell * keep, grad_gates.sum(0) if has_bias else None


@decomposition("_thnn_fused_gru_cell")
def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    inputs, recurrent = _gates(from_input, input_bias, 3), _gates(from_hidden, hidden_bias, 3)
    reset, keep = ((inputs[gate] + recurrent[gate]).sigmoid() for gate in (0, 1))
    candidate = (inputs[2] + reset * recurrent[2]).tanh()
    return candidate + keep * (hidden - candidate), _joined(reset, keep, candidate, hidden, recurrent[2])


@decomposition("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(grad: Tensor, saved: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, candidate, hidden, recurrent = saved.chunk(5, 1)
    by_candidate = grad * (1 - keep) * (1 - candidate**2)
    by_reset = by_candidate * recurrent * reset * (1 - reset)
    by_keep = grad * (hidden - candidate) * keep * (1 - keep)
    gates = _joined(by_reset, by_keep, by_candidate), _joined(by_reset, by_keep, by_candidate * reset)
    return *gates, grad * keep, *(gate.sum(0) if has_bias else None for gate in gates)
