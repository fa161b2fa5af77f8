"""`pin_memory`, which PyTorch leaves to the accelerator, for when that is the device.

Its transfers have finished when they return, so they are right from any memory. A pinned tensor is therefore
an ordinary copy that bears a mark.
"""

from __future__ import annotations

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.library import implement


def pin_by_marking() -> None:
    implement("_pin_memory", _marked_copy, "CPU")
    implement("is_pinned", _is_marked, "CPU")


def _marked_copy(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    copy = tensor.clone()
    copy.untyped_storage().is_marked_pinned = True
    return copy


def _is_marked(tensor: Tensor, device: torch.device | None = None) -> bool:
    return hasattr(tensor.untyped_storage(), "is_marked_pinned")
