"""Keeping the elements for which a condition holds.

The first half counts them, so that the host can allocate just the result; the second half moves them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from anygfx._support.errors import BadIndex, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.dispatch import require_values
from anygfx.compute.ops.axes import Parameters, divide_up
from anygfx.compute.ops.bounds import same_bits
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.case_data import DENSE, Operand, Storage, with_extremes
from anygfx.compute.ops.cases import Case, Trial, returning_trial, spelled
from anygfx.compute.ops.operands import on_common_device, reshaped
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.scan import plan_scan
from anygfx.compute.ops.take import TAKE, same_size
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.buffer import allocate, download, view_of
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import WIDEST_ACCESS, Shape, dense, within
from anygfx.compute.runtime.stream import Stream

_THREADS = 256
_PER_LANE = 16  # as in kernels/device/compress_count.hip


def _plan_count(plan: Plan, condition: Tensor, out: None) -> tuple[Tensor, Tensor]:
    """A non-empty vector's truths as bits, and the running count of those set, group by group."""
    (length,), (stride,) = condition.shape, condition.strides
    groups = divide_up(length, _PER_LANE * plan.chip.wave_size)
    parameters = Parameters(condition)
    parameters.add(length, stride, groups)
    bits = plan.result((groups * plan.chip.wave_size,), dtypes.UINT16)
    counts = plan.temporary((groups,), dtypes.UINT32)
    ends = plan.result((groups,), dtypes.UINT64)
    packed = stride == 1 and condition.layout.alignment == WIDEST_ACCESS
    unroll = 2 if packed and condition.dtype.itemsize == 1 else 1
    defines: Defines = {
        "CONDITION_TYPE": condition.dtype,
        "PACKED": packed,
        "THREADS": _THREADS,
        "UNROLL": unroll,
    }
    workgroups = divide_up(bits.layout.size, _THREADS * unroll)
    plan.launch("compress_count", defines, workgroups, _THREADS, (condition, bits, counts), parameters)
    plan_scan(plan, counts, 0, ends)
    return bits, ends


def _plan_compaction(plan: Plan, bits: Tensor, ends: Tensor, x: Tensor | None, out: Tensor) -> tuple[Tensor]:
    """Writes the kept elements of `x`, or with no `x` their positions, from the start of `out`."""
    (groups,), stride = ends.shape, x.strides[0] if x else 1
    parameters = Parameters(x, wide=bits.layout.size * _PER_LANE >= 2**31)
    parameters.add(groups, stride)
    defines: Defines = {
        "ELEMENT": same_size(out.dtype),
        "POSITIONS": x is None,
        "UNIT_STRIDE": stride == 1,
        "THREADS": _THREADS,
    }
    workgroups = divide_up(bits.layout.size, _THREADS)
    plan.launch("compress", defines, workgroups, _THREADS, (x, bits, ends, out), parameters)
    return (out,)


_ONE_COUNT = dense((), dtypes.UINT64)


def compress(
    condition: Any, x: Any, axis: int | None = None, *, out: Any = None, stream: Stream | None = None
) -> Array:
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
    mask = mask[:length] if mask.size > length else mask
    if source.ndim == 1 and out is None:
        return _compacted(mask, source, stream)
    return TAKE((source, true_positions(mask, stream), out), (), (axis, "raise"), stream)[0]


def true_positions(mask: Array, stream: Stream | None) -> Array:
    """The positions of a vector's nonzero elements. The call waits for their number."""
    return _compacted(mask, None, stream)


def _compacted(mask: Array, source: Array | None, stream: Stream | None) -> Array:
    count, marks = _count(mask, stream)
    layout = dense((count,), dtypes.INT64 if source is None else source.dtype)
    kept = allocate(Array, mask.device, layout, stream)
    if count:
        # The kernel needs only where the result starts, so one plan serves every count.
        _COMPACT((*marks, source, view_of(kept, dense((1,), layout.dtype))), (), (), stream)
    return kept


def _count(mask: Array, stream: Stream | None) -> tuple[int, list[Array]]:
    require_values("the size of what a mask selects")
    if not mask.size:
        return 0, []
    bits, ends = _COUNT((mask, None), (), (), stream)
    return download(view_of(ends, _ONE_COUNT, ends.size - 1)).item(), [bits, ends]


_COUNT = Operation(_plan_count, ("condition", "out"), required=1)
_COMPACT = Operation(_plan_compaction, ("bits", "ends", "x", "out"), required=2)


@dataclass(frozen=True)
class CompressCase(Case):
    operation = "compress"

    shape: Shape
    share: float  # the fraction of the slices that is kept
    axis: int = 0
    dtype: DType = dtypes.FLOAT32
    condition_type: DType = dtypes.BOOL
    condition: Storage = DENSE
    x: Storage = DENSE

    def describe(self) -> str:
        what = f"{self.share:.0%} of {self.dtype} {spelled(self.shape)} along axis {self.axis}"
        notes = self.condition.note("condition") + self.x.note("x")
        return "; ".join([f"{what}, by {self.condition_type}", *notes])

    def prepare(self, device: Device) -> Trial:
        generator = self.generator()
        x = Operand(device, with_extremes(generator, self.shape, self.dtype), self.x)
        kept = generator.random(self.shape[self.axis]) < self.share
        condition = Operand(device, np.where(kept, 6, 0).astype(self.condition_type), self.condition)
        return returning_trial(
            lambda: compress(condition.array, x.array, self.axis),
            lambda got: [same_bits("the result", got.numpy(), np.compress(kept, x.values, self.axis))],
        )


def _cases(compute_units: int) -> list[Case]:
    return [
        CompressCase((70_001,), 0.5),
        CompressCase((3001,), 1.0),
        CompressCase((3001,), 0.0),
        CompressCase((9000,), 0.05, 0, dtypes.INT16, dtypes.FLOAT32, Storage(step=2), Storage(step=-3)),
        CompressCase((100, 24), 0.7),
    ]


declare("compress", compress, cases=_cases)
