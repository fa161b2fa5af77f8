"""Running sums."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.call import Operation
from anygfx.compute.ops.elementwise import plan_clear
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.reduce import result_dtype
from anygfx.compute.ops.scan import plan_scan
from anygfx.compute.runtime.dtypes import DType, as_dtype
from anygfx.compute.runtime.layout import as_integer, within
from anygfx.compute.runtime.stream import Stream

if TYPE_CHECKING:
    from anygfx.compute.array.array import Array


def cumulative_sum(
    x: Any,
    axis: int | None = None,
    *,
    dtype: Any = None,
    include_initial: bool = False,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The running sums along `axis`, after a zero with `include_initial`. Every run gives the same bits.

    Integers give int64 or uint64; 16-bit floats are summed in float32.
    """
    options = (
        None if axis is None else as_integer("axis", axis),
        None if dtype is None else as_dtype("dtype", dtype),
        bool(include_initial),
    )
    result: Array = SCAN((x, out), (), options, stream)[0]
    return result


def _plan(
    plan: Plan, x: Tensor, out: Tensor | None, axis: int | None, dtype: DType | None, include_initial: bool
) -> tuple[Tensor]:
    if axis is None and len(x.shape) > 1:
        raise BadValue(f"axis is None; expected an axis of x, which has shape {x.shape}")
    x = x if x.shape else x.indexed(None)
    axis = within("axis", axis or 0, len(x.shape))
    dtype = result_dtype("add", x.dtype) if dtype is None else dtype
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise BadType(f"dtype {dtype} would drop the imaginary parts of x; expected a complex type")
    shape = (*x.shape[:axis], x.shape[axis] + include_initial, *x.shape[axis + 1 :])
    out = plan.destination(out, shape, dtype)
    if include_initial:
        plan_clear(plan, out.indexed(*[slice(None)] * axis, 0))
    plan_scan(plan, x, axis, out)
    return (out,)


SCAN = Operation(_plan, ("x", "out"), required=1, in_place=(0,))
