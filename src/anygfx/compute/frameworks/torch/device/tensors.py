"""Tensors over anygfx's memory, and the same memory as Arrays.

A tensor's storage holds its `Memory` as the attribute `memory`. PyTorch keeps a storage's Python object for
as long as the storage, so the block returns to the pool when its last view dies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anygfx._support.errors import BadType, BadValue, OutOfMemory
from anygfx.compute.array.array import Array
from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import NAME, gpu, on_switch
from anygfx.compute.frameworks.torch.device.dtypes import NUMPY_DTYPES, TORCH_DTYPES, numpy_dtype
from anygfx.compute.frameworks.torch.device.errors import out_of_memory
from anygfx.compute.runtime import buffer, dlpack
from anygfx.compute.runtime.device import allocator_of
from anygfx.compute.runtime.layout import Layout, alignment_of
from anygfx.compute.runtime.memory import Memory

__all__ = [
    "NUMPY_DTYPES",
    "TORCH_DTYPES",
    "allocate",
    "array_of",
    "dlpack_layout",
    "gpu",
    "layout_of",
    "memory_of",
    "on_switch",
    "span",
    "tensor_maker",
    "tensor_of",
]

internals.untraced(Memory.__del__)  # a tensor may die in a frame that Dynamo watches


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last. PyTorch has no negative strides."""
    if 0 in shape:
        return 0
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def tensor_maker(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, storage_offset: int = 0
) -> Callable[[Memory], Tensor]:
    """A function that makes a tensor, with a new storage, which owns the memory that it is given."""
    if storage_offset:
        whole = tensor_maker((storage_offset + span(shape, strides),), (1,), dtype)
        return lambda memory: internals.reinterpret(whole(memory), shape, strides, storage_offset)

    # DLPack is the quickest way from an address to a tensor: PyTorch builds it in one call, undispatched.
    capsule_at = dlpack.capsule_maker(dlpack_layout(shape, strides, dtype))
    from_capsule = internals.tensor_from_capsule

    def make(memory: Memory) -> Tensor:
        tensor = capsule_at(memory.address, from_capsule)
        tensor.untyped_storage().memory = memory
        return tensor

    return make


def dlpack_layout(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> dlpack.DLTensor:
    return dlpack.unplaced(dlpack.EXTENSION, _dlpack_type(dtype), shape, strides)


@functools.cache
def _dlpack_type(dtype: torch.dtype) -> tuple[int, int, int]:
    """Asks PyTorch, so that types which only lie in memory, such as float8, need no table here."""
    try:
        return dlpack.element_type(torch.to_dlpack(torch.empty(0, dtype=dtype, device="cpu")))
    except (BufferError, RuntimeError):
        raise BadType(f"the device {NAME!r} has no tensors of {dtype}") from None


def allocate(nbytes: int) -> Memory:
    device = gpu()
    try:
        return allocator_of(device).allocate(nbytes, device.default_stream)
    except OutOfMemory as error:
        raise out_of_memory(error) from None


class _Borrowed(Memory):
    """The memory of a storage that PyTorch made over a part of another, as a slice of a storage is."""

    __slots__ = ("storage",)
    storage: torch.UntypedStorage


def memory_of(tensor: Tensor) -> Memory:
    """The allocation in which a tensor lies."""
    storage = tensor.untyped_storage()
    try:
        return storage.memory
    except AttributeError:
        if tensor.device.type != NAME:
            raise BadValue(f"the tensor is on {tensor.device}; expected it on {NAME}:0") from None
    borrowed = _Borrowed(storage.data_ptr(), storage.nbytes(), gpu().default_stream, None)
    borrowed.storage = storage
    return borrowed


def layout_of(tensor: Tensor) -> Layout:
    shape, dtype = tuple(tensor.shape), numpy_dtype(tensor.dtype)
    return Layout(shape, tensor.stride(), dtype, alignment_of(tensor.data_ptr()))


def array_of(tensor: Tensor) -> Array:
    """An Array on the same memory, which it keeps alive. It ignores the conjugate and negative bits."""
    return Array(gpu(), memory_of(tensor), tensor.data_ptr(), layout_of(tensor))


def tensor_of(array: Array) -> Tensor:
    """A tensor on the same memory, which it keeps alive."""
    device, memory, layout = gpu(), buffer.memory_of(array), buffer.layout_of(array)
    if array.device is not device:
        raise BadValue(f"the array is on {array.device!r}, but {NAME!r} is {device!r}")
    axes = list(zip(layout.shape, layout.strides, strict=True))
    if layout.size and any(length > 1 and stride < 0 for length, stride in axes):
        raise BadValue(f"the array has strides {array.strides}, but a tensor's can't be negative")
    if not memory.writable:
        raise BadValue("the array is read-only, which a tensor can't be")
    offset, misalignment = divmod(buffer.address_of(array) - memory.address, layout.dtype.itemsize)
    if misalignment:
        raise BadValue("the array starts at no whole number of elements from the start of its memory")
    memory.before_write(device.default_stream)
    strides = tuple(map(abs, layout.strides))
    return tensor_maker(layout.shape, strides, TORCH_DTYPES[layout.dtype], offset if layout.size else 0)(
        memory
    )
