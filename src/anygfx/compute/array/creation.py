"""Making Arrays from other libraries' arrays, or from nothing."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.dispatch import TRACE
from anygfx.compute.runtime import dlpack
from anygfx.compute.runtime.buffer import allocate, upload
from anygfx.compute.runtime.device import Device, backend_of
from anygfx.compute.runtime.dtypes import as_dtype
from anygfx.compute.runtime.layout import Shape, checked_shape, dense
from anygfx.compute.runtime.opening import device as open_device

DeviceLike = Device | str | None


def asarray(source: Any, device: DeviceLike = None, *, dtype: Any = None, copy: bool | None = None) -> Array:
    """An Array with the values of `source`: a NumPy array, a DLPack producer, nested lists or a scalar.

    Memory that is already on the device is shared. Anything else is copied, in the same order of axes.
    `copy=True` always copies, and `copy=False` raises an error where a copy is needed.
    """
    home = device_of(source)
    device = home if device is None and home else chosen_device(device)
    if home is not device:
        if copy is False:
            raise BadValue(f"source is not on {device}, so it must be copied; expected copy=None")
        result = _upload("source", operand("source", source, home).numpy() if home else source, device, dtype)
        # A traced function may write to its new array, and must find the first values again at each call.
        return result.copy() if TRACE.get() else result
    result = operand("source", source, device)
    if dtype is None or as_dtype("dtype", dtype) == result.dtype:
        return result.__copy__() if copy else result
    if copy is False:
        raise BadValue(f"source has dtype {result.dtype}, so it must be converted; expected copy=None")
    return result.astype(dtype)


def from_dlpack(source: Any, device: DeviceLike = None, *, copy: bool | None = None) -> Array:
    """A view of `source`'s memory, unless `copy` is true. Only a virtual GPU can share host memory."""
    if not hasattr(source, "__dlpack__"):
        raise BadType(f"source is a {type(source).__name__}; expected an array that supports DLPack")
    if copy:
        return asarray(source, device, copy=True)
    home = device_of(source)
    return _share("source", source, home if device is None and home else chosen_device(device))


def empty(shape: int | Shape, dtype: Any = np.float32, *, device: DeviceLike = None) -> Array:
    """An Array whose elements nothing has written yet."""
    if TRACE.get():
        return zeros(shape, dtype, device=device)
    layout = dense(checked_shape(shape), as_dtype("dtype", dtype))
    return allocate(Array, open_device(device), layout)


def full(shape: int | Shape, fill_value: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An Array of `fill_value`, by default in that value's type."""
    shape = checked_shape(shape)
    if device_of(fill_value):
        value = asarray(fill_value, device, dtype=dtype)
    else:
        value = _upload("fill_value", fill_value, chosen_device(device), dtype)
    return value.broadcast_to(shape).copy()


def zeros(shape: int | Shape, dtype: Any = np.float32, *, device: DeviceLike = None) -> Array:
    """An Array of zeros."""
    return full(shape, 0, as_dtype("dtype", dtype), device=device)


def chosen_device(device: DeviceLike) -> Device:
    """Inside `fuse`, the default is the device of the function's arguments."""
    trace = TRACE.get()
    return open_device(trace.device if trace and device is None else device)


def device_of(source: Any) -> Device | None:
    """The device that `source` is on, or None for the host."""
    if isinstance(source, Array):
        return source.device
    if isinstance(source, np.ndarray) or not hasattr(source, "__dlpack_device__"):
        return None
    kind, number = source.__dlpack_device__()
    if kind in (dlpack.CPU, dlpack.CUDA_HOST):
        return None
    if kind not in (dlpack.CUDA, dlpack.ROCM):
        raise BadValue(
            f"the array is on a DLPack device of type {int(kind)}; expected the host, CUDA or ROCm"
        )
    return open_device(f"{'cuda' if kind == dlpack.CUDA else 'hip'}:{number}")


def operand(name: str, source: Any, device: Device, is_written: bool = False) -> Array:
    """`source`, which is on `device` or on the host, as an Array. A NumPy array is always copied."""
    if isinstance(source, Array):
        return source
    if isinstance(source, np.ndarray):
        if is_written and not source.flags.writeable:
            raise BadValue(f"{name} is read-only; expected an array that can be written")
        return _upload(name, source, device)
    if is_written and not hasattr(source, "__dlpack__"):
        raise BadType(f"{name} is a {type(source).__name__}; expected an array that can be written")
    return _share(name, source, device) if is_written or device_of(source) else _upload(name, source, device)


def _share(name: str, source: Any, device: Device) -> Array:
    if isinstance(source, Array) and source.device is device:
        return source
    _check_meaning(name, source)
    kind, number = source.__dlpack_device__()
    on_host = kind in (dlpack.CPU, dlpack.CUDA_HOST)
    if not (device.is_virtual if on_host else (kind, number) == backend_of(device).dlpack_device):
        raise BadValue(
            f"{name} is not in the memory of {device}, so it can't be shared; anygfx.asarray copies"
        )
    return dlpack.borrow(Array, name, source, device)


def host_array(name: str, source: Any, dtype: Any = None) -> NDArray[Any]:
    """`source`, which is on the host, as a NumPy array of a supported dtype."""
    _check_meaning(name, source)
    if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        source = dlpack.host_copy(name, source)
    try:
        host = np.asarray(source, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadValue(f"{name} cannot be made an array: {error}") from None
    return host.astype(as_dtype(name, host.dtype), copy=False)


def _check_meaning(name: str, source: Any) -> None:
    """Refuses an array that is more than its elements, as one with a mask or with units is."""
    if isinstance(source, list | tuple):
        if any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, source))):
            for item in source:
                _check_meaning(name, item)
    elif hasattr(source, "resolve_neg") and (source.is_neg() or source.is_conj()):
        raise BadType(
            f"{name} is a lazily negated or conjugated tensor, which DLPack can't describe; "
            "expected its .resolve_neg().resolve_conj()"
        )
    elif isinstance(source, np.ndarray) and type(source) is not np.ndarray:
        if isinstance(source, np.ma.MaskedArray):
            raise BadType(f"{name} has a mask, which an Array can't hold; expected its .filled() or .data")
        if type(source).__array_ufunc__ is not np.ndarray.__array_ufunc__:
            raise BadType(
                f"{name} is a {type(source).__name__}, whose own arithmetic would be lost; "
                "expected numpy.asarray of it"
            )


def _upload(name: str, source: Any, device: Device, dtype: Any = None) -> Array:
    if dtype is not None:
        dtype = as_dtype("dtype", dtype)
    return upload(Array, device, host_array(name, source, dtype))
