"""Distances between vectors. The differences fuse into their sums, so they are never in memory."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.registry import decomposition


@decomposition("_cdist_forward")
def _all_distances(x: Tensor, y: Tensor, p: float, *_: Any) -> Tensor:
    if not (x.numel() and y.numel()):
        return x @ y.mT
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


@decomposition("_cdist_backward")
def _all_distances_backward(gradient: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    differences, distances = x.unsqueeze(-2) - y.unsqueeze(-3), distances.unsqueeze(-1)
    if p == math.inf:
        slopes = differences.sign() * (differences.abs() == distances)
    else:
        slopes = differences.sign() * (differences.abs() / distances) ** (p - 1)
    return torch.where((differences == 0) | (p == 0), 0, slopes * gradient.unsqueeze(-1)).sum(-2)


def _pairs(x: Tensor) -> tuple[Tensor, ...]:
    return torch.triu_indices(len(x), len(x), 1, device=x.device).unbind()


@decomposition("_pdist_forward")
def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    return _all_distances(x, x, p)[_pairs(x)]


@decomposition("_pdist_backward")
def _pair_distances_backward(gradient: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    upper = [x.new_zeros(len(x), len(x)).index_put(_pairs(x), listed) for listed in (gradient, distances)]
    gradients, square = (triangle + triangle.T for triangle in upper)
    return _all_distances_backward(gradients, x, x, p, square)
