"""Grouping positions by a label, for dynamic_partition and scatter_add."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.axes import Parameters, divide_up, per_access, shared_axes, widest_vector
from anygfx.compute.ops.bounds import Comparison, Values, same_bits
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.case_data import Operand, random_values, with_extremes
from anygfx.compute.ops.cases import Case, Input, Sample, SampleCase, Trial, returning_trial, spelled
from anygfx.compute.ops.elementwise.plan import is_same_kind
from anygfx.compute.ops.expressions import graph, nodes
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.operands import on_common_device, reshaped
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.sort import plan_sort
from anygfx.compute.ops.take import integers, plan_take, require_within
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.buffer import layout_of, view_of
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape, as_integer, within
from anygfx.compute.runtime.stream import Stream

_THREADS, _UNROLL = 256, 4
_LEAST_CHUNK_LOG2 = 6
_OUT, _X, _VALUES, _PARTIALS, _GROUP = range(5)  # kernels/device/fold_groups.hip's operands


class Groups(NamedTuple):
    keys: Tensor  # the labels, sorted
    order: Tensor  # their positions in C order; within a group, rising
    starts: Tensor  # where each group begins in those two, and where the last ends


def plan_groups(plan: Plan, labels: Tensor, count: int) -> Groups:
    """The labels lie from -count to count - 1; negative ones count from the end.

    A label of `count` belongs to no group.
    """
    size, key_type = labels.layout.size, dtypes.UINT32 if count < 2**32 else dtypes.UINT64
    unsorted = plan.temporary(labels.shape, key_type)
    from_start = graph.pointwise("from_start", graph.cast(nodes.Input(labels), dtypes.INT64), count)
    plan_store(plan, from_start, unsorted)

    groups = Groups(
        plan.temporary((size,), key_type),
        plan.temporary((size,), dtypes.INT64),
        plan.temporary((count + 1,), dtypes.INT64),
    )
    places = max(divide_up(count.bit_length(), 8), 1)
    plan_sort(plan, unsorted.viewed(groups.keys.layout), 0, groups.keys, groups.order, places)

    parameters = Parameters(groups.keys, groups.starts)
    parameters.add(size, count)
    defines: Defines = {"KEY_TYPE": key_type, "THREADS": _THREADS}
    workgroups = divide_up(count + 1, _THREADS)
    plan.launch("group_starts", defines, workgroups, _THREADS, (groups.keys, groups.starts), parameters)
    return groups


def _plan_scatter_add(
    plan: Plan, x: Tensor, indices: Tensor, values: Tensor, given: Tensor | None, axis: int
) -> tuple[Tensor]:
    out = plan.destination(given, x.shape, x.dtype)
    plan_accumulation(plan, x, indices, values, out, axis)
    return (out,)


def plan_accumulation(
    plan: Plan, x: Tensor, indices: Tensor, values: Tensor, out: Tensor, axis: int, formula: str = "add"
) -> None:
    """`values` is shaped as `x`, but with one slice along `axis` for each of the indices in C order."""
    if not out.layout.size:
        return
    groups, count = plan_groups(plan, indices, x.shape[axis]), indices.layout.size
    # With chunks of about the square root of the count, no thread adds more than a few times that many terms.
    chunk_log2 = max(math.isqrt(count).bit_length() - 1, _LEAST_CHUNK_LOG2)
    shape = (*x.shape[:axis], count >> chunk_log2, *x.shape[axis + 1 :])
    partials = plan.temporary(shape, dtypes.widened(out.dtype), out.layout.memory_order())
    tensors = (out, x, values, partials)

    def launch(shape: tuple[int, ...], chunks: bool) -> None:
        # The kernel itself steps along the indexed axis of the values and of the partial sums.
        across = [(*tensor.strides[:axis], 0, *tensor.strides[axis + 1 :]) for tensor in (values, partials)]
        group = tuple(int(other == axis) for other in range(len(shape)))
        strides = [partials.strides if chunks else out.strides, None if chunks else x.strides, *across, group]
        axes = inner, *outer = shared_axes(shape, range(len(shape)), strides)
        outer.append(inner._replace(strides=tuple(tensor.strides[axis] for tensor in tensors)))
        vector = per_access(partials.layout)
        for operand in (_VALUES, _PARTIALS) if chunks else (_OUT, _VALUES, _PARTIALS):
            vector = widest_vector(tensors[operand].layout, operand, inner, outer, vector)
        vectors = math.prod(shape) // vector
        parameters = Parameters(*tensors, groups.order)
        parameters.add_axes(axes, vector)
        parameters.add(vectors, values.strides[axis], partials.strides[axis], chunk_log2)
        defines: Defines = {
            "FORMULA": formula,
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
        plan.launch("fold_groups", defines, workgroups, _THREADS, (*tensors, *groups), parameters)

    if partials.layout.size:
        launch(partials.shape, chunks=True)
    launch(out.shape, chunks=False)


def dynamic_partition(
    x: Any, labels: Any, count: int, *, out: Any = None, stream: Stream | None = None
) -> list[Array]:
    """`[x[labels == i] for i in range(count)]`, as in TensorFlow. The shape of `labels` begins that of `x`.

    The parts are consecutive views of one new array, or of `out`. The call waits for their sizes.
    """
    if (count := as_integer("count", count)) < 1:
        raise BadValue(f"count is {count}; expected at least 1")
    given = integers("labels", labels)
    source, placed = on_common_device({"x": x, "labels": given}, out, stream)
    if source.shape[: given.ndim] != given.shape:
        raise BadValue(f"labels has shape {given.shape}; expected the first lengths of x's {source.shape}")
    require_within("labels", given, 0, count, stream)
    source = reshaped(source, (given.size, *source.shape[given.ndim :]), stream)
    whole, starts = PARTITION((source, placed, out), (), (count,), stream)
    return [whole[start:end] for start, end in itertools.pairwise(starts.numpy().tolist())]


def scatter_add(
    x: Any, indices: Any, values: Any, axis: int = 0, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """`x`, with each slice of `values` added to the slice along `axis` that its index names.

    This is the gradient of `take`, and `values` broadcasts to the shape of `take(x, indices, axis)`.
    Repeated indices add up in a fixed order, so every run gives the same bits.
    """
    given = integers("indices", indices)
    source, positions, terms = on_common_device({"x": x, "indices": given, "values": values}, out, stream)
    axis = within("axis", axis, source.ndim)
    before, after = source.shape[:axis], source.shape[axis + 1 :]
    stretched = layout_of(terms).broadcast(shape := (*before, *given.shape, *after))
    if stretched is None:
        raise BadValue(f"values has shape {terms.shape}; expected one that broadcasts to {shape}")
    if not is_same_kind(terms.dtype, source.dtype):
        raise BadType(f"values has dtype {terms.dtype}; expected one that can be added to x's {source.dtype}")
    require_within("indices", given, -source.shape[axis], source.shape[axis], stream)
    terms = reshaped(view_of(terms, stretched), (*before, given.size, *after), stream)
    return SCATTER_ADD((source, positions, terms, out), (), (axis,), stream)[0]


def _plan_partition(
    plan: Plan, x: Tensor, labels: Tensor, out: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    out = plan.destination(out, x.shape, x.dtype)
    groups = plan_groups(plan, labels, count)
    plan_take(plan, x, groups.order, out, 0, "raise")
    return out, groups.starts


PARTITION = Operation(_plan_partition, ("x", "labels", "out"), required=2)
SCATTER_ADD = Operation(_plan_scatter_add, ("x", "indices", "values", "out"), required=3, in_place=(0,))


def scatter_add_case(shape: Shape, count: int, axis: int = 0, dtype: DType = dtypes.FLOAT32) -> Case:
    """Small integers, so that the sums are exact and show a single lost term. Half go to one slice."""

    def draw_indices(generator: np.random.Generator, *_: object) -> Values:
        indices = generator.integers(-shape[axis], shape[axis], count)
        return np.where(generator.random(count) < 0.5, shape[axis] // 2, indices)

    def reference(x: Values, indices: Values, values: Values, axis: int) -> Values:
        sums = x.astype(dtypes.widened(dtype))
        np.add.at(sums.swapaxes(0, axis), indices, values.astype(sums.dtype).swapaxes(0, axis))
        return sums.astype(dtype)

    x = Input(shape, dtype, draw=partial(random_values, whole=True))
    values = x._replace(shape=(*shape[:axis], count, *shape[axis + 1 :]))
    sample = Sample(x, Input((count,), dtypes.INT64, draw=draw_indices), values, axis)
    title = f"scatter_add of {count} slices to {dtype} {spelled(shape)} along axis {axis}"
    return SampleCase("take", scatter_add, reference, sample, title)


@dataclass(frozen=True)
class PartitionCase(Case):
    operation = "dynamic_partition"

    shape: Shape
    label_axes: int
    count: int
    dtype: DType = dtypes.FLOAT32

    def describe(self) -> str:
        labels = f"{spelled(self.shape[: self.label_axes])} int64 labels"
        return f"{self.dtype} {spelled(self.shape)} into {self.count} parts by {labels}"

    def prepare(self, device: Device) -> Trial:
        generator = self.generator()
        x = Operand(device, with_extremes(generator, self.shape, self.dtype))
        labels = Operand(device, generator.integers(0, self.count, self.shape[: self.label_axes]))

        def check(parts: list[Array]) -> Iterator[Comparison]:
            for label, part in zip(range(self.count), parts, strict=True):
                yield same_bits(f"part {label}", part.numpy(), x.values[labels.values == label])

        return returning_trial(lambda: dynamic_partition(x.array, labels.array, self.count), check)


declare(
    "dynamic_partition",
    dynamic_partition,
    cases=lambda _: [PartitionCase((9, 20, 24), 2, 3), PartitionCase((5000, 8), 1, 300)],
)
declare(
    "scatter_add",
    scatter_add,
    cases=lambda _: [scatter_add_case((40, 12), 700), scatter_add_case((3, 300), 5000, 1, dtypes.FLOAT16)],
    suite="take",
)
