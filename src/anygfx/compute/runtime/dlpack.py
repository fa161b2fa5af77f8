"""Sharing memory with other libraries through DLPack."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.buffer import AnyBuffer, Buffer
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.layout import Layout, alignment_of, dense_strides
from anygfx.compute.runtime.memory import Memory
from anygfx.compute.runtime.stream import Stream, refuse_in_capture

CPU, CUDA, CUDA_HOST, ROCM, EXTENSION = 1, 2, 3, 10, 12
_NO_ORDERING = -1
# How DLPack spells each vendor's default stream, and the numbers that it forbids.
_DEFAULT_STREAM = {CUDA: 1, ROCM: 0}
_INVALID_STREAMS = {CUDA: (0,), ROCM: (1, 2)}
_READ_ONLY = 1
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # by NumPy's kind; V is bfloat16
_TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", ctypes.c_void_p), ("deleter", _Deleter))
    flags = 0


class _ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


# A capsule keeps the pointer to its name, so these must live as long as the module.
_CAPSULES: dict[bytes, tuple[Any, bytes]] = {
    b"dltensor": (_Managed, b"used_dltensor"),
    b"dltensor_versioned": (_ManagedVersioned, b"used_dltensor_versioned"),
}


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_capsule_name = _python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_rename_capsule = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
_new_capsule = _python_api("PyCapsule_New", ctypes.py_object)  # converting its arguments would take longer
_allocate_zeros = _python_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)

# Managed tensors with no deleter, each as a pointer and as bytes. A consumer looks for the deleter when its
# tensor dies, so these are never freed. There are as many as calls have ever overlapped.
_idle_descriptors: list[tuple[Any, Any]] = []


def _open(capsule: Any) -> tuple[Any, bytes]:
    """The managed tensor in a capsule, and the name that marks the capsule as consumed."""
    name = _capsule_name(capsule)
    if name not in _CAPSULES:
        raise BadValue("the DLPack capsule was already consumed")
    structure, used_name = _CAPSULES[name]
    return structure.from_address(_capsule_pointer(capsule, name)), used_name


def element_type(capsule: Any) -> tuple[int, int, int]:
    """DLPack's code, bits and lanes."""
    tensor = _open(capsule)[0].tensor
    return tensor.code, tensor.bits, tensor.lanes


def exchange_api(kind: type) -> int | None:
    """The address of the C functions through which a library shows and makes such arrays, in version 1."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    address: int | None = capsule and _capsule_pointer(capsule, b"dlpack_exchange_api")
    return address if address and ctypes.c_uint32.from_address(address).value == 1 else None


def unplaced(
    device_type: int, element: tuple[int, int, int], shape: Sequence[int], strides: Sequence[int]
) -> DLTensor:
    """A tensor that has all but its address."""
    axes = [(ctypes.c_int64 * len(values))(*values) for values in (shape, strides)]
    return DLTensor(0, device_type, 0, len(shape), *element, *axes)


def capsule_maker(template: DLTensor) -> Callable[[int, Callable[[Any], Any]], Any]:
    """A function that shows an address to a consumer, in a short-lived capsule that owns nothing."""
    after_address = bytes(template)[DLTensor.device_type.offset :]
    fill = struct.Struct(f"P{len(after_address)}s").pack_into

    def show(address: int, consume: Callable[[Any], Any], _keep_alive: object = template) -> Any:
        try:
            descriptor = _idle_descriptors.pop()
        except IndexError:
            descriptor = _new_descriptor()
        fill(descriptor[1], 0, address, after_address)
        consumed = consume(_new_capsule(descriptor[0], b"dltensor", None))
        _idle_descriptors.append(descriptor)
        return consumed

    return show


def _new_descriptor() -> tuple[Any, Any]:
    pointer = _allocate_zeros(1, ctypes.sizeof(_Managed))
    contents = (ctypes.c_char * ctypes.sizeof(DLTensor)).from_address(pointer)
    return ctypes.byref(contents), contents


class _Described:
    """Describes memory to NumPy, which keeps its owner alive and follows the pointer only when asked."""

    def __init__(self, pointer: int, layout: Layout, owner: object, writable: bool) -> None:
        shape, strides, dtype, _ = layout
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, not writable),
            "shape": shape,
            "strides": tuple(stride * dtype.itemsize for stride in strides),
            "typestr": (dtypes.UINT16 if dtype.kind == "V" else dtype).str,
        }


def export(buffer: Buffer, stream: int | None, max_version: tuple[int, int] | None) -> Any:
    """A capsule made by NumPy and then relabelled, since a deleter written in Python is unsafe at exit."""
    device, memory = buffer._device, buffer._memory
    backend = device._backend
    vendor = backend.dlpack_device[0]
    refuse_in_capture(device.default_stream, "sharing an array with another library")
    device.default_stream._backlog.flush()
    if vendor == CPU or stream in (None, _DEFAULT_STREAM[vendor]):
        memory.before_write(device.default_stream)
    else:
        if stream in _INVALID_STREAMS[vendor]:
            raise BufferError(f"DLPack has no stream {stream} on {device}: pass None for the default stream")
        if stream != _NO_ORDERING:
            memory.before_write(device.default_stream)
            Stream(device, stream).wait(device.default_stream)
        device._allocator.never_reuse(memory)
    if memory.nbytes:
        memory.shared_at = backend.host_pointer(memory.address, memory.nbytes) or memory.address
        pointer = memory.shared_at + buffer._address - memory.address
        described = np.asarray(_Described(pointer, buffer._layout, buffer, memory.writable))
    else:
        described = np.empty(buffer._layout.shape, np.uint8)
    capsule = described.__dlpack__(max_version=max_version)
    tensor, dtype = _open(capsule)[0].tensor, buffer._layout.dtype
    tensor.device_type, tensor.device_id = backend.dlpack_device
    tensor.code, tensor.bits = _TYPE_CODES[dtype.kind], dtype.itemsize * 8
    tensor.data = tensor.data if memory.nbytes else 0
    return capsule


def borrow(kind: type[AnyBuffer], name: str, source: Any, device: Device) -> AnyBuffer:
    """A view of `source`'s memory, which must lie on `device`."""
    backend = device._backend
    vendor = backend.dlpack_device[0]
    ordering = {} if vendor == CPU else {"stream": _DEFAULT_STREAM[vendor]}
    capsule = _capsule_of(source, **ordering)
    managed, used_name = _open(capsule)
    pointer, layout = _read_tensor(name, managed.tensor)
    low, high = (offset * layout.dtype.itemsize for offset in layout.extent())
    address = backend.borrow(pointer + low, high - low) if high > low else 0

    def release(memory: Memory) -> None:
        if memory.nbytes:
            if memory.writer is not device.default_stream:
                device.default_stream.wait(memory.writer)  # the owner orders its reuse on that stream
            backend.give_back(memory.address)
        if managed.deleter:
            managed.deleter(ctypes.addressof(managed))

    _rename_capsule(capsule, used_name)
    memory = Memory(address, high - low, device.default_stream, release)
    memory.writable, memory.shared_at = not managed.flags & _READ_ONLY, pointer + low
    return kind(device, memory, address - low, layout)


def host_view(buffer: Buffer) -> NDArray[Any] | None:
    """A NumPy array on the same memory, once no work is using it. None where the host can't reach it."""
    memory, layout = buffer._memory, buffer._layout
    if not layout.size:
        return np.empty(layout.shape, layout.dtype)
    pointer = buffer._device._backend.host_pointer(memory.address, memory.nbytes)
    if pointer is None:
        return None
    memory.before_write(memory.writer)
    memory.writer.synchronize()
    described = _Described(pointer + buffer._address - memory.address, layout, buffer, memory.writable)
    return np.asarray(described).view(layout.dtype)


def host_copy(name: str, source: Any) -> NDArray[Any]:
    """A NumPy copy of an array in host memory. NumPy's own DLPack import doesn't know bfloat16."""
    capsule = _capsule_of(source)  # never marked as consumed, so it frees the tensor itself
    pointer, layout = _read_tensor(name, _open(capsule)[0].tensor)
    if not layout.size:
        return np.empty(layout.shape, layout.dtype)
    return np.asarray(_Described(pointer, layout, capsule, writable=False)).view(layout.dtype).copy(order="K")


def _capsule_of(source: Any, **ordering: int) -> Any:
    try:
        return source.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**ordering)


def _read_tensor(name: str, tensor: DLTensor) -> tuple[int, Layout]:
    type_name = f"{_TYPE_FAMILIES.get(tensor.code)}{tensor.bits}".replace("bool8", "bool")
    if type_name not in dtypes.KERNEL_TYPE or tensor.lanes != 1:
        raise BadType(f"{name} has an unsupported dtype; expected one of {', '.join(dtypes.KERNEL_TYPE)}")
    dtype = dtypes.as_dtype(name, type_name)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    pointer = tensor.data + tensor.byte_offset
    if pointer % dtype.itemsize:
        raise BadValue(
            f"{name} starts at {pointer:#x}; expected a multiple of {dtype.itemsize} bytes for {dtype}"
        )
    return pointer, Layout(shape, strides, dtype, alignment_of(pointer))
