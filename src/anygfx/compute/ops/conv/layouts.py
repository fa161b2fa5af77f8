"""Copies of a convolution's operands in the layout that a solver reads best."""

from __future__ import annotations

from collections.abc import Sequence

from anygfx.compute.ops.axes import (
    Axis,
    Parameters,
    count_of,
    divide_up,
    per_access,
    shared_axes,
    widest_vector,
)
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.elementwise.plan import cleared_temporary
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.runtime.layout import dense

_SIDE = 64
_THREADS = 256
_LEAST_SIDE = 16  # a narrower matrix would leave most of a tile empty
_SOURCE, _DESTINATION = range(2)


def channels_last_order(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim), 1)


def is_laid_out(tensor: Tensor, order: Sequence[int] | None) -> bool:
    axes = zip(tensor.shape, tensor.strides, dense(tensor.shape, tensor.dtype, order).strides, strict=True)
    return all(length == 1 or stride == wanted for length, stride, wanted in axes)


def laid_out(plan: Plan, tensor: Tensor, order: Sequence[int] | None) -> Tensor:
    """The tensor, or a copy of it, dense with its axes in this order."""
    if is_laid_out(tensor, order):
        return tensor
    copy = plan.temporary(tensor.shape, tensor.dtype, order)
    columns, *batch = shared_axes(tensor.shape, range(len(tensor.shape)), (tensor.strides, copy.strides))
    rows = next((axis for axis in batch if axis.strides[_DESTINATION] == 1), None)
    if rows and columns.strides[_SOURCE] == 1 and min(rows.length, columns.length) >= _LEAST_SIDE:
        _plan_transpose(plan, tensor, copy, rows, columns, [axis for axis in batch if axis is not rows])
    else:
        plan_copy(plan, tensor, copy)
    return copy


def with_more_channels(plan: Plan, tensor: Tensor, channels: int) -> Tensor:
    """A channels-last copy, whose added channels are zero."""
    shape = (tensor.shape[0], channels, *tensor.shape[2:])
    layout = dense(shape, tensor.dtype, channels_last_order(len(shape)))
    copy = cleared_temporary(plan, layout.size, tensor.dtype).viewed(layout)
    plan_copy(plan, tensor, copy.indexed(slice(None), slice(tensor.shape[1])))
    return copy


def _plan_transpose(
    plan: Plan, source: Tensor, copy: Tensor, rows: Axis, columns: Axis, batch: list[Axis]
) -> None:
    tiles = [
        Axis(divide_up(rows.length, _SIDE), (0, 0, _SIDE, 0)),
        Axis(divide_up(columns.length, _SIDE), (0, 0, 0, _SIDE)),
        *(Axis(length, (*strides, 0, 0)) for length, strides in batch),
    ]
    parameters, most = Parameters(source, copy), per_access(source.layout)
    parameters.add_axes(tiles)
    parameters.add(
        count_of(tiles), rows.length, columns.length, rows.strides[_SOURCE], columns.strides[_DESTINATION]
    )
    defines: Defines = {
        "IN_TYPE": source.dtype,
        "RANK": len(tiles),
        "THREADS": _THREADS,
        "SIDE": _SIDE,
        "READ_VECTOR": widest_vector(source.layout, _SOURCE, columns, [rows, *batch], most),
        "WRITE_VECTOR": widest_vector(copy.layout, _DESTINATION, rows, [columns, *batch], most),
    }
    plan.launch("transpose", defines, count_of(tiles), _THREADS, (source, copy), parameters)
