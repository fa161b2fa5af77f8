"""Operators that give a tensor another storage or shape in place. No tensor may reach past its storage."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, UntypedStorage

from anygfx.compute.frameworks.torch.device.factories import check_geometry, strides_for
from anygfx.compute.frameworks.torch.device.internals import cpu_kernel
from anygfx.compute.frameworks.torch.device.library import implement, implements
from anygfx.compute.frameworks.torch.device.storages import new_storage, resized
from anygfx.compute.frameworks.torch.device.tensors import span

# These work out an offset, sizes and strides, and come back to `set_storage`.
for _name in ("set_.source_Storage", "set_.source_Tensor"):
    implement(_name, cpu_kernel(_name))

_set_metadata = cpu_kernel("set_.source_Storage_storage_offset")


@implements("set_.source_Storage_storage_offset")
def set_storage(
    tensor: Tensor, storage: UntypedStorage, offset: int, size: Sequence[int], stride: Sequence[int] = ()
) -> Tensor:
    """A storage that is too small grows, as on CUDA."""
    if storage.device != tensor.device:
        raise RuntimeError(
            f'Attempted to set the storage of a tensor on device "{tensor.device}" to a storage on different '
            f'device "{storage.device}". The devices must match.'
        )
    if offset < 0:
        raise RuntimeError(f"Tensor: invalid storage offset {offset}")
    stride = stride or strides_for(tuple(size), None)
    check_geometry(size, stride)
    elements = span(size, stride)
    needed = (offset + elements) * tensor.element_size()
    if elements and needed > storage.nbytes():
        storage = resized(storage, needed)
    _set_metadata(tensor, storage, offset, size, stride)
    return tensor


@implements("set_")
def _set_empty(tensor: Tensor) -> Tensor:
    return set_storage(tensor, new_storage(0), 0, (0,))


@implements("resize_")
def resize(
    tensor: Tensor, size: Sequence[int], *, memory_format: torch.memory_format | None = None
) -> Tensor:
    shape = tuple(size)
    keeps_strides = shape == tensor.shape and memory_format is None
    strides = tensor.stride() if keeps_strides else strides_for(shape, memory_format)
    return set_storage(tensor, tensor.untyped_storage(), tensor.storage_offset(), shape, strides)


@implements("_lazy_clone")
def _clone_now(tensor: Tensor) -> Tensor:
    """Copy-on-write needs an allocator inside PyTorch."""
    storage = tensor.untyped_storage().clone()
    return set_storage(tensor.new_empty(0), storage, tensor.storage_offset(), tensor.shape, tensor.stride())
