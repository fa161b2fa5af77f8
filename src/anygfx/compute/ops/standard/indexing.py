"""Reading and writing `x[key]` by NumPy's rules, where the key has masks or arrays of indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anygfx._support.errors import BadIndex, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import asarray, device_of
from anygfx.compute.array.dispatch import TRACE
from anygfx.compute.ops.composite import composite, value_of
from anygfx.compute.ops.compress import compress
from anygfx.compute.ops.elementwise.functions import where
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.ops.fusing import fuse
from anygfx.compute.ops.operands import inspectable, on_common_device
from anygfx.compute.ops.sort import argsort
from anygfx.compute.ops.standard.searching import nonzero
from anygfx.compute.ops.take import index_in_range, integers, require_within, spread_indices, take
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.buffer import may_overlap
from anygfx.compute.runtime.dtypes import BOOL, INT64, UINT32
from anygfx.compute.runtime.layout import Shape


class _Selection(NamedTuple):
    """`indices` index consecutive axes of `view`, from `axis` on."""

    view: Array
    axis: int
    indices: list[Array]
    may_repeat: bool


def selected(x: Array, key: Any) -> Array:
    parts = _parts(x, key)
    if (mask := _lone_mask(x, parts)) is not None:
        return compress(mask.reshape(mask.size), x.reshape(mask.size, *x.shape[mask.ndim :]), 0)
    view, axis, indices, _ = _selection(x, parts)
    return take(view, indices[0], axis) if len(indices) == 1 else _gathered(view, *indices, axis=axis)


def assign_selected(x: Array, key: Any, value: Any) -> None:
    parts = _parts(x, key)
    if device_of(value) is None:
        value = asarray(value, x.device, dtype=x.dtype)
    _, value = on_common_device({"x": x, "value": value}, None, None)
    while value.shape[:1] == (1,):  # NumPy allows more of these axes than the selection has
        value = value.reshape(value.shape[1:])
    if (mask := _lone_mask(x, parts)) is not None and value.ndim <= x.ndim - mask.ndim:
        # Every chosen slice gets the same value, so their number doesn't matter.
        stretched = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        value = value.broadcast_to(x.shape[mask.ndim :])
        where(stretched, asarray(value, dtype=x.dtype), x, out=x)
        return
    view, axis, indices, may_repeat = _selection(x, parts)
    if not TRACE.get():
        for index, length in zip(indices, view.shape[axis:], strict=False):
            require_within("an index", index, -length, length, None)
        value, *indices = (array.copy() if may_overlap(array, view) else array for array in (value, *indices))
    _scatter(view, axis, indices, value, may_repeat)


def _parts(x: Array, key: Any) -> list[Any]:
    """The key's parts, with each mask and array of indices on the device."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for place, part in enumerate(parts):
        if isinstance(part, Array | np.ndarray | list | tuple | range | bool | np.bool_):
            given = inspectable("an index", part)
            given = given if given.dtype == BOOL else integers("an index", part)
            _, parts[place] = on_common_device({"x": x, "an index": given}, None, None)
    return parts


def _is_mask(part: Any) -> bool:
    return isinstance(part, Array) and part.dtype == BOOL


def _lone_mask(x: Array, parts: list[Any]) -> Array | None:
    if not _is_mask(parts[0]) or any(part is not Ellipsis for part in parts[1:]) or len(parts) > 2:
        return None
    mask: Array = parts[0]
    _check_mask(mask, x.shape)
    return mask


def _check_mask(mask: Array, lengths: Shape) -> None:
    if lengths[: mask.ndim] != mask.shape:
        raise BadIndex(f"the mask has shape {mask.shape}; expected the first lengths of {lengths}")


def _selection(x: Array, parts: list[Any]) -> _Selection:
    consumed = sum(
        part.ndim if _is_mask(part) else 1 for part in parts if part is not None and part is not ...
    )
    basic: list[Any] = []
    chosen: dict[int, Array] = {}  # by axis of the view that `basic` gives
    masks: dict[int, Array] = {}
    axis = 0
    for part in parts:
        if not isinstance(part, Array):
            basic.append(part)
            axis += x.ndim - consumed if part is ... else int(part is None or isinstance(part, slice))
            continue
        if _is_mask(part):  # one with no axes adds an axis of length 1, and chooses that once or never
            basic += [slice(None)] * part.ndim or [None]
            masks[axis] = part if part.ndim else part[None]
        else:
            basic.append(slice(None))
        for index in nonzero(masks[axis]) if _is_mask(part) else [part]:
            chosen[axis] = index
            axis += 1
    view = x[tuple(basic)]
    for start, mask in masks.items():
        _check_mask(mask, view.shape[start:])
    try:
        views.broadcast_shapes(*(index.shape for index in chosen.values()))
    except BadValue as error:
        raise BadIndex(f"the indices' {error}") from None

    # The indices' axes stay in place if nothing lies between the indices, and otherwise come first.
    places = [
        place
        for place, part in enumerate(parts)
        if not (part is None or part is ... or isinstance(part, slice))
    ]
    first = min(chosen) if places[-1] - places[0] < len(places) else 0
    others = [axis for axis in range(view.ndim) if axis not in chosen]
    view = view.transpose([*others[:first], *chosen, *others[first:]])
    may_repeat = sum(isinstance(part, Array) for part in parts) > 1 or not masks
    return _Selection(view, first, list(chosen.values()), may_repeat)


def _in_range(x: Array, axis: int, indices: Sequence[Array]) -> list[Value]:
    lengths = x.shape[axis:]
    return [
        index_in_range(value_of(index), length, "raise")
        for index, length in zip(indices, lengths, strict=False)
    ]


@composite()
def _gathered(x: Array, *indices: Array, axis: int) -> Array:
    return Traced(graph.gather(value_of(x), spread_indices(x.shape, axis, _in_range(x, axis, indices))))


@fuse
def _scatter(x: Array, axis: int, indices: list[Array], value: Array, may_repeat: bool) -> None:
    checked = _in_range(x, axis, indices)
    if may_repeat and any(index.size > 1 for index in indices):
        # Of repeated indices the last wins, as in NumPy. The others go out of range, and so write nothing.
        overwritten = _comes_again([Traced(index) for index in checked], x.shape[axis : axis + len(indices)])
        checked[0] = value_of(where(overwritten, -1, Traced(checked[0])))
    spread = spread_indices(x.shape, axis, checked)
    shape = views.broadcast_shapes(*(index.shape for index in spread))
    converted = value_of(value.astype(x.dtype).broadcast_to(shape))
    TRACE.get().result(graph.scatter(value_of(x), spread, converted), x)


def _comes_again(indices: Sequence[Array], lengths: Shape) -> Array:
    """Whether a later one of the broadcast indices names the same element."""
    positions = indices[0]
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        positions = positions * length + index
    keys = positions.reshape(positions.size).astype(UINT32 if math.prod(lengths) < 2**32 else INT64)
    order = argsort(keys)
    ordered = take(keys, order, mode="clip")
    nothing = graph.full(keys.shape, False, BOOL)
    marks = graph.scatter(nothing, [value_of(order[:-1])], value_of(ordered[:-1] == ordered[1:]))
    return Traced(marks).reshape(positions.shape)
