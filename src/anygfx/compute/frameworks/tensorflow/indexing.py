"""`tf.gather` and `tf.dynamic_partition`, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array import creation
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import DeviceLike
from anygfx.compute.frameworks.devices import device_label
from anygfx.compute.frameworks.tensorflow.bridge import call, dense_tensor, like
from anygfx.compute.ops import groups
from anygfx.compute.ops import sort as sorting
from anygfx.compute.ops.take import require_within, take
from anygfx.compute.runtime.layout import as_integer, within


def gather(
    params: Any, indices: Any, *, axis: int | None = None, batch_dims: int = 0, device: DeviceLike = None
) -> tf.Tensor:
    """`tf.gather`. An index that is negative or too large raises, and the gradient is a dense tensor."""
    params, indices, label = (
        dense_tensor("params", params),
        _integers("indices", indices),
        device_label(device),
    )
    if params.shape.rank is None or indices.shape.rank is None:
        raise BadValue(
            "params or indices has an unknown number of axes; expected a known one (tf.ensure_shape)"
        )
    batch_axes = as_integer("batch_dims", batch_dims)
    batch_axes += indices.shape.rank if batch_axes < 0 else 0
    along = within("axis", batch_axes if axis is None else axis, params.shape.rank)
    if not 0 <= batch_axes <= min(along, indices.shape.rank):
        raise BadValue(
            f"batch_dims is {batch_dims}; expected at most axis, and the number of axes of indices"
        )

    def result_shape(params: Any, indices: Any) -> Any:
        return params.shape[:along] + indices.shape[batch_axes:] + params.shape[along + 1 :]

    def forward(params: Array, indices: Array) -> list[Array]:
        if params.shape[:batch_axes] != indices.shape[:batch_axes]:
            raise BadValue(f"indices has shape {indices.shape}; expected the batch of params, {params.shape}")
        require_within("indices", indices, 0, params.shape[along], None)
        batches = _Batches(params.shape, along, batch_axes)
        taken = take(batches.joined(params, params.shape[along]), batches.positions(indices), 1, mode="clip")
        return [batches.apart(taken, result_shape(params, indices))]

    def gradient(grad: Array, params: Array, indices: Array) -> list[Array]:
        batches = _Batches(params.shape, along, batch_axes)
        terms = batches.joined(grad, math.prod(indices.shape[batch_axes:]))
        total = creation.zeros((terms.shape[0], batches.rows, terms.shape[2]), grad.dtype, device=grad.device)
        groups.scatter_add(total, batches.positions(indices), terms, 1, out=total)
        return [batches.apart(total, params.shape)]

    def backward(_: Any, incoming: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return call(gradient, (incoming[0], params, indices), [like(params)], label)

    result = tf.TensorSpec(result_shape(params, indices), params.dtype)
    return call(forward, (params, indices), [result], label, backward)[0]


class _Batches:
    """Joins the batches of a gather along its axis, which makes it one `take` along the middle of 3 axes."""

    def __init__(self, shape: tuple[int, ...], axis: int, batch_axes: int) -> None:
        self._count = math.prod(shape[:batch_axes])
        self._outer = math.prod(shape[batch_axes:axis])
        self._length = shape[axis]
        self._inner = math.prod(shape[axis + 1 :])
        self.rows = self._count * self._length

    def positions(self, indices: Array) -> Array:
        if self._count > 1:
            starts = np.arange(self._count, dtype=np.int64)[:, None] * self._length
            indices = indices.reshape(self._count, -1) + starts
        return indices.reshape(indices.size)

    def joined(self, array: Array, length: int) -> Array:
        swapped = array.reshape(self._count, self._outer, length, self._inner).transpose(1, 0, 2, 3)
        return swapped.reshape(self._outer, self._count * length, self._inner)

    def apart(self, joined: Array, shape: tuple[int, ...]) -> Array:
        if self._count > 1 and self._outer > 1:
            joined = joined.reshape(self._outer, self._count, -1).transpose(1, 0, 2).copy()
        return joined.reshape(shape)


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, *, device: DeviceLike = None
) -> list[tf.Tensor]:
    """`tf.dynamic_partition`. A label that is negative or too large raises."""
    data, labels, label = (
        dense_tensor("data", data),
        _integers("partitions", partitions),
        device_label(device),
    )
    if (count := as_integer("num_partitions", num_partitions)) < 1:
        raise BadValue(f"num_partitions is {count}; expected at least 1")

    def forward(data: Array, labels: Array) -> list[Array]:
        return groups.dynamic_partition(data, labels, count)

    def gradient(data: Array, labels: Array, *parts: Array) -> list[Array]:
        whole = creation.empty((labels.size, *data.shape[labels.ndim :]), data.dtype, device=data.device)
        start = 0
        for part in parts:
            whole[start : start + len(part)] = part
            start += len(part)
        origins = sorting.argsort(labels.reshape(labels.size))
        return [take(whole, sorting.argsort(origins), 0, mode="clip").reshape(data.shape)]

    def backward(parts: Sequence[tf.Tensor], incoming: Sequence[tf.Tensor | None]) -> list[tf.Tensor]:
        grads = [
            tf.zeros_like(part) if grad is None else grad for part, grad in zip(parts, incoming, strict=True)
        ]
        return call(gradient, (data, labels, *grads), [like(data)], label)

    shape = None if labels.shape.rank is None else [None] + data.shape[labels.shape.rank :]  # noqa: RUF005
    return call(forward, (data, labels), [tf.TensorSpec(shape, data.dtype)] * count, label, backward)


def _integers(name: str, given: Any) -> tf.Tensor:
    tensor = dense_tensor(
        name, tf.zeros([0], tf.int32) if isinstance(given, list | tuple) and not given else given
    )
    if not tensor.dtype.is_integer:
        raise BadType(f"{name} has dtype {tensor.dtype.name}; expected integers")
    return tensor
