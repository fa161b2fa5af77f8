"""Where an operator's kernels run, and how they reach PyTorch's tensors from there."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.frameworks.devices import device_for_gpu_tensors, labelled_device, warn_of_copies
from anygfx.compute.frameworks.torch.device import tensors
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.runtime.buffer import memory_of
from anygfx.compute.runtime.device import Device, backend_of
from anygfx.compute.runtime.dtypes import FLOATS, DType, as_dtype
from anygfx.compute.runtime.layout import WIDEST_ACCESS, Layout, Shape, alignment_of
from anygfx.compute.runtime.memory import Memory
from anygfx.compute.runtime.stream import Stream

FLOAT_TYPES: dict[torch.dtype, DType] = {getattr(torch, name): as_dtype(name, name) for name in FLOATS}
_TORCH_TYPES = {ours: theirs for theirs, ours in FLOAT_TYPES.items()}
_CPU = -1  # what Tensor.get_device gives


class _TensorMemory(Memory):
    __slots__ = ("tensor",)
    tensor: Tensor


class Shared:
    """Kernels use the tensors' own memory, on PyTorch's stream, and take their workspace from its pool.

    So PyTorch's rules for streams, its memory statistics and its graph capture all hold for them.
    """

    def __init__(self, device: Device, ordinal: int, stream_handle: int) -> None:
        self.stream = Stream(device, stream_handle, lender=self._allocate)
        self.device = device
        self._ordinal = ordinal
        self._home = torch.device("cpu") if ordinal == _CPU else torch.device("cuda", ordinal)
        self._borrow = backend_of(device).borrow
        self._release = self._give_back if device.is_virtual else None

    def array(self, tensor: Tensor | None) -> Any:
        """Built from the pointer, since DLPack is slower than most kernels."""
        if tensor is None:
            return None
        if tensor.get_device() != self._ordinal or not (tensor.is_cuda or tensor.is_cpu):
            raise _misplaced(tensor, self._home)
        pointer = tensor.data_ptr()
        layout, nbytes = _layout(tensor.shape, tensor.stride(), tensor.dtype, pointer % WIDEST_ACCESS)
        address = self._borrow(pointer, nbytes) if nbytes else 0
        memory = _TensorMemory(address, nbytes, self.stream, self._release if nbytes else None)
        memory.tensor = tensor
        return Array(self.device, memory, address, layout)

    def vector(self, array: Array) -> Tensor:
        """A result of one axis that an operation allocated itself."""
        memory, dtype = memory_of(array), _TORCH_TYPES[array.dtype]
        if isinstance(memory, _TensorMemory):
            return memory.tensor.view(dtype)
        return torch.empty(0, dtype=dtype, device=self._home)

    def _allocate(self, nbytes: int) -> Memory:
        tensor = torch.empty(nbytes, dtype=torch.uint8, device=self._home)
        memory = _TensorMemory(self._borrow(tensor.data_ptr(), nbytes), nbytes, self.stream, self._release)
        memory.tensor = tensor
        return memory

    def _give_back(self, memory: Memory) -> None:
        backend_of(self.device).give_back(memory.address)


def tensor_under(array: Array) -> Tensor:
    """The tensor of which `Shared.array` made this array."""
    memory = memory_of(array)
    assert isinstance(memory, _TensorMemory)
    return memory.tensor


class Copied:
    """CPU tensors on a real GPU. Given NumPy arrays, an operation copies them there and back."""

    def __init__(self, device: Device) -> None:
        self.stream = device.default_stream

    def array(self, tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        if tensor.get_device() != _CPU:
            raise _misplaced(tensor, torch.device("cpu"))
        bits = torch.int16 if tensor.dtype == torch.bfloat16 else tensor.dtype  # PyTorch's NumPy has none
        return tensor.detach().view(bits).numpy().view(_float_type(tensor.dtype))

    def vector(self, array: Array) -> Tensor:
        result = torch.empty(array.shape, dtype=_TORCH_TYPES[array.dtype], device="cpu")
        self.array(result)[...] = array.numpy()
        return result


class Resident:
    """Tensors on the device "anygfx", whose memory is ours already."""

    def __init__(self, label: str | None) -> None:
        device = tensors.gpu()
        if label and str(wanted := labelled_device(label)) != str(device):
            raise BadValue(f"the tensors are on {device}, but the device is {wanted}; expected the same")
        self.stream = device.default_stream

    def array(self, tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        if tensor.device.type != NAME:
            raise _misplaced(tensor, torch.device(NAME, 0))
        _float_type(tensor.dtype)
        return tensors.array_of(tensor)

    def vector(self, array: Array) -> Tensor:
        return tensors.tensor_of(array)


Placement = Shared | Copied | Resident


def placement(tensor: Tensor, label: str | None) -> Placement:
    ordinal = tensor.get_device()
    if ordinal == _CPU:
        return _for_cpu_tensors(labelled_device(label))
    if not tensor.is_cuda:
        return Resident(label)
    # As in PyTorch's own generated code: torch.cuda.current_stream takes longer than a launch.
    return _for_gpu_tensors(label, ordinal, torch._C._cuda_getCurrentRawStream(ordinal))


@functools.cache
def _for_cpu_tensors(device: Device) -> Shared | Copied:
    if device.is_virtual:
        return Shared(device, _CPU, device.default_stream.handle)
    warn_of_copies(device)
    return Copied(device)


@functools.lru_cache(maxsize=256)
def _for_gpu_tensors(label: str | None, ordinal: int, stream_handle: int) -> Shared:
    vendor = "hip" if torch.version.hip else "cuda"  # ROCm's PyTorch calls its GPUs "cuda" too
    return Shared(device_for_gpu_tensors(label, f"{vendor}:{ordinal}"), ordinal, stream_handle)


@functools.lru_cache(maxsize=4096)
def _layout(shape: Shape, strides: Shape, dtype: torch.dtype, low_bits: int) -> tuple[Layout, int]:
    """With the bytes that it spans. PyTorch has no negative strides."""
    layout = Layout(tuple(shape), strides, _float_type(dtype), alignment_of(low_bits))
    if layout.alignment < layout.dtype.itemsize:
        raise BadValue(f"a tensor of {dtype} starts at an address that is no multiple of its element's size")
    return layout, layout.extent()[1] * layout.dtype.itemsize


def _float_type(dtype: torch.dtype) -> DType:
    if dtype not in FLOAT_TYPES:
        raise BadType(f"a tensor has dtype {dtype}; expected one of {', '.join(FLOATS)}")
    return FLOAT_TYPES[dtype]


def _misplaced(tensor: Tensor, home: torch.device) -> BadValue:
    return BadValue(f"one tensor is on {tensor.device} and another on {home}; expected all on one device")
