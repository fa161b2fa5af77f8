"""Stable sorting."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anygfx._support.errors import BadType
from anygfx.compute.array.call import Operation
from anygfx.compute.array.operands import on_common_device, reshaped
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.sort import plan_sort
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import as_integer, within
from anygfx.compute.runtime.stream import Stream

if TYPE_CHECKING:
    from anygfx.compute.array.array import Array


def sort(x: Any, axis: int | None = -1, *, out: Any = None, stream: Stream | None = None) -> Array:
    """In rising order along `axis`, or flattened for None. NaNs come last, and ties keep their order."""
    return _sort(x, axis, False, out, stream)


def argsort(x: Any, axis: int | None = -1, *, out: Any = None, stream: Stream | None = None) -> Array:
    """The positions from which `sort` takes its elements, as int64."""
    return _sort(x, axis, True, out, stream)


def _sort(x: Any, axis: int | None, wants_indices: bool, out: Any, stream: Stream | None) -> Array:
    if axis is None:
        (x,) = on_common_device({"x": x}, out, stream)
        x, axis = reshaped(x, (x.size,), stream), 0
    result: Array = SORT((x, out), (), (as_integer("axis", axis), wants_indices), stream)[0]
    return result


def _plan(plan: Plan, x: Tensor, out: Tensor | None, axis: int, wants_indices: bool) -> tuple[Tensor]:
    if x.dtype.kind == "c":
        raise BadType(f"x has dtype {x.dtype}, whose values have no order; expected a real type")
    axis = within("axis", axis, len(x.shape))
    out = plan.destination(out, x.shape, dtypes.INT64 if wants_indices else x.dtype)
    plan_sort(plan, x, axis, *((None, out) if wants_indices else (out, None)))
    return (out,)


SORT = Operation(_plan, ("x", "out"), required=1)
