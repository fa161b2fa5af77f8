"""Gathering along an axis, and finding the range of the indices beforehand."""

from __future__ import annotations

from anygfx.compute.ops.axes import Parameters, divide_up, per_access, shared_axes, widest_vector
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType

MODES = ("raise", "wrap", "clip")
_THREADS, _UNROLL = 256, 4
_MOST_RANGES = 1024


def same_size(dtype: DType) -> DType:
    """Kernels that only move elements are compiled once for each size."""
    return dtype if dtype.itemsize > 8 else dtypes.as_dtype("dtype", f"u{dtype.itemsize}")


def plan_take(plan: Plan, x: Tensor, indices: Tensor, axis: int, out: Tensor, mode: str = "raise") -> None:
    """The axes of `indices` take the place of x's `axis`."""
    before, after = x.strides[:axis], x.strides[axis + 1 :]
    x_strides = (*before, *[0] * len(indices.shape), *after)
    index_strides = (*[0] * len(before), *indices.strides, *[0] * len(after))
    _launch(plan, x, indices, axis, out, mode, [out.strides, x_strides, index_strides])


def plan_take_along_axis(plan: Plan, x: Tensor, indices: Tensor, axis: int, out: Tensor) -> None:
    """All three have one rank. An axis of length 1 has a stride of 0, and so broadcasts."""
    x_strides = (*x.strides[:axis], 0, *x.strides[axis + 1 :])
    _launch(plan, x, indices, axis, out, "raise", [out.strides, x_strides, indices.strides])


def _launch(
    plan: Plan, x: Tensor, indices: Tensor, axis: int, out: Tensor, mode: str, strides: list[tuple[int, ...]]
) -> None:
    if not out.layout.size:
        return
    axes = inner, *outer = shared_axes(out.shape, range(len(out.shape)), strides)
    vector = 1
    if inner.strides[2] == 0:
        gathered = inner._replace(strides=(0, x.strides[axis], 0))
        vector = widest_vector(out.layout, 0, inner, outer, per_access(out.layout))
        vector = widest_vector(x.layout, 1, inner, [*outer, gathered], vector)
    vectors = out.layout.size // vector
    parameters = Parameters(x, indices, out)
    parameters.add_axes(axes, vector)
    parameters.add(vectors, x.shape[axis], x.strides[axis])
    defines: dict[str, int | str | DType] = {
        "WIDE_INDEX": parameters.wide,
        "ELEMENT": same_size(x.dtype),
        "INDEX_TYPE": indices.dtype,
        "MODE": mode,
        "RANK": len(axes),
        "THREADS": _THREADS,
        "VECTOR": vector,
        "UNROLL": _UNROLL,
    }
    workgroups = divide_up(vectors, _THREADS * _UNROLL)
    plan.launch("take", defines, workgroups, _THREADS, (x, indices, out), parameters.packed())


def plan_index_range(plan: Plan, indices: Tensor) -> Tensor:
    """A few rows of (least, greatest), which between them cover all of `indices`, at least one."""
    count, widened = indices.layout.size, dtypes.widened(indices.dtype)
    axes = shared_axes(indices.shape, range(len(indices.shape)), [indices.strides])
    workgroups = min(divide_up(count, _THREADS * _UNROLL), _MOST_RANGES)
    ranges = plan.result((workgroups, 2), widened)
    parameters = Parameters(indices)
    parameters.add_axes(axes)
    parameters.add(count, workgroups * _THREADS * _UNROLL)
    defines: dict[str, int | str | DType] = {
        "WIDE_INDEX": parameters.wide,
        "INDEX_TYPE": indices.dtype,
        "WIDENED_TYPE": widened,
        "RANK": len(axes),
        "THREADS": _THREADS,
        "UNROLL": _UNROLL,
    }
    plan.launch("index_range", defines, workgroups, _THREADS, (indices, ranges), parameters.packed())
    return ranges
