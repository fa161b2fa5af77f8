"""Choosing elements by a condition."""

from __future__ import annotations

from typing import Any

from anygfx._support.errors import BadIndex, BadValue
from anygfx.compute.array import array
from anygfx.compute.array.call import Operation
from anygfx.compute.array.operands import on_common_device, reshaped
from anygfx.compute.array.take import TAKE
from anygfx.compute.ops.compress import plan_compaction, plan_count
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import dense, within
from anygfx.compute.runtime.stream import Stream

_ONE_COUNT = dense((), dtypes.UINT64)


def compress(
    condition: Any, x: Any, axis: int | None = None, *, out: Any = None, stream: Stream | None = None
) -> array.Array:
    """The slices of `x` along `axis` for which `condition` is nonzero; with no axis, of the flattened `x`.

    `condition` has one axis, and counts as false past its end. The call waits for the result's size.
    """
    mask, source = on_common_device({"condition": condition, "x": x}, out, stream)
    if mask.ndim != 1:
        raise BadValue(f"condition has shape {mask.shape}; expected one axis")
    if axis is None or not source.ndim:
        source = reshaped(source, (source.size,), stream)
    axis = within("axis", 0 if axis is None else axis, source.ndim)
    length = source.shape[axis]
    if mask.size > length and _count(mask[length:], stream)[0]:
        raise BadIndex(
            f"condition is true past position {length - 1}; expected no more than x's {length} slices"
        )

    # Elements move directly. Whole slices, and results for the caller's array, go by their positions.
    direct = source.ndim == 1 and out is None
    count, marks = _count(mask[:length] if mask.size > length else mask, stream)
    layout = dense((count,), source.dtype if direct else dtypes.INT64)
    kept = array.Array._allocate(source.device, layout, source.device._stream_or_default(stream))
    if count:
        # The kernel needs only where the result starts, so one plan serves every count.
        start = kept._view(dense((1,), layout.dtype))
        _COMPACT((*marks, source if direct else None, start), (), (), stream)
    return kept if direct else TAKE((source, kept, out), (), (axis, "raise"), stream)[0]


def _count(mask: array.Array, stream: Stream | None) -> tuple[int, list[array.Array]]:
    if not mask.size:
        return 0, []
    bits, ends = _COUNT((mask, None), (), (), stream)
    return ends._view(_ONE_COUNT, ends.size - 1)._download().item(), [bits, ends]


def _plan_count(plan: Plan, condition: Tensor, out: None) -> tuple[Tensor, Tensor]:
    return plan_count(plan, condition)


def _plan_compaction(plan: Plan, bits: Tensor, ends: Tensor, x: Tensor | None, out: Tensor) -> tuple[Tensor]:
    plan_compaction(plan, x, bits, ends, out)
    return (out,)


_COUNT = Operation(_plan_count, ("condition", "out"), required=1)
_COMPACT = Operation(_plan_compaction, ("bits", "ends", "x", "out"), required=2)
