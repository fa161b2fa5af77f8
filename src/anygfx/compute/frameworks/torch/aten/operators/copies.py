"""`copy_`, `to` and `clone` on real tensors: a transfer, or a replay of their lowering in `creation`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.dispatch import replaying
from anygfx.compute.frameworks.torch.aten.storage_types import BITS, narrowed, widened
from anygfx.compute.frameworks.torch.device import transfers
from anygfx.compute.frameworks.torch.device.library import implement


def _unusual_copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    if destination.device != source.device:
        return transfers.copy_from(source, destination)
    dtype = destination.dtype
    if dtype not in BITS and source.dtype not in BITS:
        return NotImplemented
    if source.dtype in BITS and source.dtype != dtype:
        source = widened(source, torch.complex64 if dtype in BITS else dtype)
    if dtype not in BITS:
        return _copy(destination, source)
    source = source if source.dtype == dtype else narrowed(source, dtype)
    _copy(destination.view(BITS[dtype]), source.view(BITS[dtype]))
    return destination


def _unusual_conversion(tensor: Tensor, *, device: torch.device | None = None, **options: Any) -> Any:
    stays = (device is None or device == tensor.device) and options.get("layout") in (None, torch.strided)
    if stays and tensor.dtype not in BITS and options.get("dtype") not in BITS:
        return NotImplemented
    return transfers.to_copy(tensor, device=device, **options)


_copy = replaying("copy_", _unusual_copy)
implement("copy_", _copy)
for _name in ("_to_copy", "clone"):
    implement(_name, replaying(_name, _unusual_conversion))
