"""Grouping positions by a label, for dynamic_partition and scatter_add."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygfx.compute.ops.axes import Parameters, divide_up, per_access, shared_axes, widest_vector
from anygfx.compute.ops.elementwise import Immediate, Signature, plan_elementwise
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.scan import sum_dtype
from anygfx.compute.ops.sort import plan_sort
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType

_THREADS, _UNROLL = 256, 4
_LEAST_CHUNK_LOG2 = 6
_OUT, _X, _VALUES, _PARTIALS, _GROUP = range(5)  # kernels/device/sum_groups.hip's operands


class Groups(NamedTuple):
    keys: Tensor  # the labels, sorted
    order: Tensor  # their positions in C order; within a group, rising
    starts: Tensor  # where each group begins in those two, and where the last ends


def plan_groups(plan: Plan, labels: Tensor, count: int) -> Groups:
    """The labels lie from -count to count - 1; negative ones count from the end."""
    size, key_type = labels.layout.size, dtypes.UINT32 if count <= 2**32 else dtypes.UINT64
    unsorted = plan.temporary(labels.shape, key_type)
    from_start = Signature("from_start", (dtypes.INT64, dtypes.INT64), key_type)
    plan_elementwise(plan, from_start, [labels, Immediate(dtypes.INT64, count)], unsorted)

    groups = Groups(
        plan.temporary((size,), key_type),
        plan.temporary((size,), dtypes.INT64),
        plan.temporary((count + 1,), dtypes.INT64),
    )
    places = max(divide_up((count - 1).bit_length(), 8), 1)
    plan_sort(plan, unsorted.viewed(groups.keys.layout), 0, groups.keys, groups.order, places)

    parameters = Parameters(groups.keys, groups.starts)
    parameters.add(size, count)
    plan.launch(
        "group_starts",
        {"WIDE_INDEX": parameters.wide, "KEY_TYPE": key_type, "THREADS": _THREADS},
        divide_up(count + 1, _THREADS),
        _THREADS,
        (groups.keys, groups.starts),
        parameters.packed(),
    )
    return groups


def plan_scatter_add(plan: Plan, x: Tensor, indices: Tensor, values: Tensor, axis: int, out: Tensor) -> None:
    """`values` is shaped as `x`, but with one slice along `axis` for each of the indices in C order."""
    if not out.layout.size:
        return
    groups, count = plan_groups(plan, indices, x.shape[axis]), indices.layout.size
    # With chunks of about the square root of the count, no thread adds more than a few times that many terms.
    chunk_log2 = max(math.isqrt(count).bit_length() - 1, _LEAST_CHUNK_LOG2)
    shape = (*x.shape[:axis], count >> chunk_log2, *x.shape[axis + 1 :])
    partials = plan.temporary(shape, sum_dtype(out.dtype), out.layout.memory_order())
    tensors = (out, x, values, partials)

    def launch(shape: tuple[int, ...], chunks: bool) -> None:
        # The kernel itself steps along the indexed axis of the values and of the partial sums.
        across = [(*each.strides[:axis], 0, *each.strides[axis + 1 :]) for each in (values, partials)]
        group = tuple(int(each == axis) for each in range(len(shape)))
        strides = [partials.strides if chunks else out.strides, None if chunks else x.strides, *across, group]
        axes = inner, *outer = shared_axes(shape, range(len(shape)), strides)
        outer.append(inner._replace(strides=tuple(each.strides[axis] for each in tensors)))
        vector = per_access(partials.layout)
        for operand in (_VALUES, _PARTIALS) if chunks else (_OUT, _VALUES, _PARTIALS):
            vector = widest_vector(tensors[operand].layout, operand, inner, outer, vector)
        vectors = math.prod(shape) // vector
        parameters = Parameters(*tensors, groups.order)
        parameters.add_axes(axes, vector)
        parameters.add(vectors, values.strides[axis], partials.strides[axis], chunk_log2)
        defines: dict[str, int | str | DType] = {
            "WIDE_INDEX": parameters.wide,
            "CHUNKS": chunks,
            "OUT_TYPE": out.dtype,
            "VALUE_TYPE": values.dtype,
            "SUM_TYPE": partials.dtype,
            "KEY_TYPE": groups.keys.dtype,
            "RANK": len(axes),
            "THREADS": _THREADS,
            "VECTOR": vector,
            "UNROLL": _UNROLL,
        }
        workgroups = divide_up(vectors, _THREADS)
        plan.launch("sum_groups", defines, workgroups, _THREADS, (*tensors, *groups), parameters.packed())

    if partials.layout.size:
        launch(partials.shape, chunks=True)
    launch(out.shape, chunks=False)
