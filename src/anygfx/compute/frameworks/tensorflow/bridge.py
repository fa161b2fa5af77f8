"""Runs a function of Arrays on TensorFlow's tensors, eagerly or as a node of a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from anygfx._support.errors import BadType
from anygfx.compute.array import creation
from anygfx.compute.array.array import Array
from anygfx.compute.frameworks.devices import device_for_gpu_tensors, labelled_device, warn_of_copies
from anygfx.compute.runtime.buffer import address_of, memory_of
from anygfx.compute.runtime.device import Device, backend_of
from anygfx.compute.runtime.dtypes import KERNEL_TYPE

_UNORDERED = -1  # DLPack's name for a consumer's stream that we can't see
_NO_SECOND = "anygfx.tensorflow has no second derivatives; use TensorFlow's own layer or function there"

Function = Callable[..., Sequence[Array]]
Backward = Callable[[Sequence[tf.Tensor], Sequence[tf.Tensor]], Sequence[tf.Tensor | None]]


def call(
    function: Function,
    tensors: Sequence[tf.Tensor | None],
    results: Sequence[tf.TensorSpec],
    label: str | None,
    backward: Backward | str = _NO_SECOND,
) -> list[tf.Tensor]:
    """`function` takes an Array or None for each of `tensors`, and returns new Arrays in C order.

    `backward(outputs, their gradients)` gives the gradient of each of `tensors`, or of the first few.
    Where there is none, `backward` is the message of the error.
    """
    places = [place for place, tensor in enumerate(tensors) if tensor is not None]

    def eagerly(*given: tf.Tensor) -> list[tf.Tensor]:
        return _run(function, dict(zip(places, given, strict=True)), len(tensors), label)

    @tf.custom_gradient
    def differentiable(*given: tf.Tensor) -> Any:
        if tf.executing_eagerly():
            outputs = eagerly(*given)
        else:
            outputs = tf.py_function(eagerly, given, [spec.dtype for spec in results])
            for output, spec in zip(outputs, results, strict=True):
                output.set_shape(spec.shape)

        def gradients(*incoming: Any) -> list[tf.Tensor | None]:
            # TensorFlow's own gather passes its gradient on as slices.
            dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in incoming]
            found = (
                _refuse(tensors, dense, backward) if isinstance(backward, str) else backward(outputs, dense)
            )
            return [found[place] if place < len(found) else None for place in places]

        return outputs, gradients

    return list(differentiable(*[tensors[place] for place in places]))


def dense_tensor(name: str, given: Any) -> tf.Tensor:
    if isinstance(given, tf.RaggedTensor | tf.SparseTensor):
        raise BadType(f"{name} is a {type(given).__name__}; expected a dense tensor")
    tensor = tf.convert_to_tensor(given)
    if tensor.dtype.name not in KERNEL_TYPE:
        raise BadType(f"{name} has dtype {tensor.dtype.name}; expected one of {', '.join(KERNEL_TYPE)}")
    return tensor


def like(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def _refuse(tensors: Sequence[Any], incoming: Sequence[Any], message: str) -> list[tf.Tensor | None]:
    """Under a persistent tape TensorFlow traces second derivatives that it then feeds only zeros."""
    nonzero = [tf.reduce_any(gradient != 0) for gradient in incoming if _has_gradient(gradient)]
    checks = [tf.debugging.assert_equal(flag, False, message) for flag in nonzero]
    with tf.control_dependencies([check for check in checks if check is not None]):
        return [tf.zeros_like(tensor) if _has_gradient(tensor) else None for tensor in tensors]


def _has_gradient(tensor: tf.Tensor | None) -> bool:
    return tensor is not None and (tensor.dtype.is_floating or tensor.dtype.is_complex)


def _run(function: Function, tensors: dict[int, tf.Tensor], count: int, label: str | None) -> list[tf.Tensor]:
    gpu = next(filter(None, map(_gpu_of, tensors.values())), None)
    device = device_for_gpu_tensors(label, gpu) if gpu else labelled_device(label)
    shares = bool(gpu) or device.is_virtual
    if not shares:
        warn_of_copies(device)
    arrays = [_array(tensors[place], device) if place in tensors else None for place in range(count)]
    results = [_own_block(array) for array in function(*arrays)]
    device.default_stream.synchronize()  # TensorFlow doesn't show its stream, so it can't be made to wait
    return [_tensor(array, shares) for array in results]


def _gpu_of(tensor: tf.Tensor) -> str | None:
    if "GPU" not in tensor.backing_device:
        return None
    ordinal = tf.DeviceSpec.from_string(tensor.backing_device).device_index
    return f"{'hip' if tf.test.is_built_with_rocm() else 'cuda'}:{ordinal}"


class _Exported:
    """Lends a tensor's memory. TensorFlow finishes the work that writes it first."""

    def __init__(self, tensor: tf.Tensor, device: Device) -> None:
        self._tensor = tensor
        self.__dlpack_device__ = lambda: backend_of(device).dlpack_device

    def __dlpack__(self, **_: Any) -> Any:
        return tf.experimental.dlpack.to_dlpack(self._tensor)


def _array(tensor: tf.Tensor, device: Device) -> Array:
    if (device.is_virtual or _gpu_of(tensor)) and 0 not in tensor.shape:
        return creation.from_dlpack(_Exported(tensor, device), device)
    return creation.asarray(tensor.numpy(), device)


def _tensor(array: Array, shares: bool) -> tf.Tensor:
    if shares and array.size:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__(stream=_UNORDERED))
    return tf.convert_to_tensor(array.numpy())


def _own_block(array: Array) -> Array:
    """TensorFlow ends the process on a tensor that is less aligned than an allocation."""
    return array.reshape(array.shape) if address_of(array) == memory_of(array).address else array.copy()
