"""`pin_memory`, which PyTorch leaves to the accelerator, and so to us."""

from __future__ import annotations

import warnings

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.current import NAME, is_open
from anygfx.compute.frameworks.torch.device.internals import cpu_kernel
from anygfx.compute.frameworks.torch.device.library import implement
from anygfx.compute.frameworks.torch.device.slot import SharedSlot


def pin_for(native: str | None, slot: SharedSlot | None) -> None:
    """With a native accelerator, it pins as before. Else a pinned tensor is a copy that bears a mark.

    The device's transfers have finished when they return, so they are right from any memory.
    """
    pin, is_pinned = cpu_kernel("_pin_memory"), cpu_kernel("is_pinned")
    warnings.filterwarnings("ignore", r"The argument 'device' of Tensor\.is_pinned", module=__name__)

    def pinner(device: torch.device | None) -> torch.device | None:
        if device is not None and device.type != NAME:
            return device
        return torch.device(native) if native else None

    def pinned_copy(tensor: Tensor, device: torch.device | None = None) -> Tensor:
        if device := pinner(device):
            return pin(tensor, device)
        copy = tensor.clone()
        copy.untyped_storage().is_marked_pinned = True
        return copy

    def check(tensor: Tensor, device: torch.device | None = None) -> bool:
        if device is not None and device.type != NAME:
            return is_pinned(tensor, device)
        if slot and not is_open():
            with slot.lent():
                return is_pinned(tensor)
        if native:  # by the method, so that its warning is Python's and meets the filter
            return tensor.is_pinned(native)
        return hasattr(tensor.untyped_storage(), "is_marked_pinned")

    implement("_pin_memory", pinned_copy, "CPU")
    implement("is_pinned", check, "CPU")
