"""Functions that are sums of a power series."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.registry import decomposition, kernel

# Above this, the asymptotic series of I0 reaches the precision of a double before it diverges.
_I0_CROSSOVER = 20


@kernel("linalg_matrix_exp")
def _matrix_exp(x: Tensor) -> Tensor:
    """Halves each matrix until Taylor's series converges quickly, and squares the sum as often."""
    torch.linalg.matrix_exp(x.to("meta"))  # checks the arguments
    if not x.numel():
        return x.clone()
    halvings = torch.linalg.matrix_norm(x, 1, keepdim=True).log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    small = x * torch.exp2(-halvings).double()  # each squaring doubles the error
    total = identity = torch.eye(x.shape[-1], dtype=small.dtype, device=x.device)
    for term in range(18, 0, -1):
        total = identity + small @ total / term
    for done in range(int(halvings.max())):
        total = torch.where(halvings > done, total @ total, total)
    return total.to(x.dtype)


@decomposition("i0")
def _bessel_i0(x: Tensor) -> Tensor:
    """Kaiser's window needs it."""
    size = x.double().abs()
    near = far = torch.ones_like(size)
    for term in range(36, 0, -1):
        near = 1 + near * (size * (0.5 / term)) ** 2
    for term in range(20, 0, -1):
        far = 1 + far * ((2 * term - 1) ** 2 / (8 * term)) / size
    result = torch.where(size < _I0_CROSSOVER, near, far * size.exp() / (2 * math.pi * size).sqrt())
    return result.to(torch.result_type(x, 1.0))
