"""Keeping the elements for which a condition holds.

The first half counts them, so that the host can allocate just the result; the second half moves them.
"""

from __future__ import annotations

from anygfx.compute.ops.axes import Parameters, divide_up
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.scan import plan_scan
from anygfx.compute.ops.take import same_size
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import WIDEST_ACCESS

_THREADS = 256
_PER_LANE = 16  # as in kernels/device/compress_count.hip


def plan_count(plan: Plan, condition: Tensor) -> tuple[Tensor, Tensor]:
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
    defines: dict[str, int | str | DType] = {
        "WIDE_INDEX": parameters.wide,
        "CONDITION_TYPE": condition.dtype,
        "PACKED": packed,
        "THREADS": _THREADS,
        "UNROLL": unroll,
    }
    workgroups = divide_up(bits.layout.size, _THREADS * unroll)
    plan.launch(
        "compress_count", defines, workgroups, _THREADS, (condition, bits, counts), parameters.packed()
    )
    plan_scan(plan, counts, 0, ends)
    return bits, ends


def plan_compaction(plan: Plan, x: Tensor | None, bits: Tensor, ends: Tensor, out: Tensor) -> None:
    """Writes the kept elements of `x`, or with no `x` their positions, from the start of `out`."""
    (groups,), stride = ends.shape, x.strides[0] if x else 1
    parameters = Parameters(x, wide=bits.layout.size * _PER_LANE >= 2**31)
    parameters.add(groups, stride)
    defines: dict[str, int | str | DType] = {
        "WIDE_INDEX": parameters.wide,
        "ELEMENT": same_size(out.dtype),
        "POSITIONS": x is None,
        "UNIT_STRIDE": stride == 1,
        "THREADS": _THREADS,
    }
    workgroups = divide_up(bits.layout.size, _THREADS)
    plan.launch("compress", defines, workgroups, _THREADS, (x, bits, ends, out), parameters.packed())
