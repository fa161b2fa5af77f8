"""Operators that make or compare views. They touch only metadata, so the CPU's kernels serve for most."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.device.internals import cpu_kernel, reinterpret
from anygfx.compute.frameworks.torch.device.library import implement, implements
from anygfx.compute.frameworks.torch.device.tensors import span
from anygfx.compute.runtime.layout import Shape

for _name in ("view", "unfold", "view_as_real", "view_as_complex", "is_set_to"):
    implement(_name, cpu_kernel(_name))

_checked_as_strided = cpu_kernel("as_strided")
_in_inference_mode = torch.is_inference_mode_enabled


@implements("as_strided", "_reshape_alias")
def as_strided(
    tensor: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Tensor:
    """Every transpose, slice and expansion ends here, so the plain case avoids the CPU's slower kernel."""
    own_offset = tensor.storage_offset()
    if offset is None:
        offset = own_offset
    end = (offset + _span(tuple(size), tuple(stride))) * tensor.element_size()
    is_inside = offset >= 0 and end <= tensor.untyped_storage().nbytes()
    # `reinterpret` makes an inference tensor according to the mode, but a view must follow its base.
    if is_inside and tensor.is_inference() is _in_inference_mode():
        return reinterpret(tensor, size, stride, offset - own_offset)
    return _checked_as_strided(tensor, size, stride, offset)


@functools.lru_cache(8192)
def _span(shape: Shape, strides: Shape) -> float:
    """Infinite for a view that PyTorch refuses."""
    is_valid = len(shape) == len(strides) and min(shape + strides, default=0) >= 0
    return span(shape, strides) if is_valid else math.inf


@implements("_has_compatible_shallow_copy_type")
def _can_exchange_data(tensor: Tensor, other: Tensor) -> bool:
    """Lets `Module.to` move a parameter in place, as it does for CUDA, which keeps tied weights tied."""
    return all(
        side.layout == torch.strided and not (side.is_meta or side.is_quantized or side.is_nested)
        for side in (tensor, other)
    )


@implements("record_stream")
def _record_stream(tensor: Tensor, stream: torch.Stream) -> None:
    """All of the device's streams are one queue, so memory is never reused too early."""
