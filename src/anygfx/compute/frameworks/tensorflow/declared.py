"""Makes each declared function `anygfx.tensorflow.NAME`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from anygfx._support.errors import BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import DeviceLike, zeros
from anygfx.compute.frameworks.declared import Declared, declared
from anygfx.compute.frameworks.devices import device_label, labelled_device
from anygfx.compute.frameworks.tensorflow.bridge import Function, call, dense_tensor


@functools.cache
def function_named(name: str) -> Callable[..., Any]:
    if not (function := declared(name)):
        raise AttributeError(f"module 'anygfx.tensorflow' has no attribute {name!r}")
    return functools.partial(_call, function)


def _call(function: Declared, /, *given: Any, device: DeviceLike = None, **options: Any) -> Any:
    arguments, label = function.signature.bind(*given, **options).arguments, device_label(device)
    if isinstance(arguments.get("dtype"), tf.DType):
        arguments["dtype"] = arguments["dtype"].name
    # A Python number stays one, so that it takes the other operand's type.
    tensors = {
        name: dense_tensor(name, arguments[name])
        for name in function.operands
        if not isinstance(arguments.get(name), int | float | complex | None)
    }

    def forward(*arrays: Array) -> list[Array]:
        results = function(arguments | dict(zip(tensors, arrays, strict=True)))
        return [result.copy() for result in results]  # TensorFlow takes only C order

    specs = [] if tf.executing_eagerly() else _specs(forward, tensors, label)
    results = call(forward, list(tensors.values()), specs, label, function.no_gradient)
    return results[0] if function.gives_one else results


def _specs(forward: Function, tensors: dict[str, tf.Tensor], label: str | None) -> list[tf.TensorSpec]:
    """A graph needs the results' types and ranks, which a call on zeros shows. Lengths may depend on data."""
    samples = []
    for name, tensor in tensors.items():
        if tensor.shape.rank is None:
            raise BadValue(f"{name} has an unknown number of axes; expected a known one (tf.ensure_shape)")
        shape = tuple(1 if length is None else length for length in tensor.shape)
        samples.append(zeros(shape, tensor.dtype.name, device=labelled_device(label)))
    return [tf.TensorSpec([None] * result.ndim, result.dtype.name) for result in forward(*samples)]
