"""Advanced indexing: `x[indices]` and `x[indices] = values`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.arguments import Operand, converted
from anygfx.compute.frameworks.torch.aten.dispatch import replaying
from anygfx.compute.frameworks.torch.aten.operators.gathers import checked_index
from anygfx.compute.frameworks.torch.aten.registry import kernel, lowering
from anygfx.compute.frameworks.torch.aten.traced import Untraceable
from anygfx.compute.ops.algorithms.positions import ravelled
from anygfx.compute.ops.algorithms.scatters import accumulate
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import BOOL, INT32, INT64, UINT8
from anygfx.compute.runtime.layout import Shape

Indices = Sequence[Value | None]

_MASK_TYPES = (torch.bool, torch.uint8)


class _Selection(NamedTuple):
    """The result has the axes `others` of the source, with the indices' shape after `first` of them."""

    indices: dict[int, Value]  # by axis, all of one shape
    others: list[int]
    first: int
    shape: Shape

    def coordinates(self) -> list[Value]:
        """An index for each axis of the source, which broadcasts to the result."""
        spanned, after = len(self.shape) - len(self.others), len(self.others) - self.first
        found = {axis: views.reshape(x, x.shape + (1,) * after) for axis, x in self.indices.items()}
        for place, axis in enumerate(self.others):
            found[axis] = graph.coordinate(self.shape, place if place < self.first else place + spanned)
        return [found[axis] for axis in sorted(found)]


def _selection(x: Value, indices: Indices, is_checked: bool = True) -> _Selection:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (BOOL, UINT8) for index in given.values()):
        raise Untraceable("a shape depends on a mask")
    if len(indices) > x.ndim:
        raise IndexError(f"too many indices for tensor of dimension {x.ndim} (got {len(indices)})")
    if any(index.dtype not in (INT32, INT64) for index in given.values()):
        raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
    try:
        spanned = views.broadcast_shapes(*[index.shape for index in given.values()])
    except ValueError:
        shapes = ", ".join(str(list(index.shape)) for index in given.values())
        raise IndexError(
            f"shape mismatch: indexing tensors could not be broadcast together with shapes {shapes}"
        ) from None
    if is_checked and 0 not in spanned:
        given = {axis: checked_index(index, x.shape[axis], wraps=True) for axis, index in given.items()}
    others = [axis for axis in range(x.ndim) if axis not in given]
    first = min(given) if given and max(given) - min(given) < len(given) else 0
    lengths = [x.shape[axis] for axis in others]
    stretched = {axis: views.broadcast_to(index, spanned) for axis, index in given.items()}
    return _Selection(stretched, others, first, (*lengths[:first], *spanned, *lengths[first:]))


@lowering("index.Tensor", "_unsafe_index.Tensor", checks_arguments=True)
def _index(x: Value, indices: Indices) -> Value:
    return graph.gather(x, _selection(x, indices).coordinates())


@lowering("_unsafe_masked_index", checks_arguments=True)
def _masked_index(x: Value, mask: Value, indices: Indices, fill: Operand) -> Value:
    taken = graph.gather(x, _selection(x, _from_start(x, indices), is_checked=False).coordinates())
    return graph.where(mask, taken, converted(fill, x.dtype))


def _from_start(x: Value, indices: Indices) -> Indices:
    return [
        None if index is None else graph.pointwise("from_start", graph.cast(index, INT64), length)
        for index, length in zip(indices, x.shape, strict=False)
    ]


def _check_mask(shape: Sequence[int], axis: int, mask_shape: Sequence[int]) -> None:
    if tuple(shape[axis : axis + len(mask_shape)]) != tuple(mask_shape):
        raise IndexError(
            f"The shape of the mask {list(mask_shape)} does not match the shape of the indexed tensor "
            f"{list(shape)} at index {axis}"
        )


@lowering("index_put", "_unsafe_index_put", "_index_put_impl", checks_arguments=True)
@lowering("index_put_", "_index_put_impl_", checks_arguments=True)
def _index_put(x: Value, indices: Indices, values: Value, adds: bool = False, unsafe: bool = False) -> Value:
    if values.dtype != x.dtype and values.ndim:
        raise RuntimeError(
            f"Index put requires the source and destination dtypes match, got {x.dtype} for the destination "
            f"and {values.dtype} for the source."
        )
    values = graph.cast(values, x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if values.size == 1 and len(given) == 1 and given[0][1].dtype in (BOOL, UINT8):
        (axis, mask), number = given[0], views.reshape(values, ())
        _check_mask(x.shape, axis, mask.shape)
        mask = views.reshape(mask, mask.shape + (1,) * (x.ndim - axis - mask.ndim))
        return graph.where(mask, add(x, number) if adds else number, x)
    return _put(x, _selection(x, indices), values, adds)


@lowering("_unsafe_masked_index_put_accumulate", checks_arguments=True)
def _masked_index_put(x: Value, mask: Value, indices: Indices, values: Value) -> Value:
    selection = _selection(x, _from_start(x, indices), is_checked=False)
    return _put(x, selection, graph.where(mask, graph.cast(values, x.dtype), 0), adds=True)


def _put(x: Value, selection: _Selection, values: Value, adds: bool) -> Value:
    indices, others, first, shape = selection
    while values.ndim > len(shape) and values.shape[0] == 1:
        values = views.squeeze(values, [0])
    if values.layout.broadcast(shape) is None:
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(values.shape)} cannot be broadcast to indexing "
            f"result of shape {list(shape)}"
        )
    values = views.broadcast_to(values, shape)
    if not indices:
        return add(x, values) if adds else values
    if not adds:
        return graph.scatter(x, selection.coordinates(), values)
    # The indexed axes become one, so that only the indices are sorted, and not every element.
    order = [*others[:first], *indices, *others[first:]]
    moved, lengths = views.permute(x, order), tuple(x.shape[axis] for axis in indices)
    before, after = moved.shape[:first], moved.shape[first + len(lengths) :]
    labels = ravelled(list(indices.values()), lengths)
    base = views.reshape(moved, (*before, math.prod(lengths), *after))
    sums = accumulate("add", base, first, labels, views.reshape(values, (*before, labels.size, *after)))
    return views.permute(views.reshape(sums, moved.shape), [order.index(axis) for axis in range(x.ndim)])


def _without_masks(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Integer indices on the device. A mask on the device has to be waited for."""
    plain: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype in _MASK_TYPES:
            _check_mask(x.shape, len(plain), index.shape)
            plain += index.nonzero().to(x.device).unbind(1)
        else:
            plain.append(index.to(x.device) if index is not None and index.is_cpu and index.ndim else index)
    return plain


def _read(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    _check_devices(x)
    return replaying("index.Tensor")(x, _without_masks(x, indices))


def _write(name: str, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, *options: Any) -> Tensor:
    _check_devices(x)
    given = [index for index in indices if index is not None]
    if values.numel() == 1 and len(given) == 1 and given[0].dtype in _MASK_TYPES:
        indices = [None if index is None else index.to(x.device) for index in indices]
    else:
        indices = _without_masks(x, indices)
    return replaying(name)(x, indices, values, *options)


def _check_devices(x: Tensor) -> None:
    if x.is_cpu:
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )


kernel("index.Tensor", "_unsafe_index.Tensor")(_read)
kernel("index_put", "_unsafe_index_put", "_index_put_impl")(partial(_write, "_index_put_impl"))
kernel("index_put_", "_index_put_impl_")(partial(_write, "_index_put_impl_"))
