"""New, unwritten tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from anygfx._support.errors import OutOfMemory
from anygfx.compute.frameworks.torch.device.current import check_index, gpu, on_switch
from anygfx.compute.frameworks.torch.device.errors import out_of_memory
from anygfx.compute.frameworks.torch.device.tensors import span, tensor_maker
from anygfx.compute.runtime.device import allocator_of
from anygfx.compute.runtime.layout import Shape

_LAYOUTS_KEPT = 8192


def empty(size: Sequence[int], *, memory_format: torch.memory_format | None = None, **options: Any) -> Tensor:
    return empty_strided(size, strides_for(tuple(size), memory_format), **options)


def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
) -> Tensor:
    check_index(device)
    if pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return _factory(tuple(size), tuple(stride), dtype or torch.get_default_dtype())()


@functools.lru_cache(_LAYOUTS_KEPT)
def strides_for(shape: Shape, memory_format: torch.memory_format | None) -> Shape:
    return torch.empty(shape, dtype=torch.uint8, device="meta", memory_format=memory_format).stride()


def check_geometry(shape: Sequence[int], strides: Sequence[int]) -> None:
    if len(shape) != len(strides):
        raise RuntimeError(f"unequal size length ({len(shape)}) and stride length ({len(strides)})")
    if min(shape, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension {min(shape)}: {list(shape)}")
    if min(strides, default=0) < 0:
        raise RuntimeError(f"Negative strides are not supported, got strides: {list(strides)}")


@functools.lru_cache(_LAYOUTS_KEPT)
def _factory(shape: Shape, strides: Shape, dtype: torch.dtype) -> Callable[[], Tensor]:
    check_geometry(shape, strides)
    device, make = gpu(), tensor_maker(shape, strides, dtype)
    supply = allocator_of(device).supplier(span(shape, strides) * dtype.itemsize)
    stream = device.default_stream

    def new_tensor() -> Tensor:
        try:
            return make(supply(stream))
        except OutOfMemory as error:
            raise out_of_memory(error) from None

    return new_tensor


on_switch(_factory.cache_clear)
