"""Sending slices to the groups that labels name."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.call import Operation
from anygfx.compute.array.operands import on_common_device, reshaped
from anygfx.compute.array.take import integers, require_within
from anygfx.compute.ops.elementwise import is_same_kind
from anygfx.compute.ops.groups import plan_groups, plan_scatter_add
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.take import plan_take
from anygfx.compute.runtime.layout import as_integer, within
from anygfx.compute.runtime.stream import Stream

if TYPE_CHECKING:
    from anygfx.compute.array.array import Array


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
    stretched = terms._layout.broadcast(shape := (*before, *given.shape, *after))
    if stretched is None:
        raise BadValue(f"values has shape {terms.shape}; expected one that broadcasts to {shape}")
    if not is_same_kind(terms.dtype, source.dtype):
        raise BadType(f"values has dtype {terms.dtype}; expected one that can be added to x's {source.dtype}")
    require_within("indices", given, -source.shape[axis], source.shape[axis], stream)
    terms = reshaped(terms._view(stretched), (*before, given.size, *after), stream)
    result: Array = SCATTER_ADD((source, positions, terms, out), (), (axis,), stream)[0]
    return result


def _plan_partition(
    plan: Plan, x: Tensor, labels: Tensor, out: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    out = plan.destination(out, x.shape, x.dtype)
    groups = plan_groups(plan, labels, count)
    plan_take(plan, x, groups.order, 0, out)
    return out, groups.starts


def _plan_scatter_add(
    plan: Plan, x: Tensor, indices: Tensor, values: Tensor, out: Tensor | None, axis: int
) -> tuple[Tensor]:
    out = plan.destination(out, x.shape, x.dtype)
    plan_scatter_add(plan, x, indices, values, axis, out)
    return (out,)


PARTITION = Operation(_plan_partition, ("x", "labels", "out"), required=2)
SCATTER_ADD = Operation(_plan_scatter_add, ("x", "indices", "values", "out"), required=3, in_place=(0,))
