"""Copies. Those within the device are traced like any operator, and the others are transfers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.dispatch import replaying
from anygfx.compute.frameworks.torch.device import transfers
from anygfx.compute.frameworks.torch.device.library import implements

_copy, _convert = replaying("copy_"), replaying("_to_copy")


@implements("copy_")
def _copy_into(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if destination.device == source.device:
        return _copy(destination, source)
    return transfers.copy_from(source, destination)


@implements("_to_copy")
def _to_copy(tensor: Tensor, *, device: torch.device | None = None, **options: Any) -> Tensor:
    if (device is None or device == tensor.device) and options.get("layout") in (None, torch.strided):
        return _convert(tensor, dtype=options.get("dtype"), memory_format=options.get("memory_format"))
    return transfers.to_copy(tensor, device=device, **options)
