"""`copy_`, `to` and `clone` on real tensors: a transfer, or a replay of their lowering in `creation`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.dispatch import replaying
from anygfx.compute.frameworks.torch.aten.storage_types import BITS, narrowed, widened
from anygfx.compute.frameworks.torch.device import transfers
from anygfx.compute.frameworks.torch.device.library import implements

_copy, _convert = replaying("copy_"), replaying("_to_copy")


@implements("copy_")
def _copy_into(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if destination.device != source.device:
        return transfers.copy_from(source, destination)
    dtype = destination.dtype
    if source.dtype in BITS and source.dtype != dtype:
        source = widened(source, torch.complex64 if dtype in BITS else dtype)
    if dtype not in BITS:
        return _copy(destination, source)
    source = source if source.dtype == dtype else narrowed(source, dtype)
    _copy(destination.view(BITS[dtype]), source.view(BITS[dtype]))
    return destination


@implements("_to_copy")
def _to_copy(tensor: Tensor, *, device: torch.device | None = None, **options: Any) -> Tensor:
    dtype = options.get("dtype")
    stays = (device is None or device == tensor.device) and options.get("layout") in (None, torch.strided)
    if stays and tensor.dtype not in BITS and dtype not in BITS:
        return _convert(tensor, dtype=dtype, memory_format=options.get("memory_format"))
    return transfers.to_copy(tensor, device=device, **options)


@implements("clone")
def _clone(tensor: Tensor, *, memory_format: torch.memory_format | None = None) -> Tensor:
    return _to_copy(tensor, memory_format=memory_format)
