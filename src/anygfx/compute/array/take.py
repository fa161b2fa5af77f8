"""Choosing elements by their indices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from anygfx._support.errors import BadIndex, BadType, BadValue
from anygfx.compute.array.call import Operation
from anygfx.compute.array.operands import Inspectable, inspectable, on_common_device, reshaped
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.take import MODES, plan_index_range, plan_take, plan_take_along_axis
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import within
from anygfx.compute.runtime.stream import Stream

if TYPE_CHECKING:
    from anygfx.compute.array.array import Array


def take(
    x: Any,
    indices: Any,
    axis: int | None = None,
    *,
    mode: str = "raise",
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The slices of `x` along `axis` that `indices` name; with no axis, elements of the flattened `x`.

    An index out of range raises IndexError, so the call waits for indices that are on the GPU.
    The modes "wrap" and "clip" bring such an index into range, and never wait.
    """
    if not isinstance(mode, str) or mode not in MODES:
        raise BadValue(f"mode is {mode!r}; expected one of {', '.join(MODES)}")
    given = integers("indices", indices)
    source, positions = on_common_device({"x": x, "indices": given}, out, stream)
    if axis is None or not source.ndim:
        source = reshaped(source, (source.size,), stream)
    axis = within("axis", 0 if axis is None else axis, source.ndim)
    length = source.shape[axis]
    if mode == "raise" or not length:
        require_within("indices", given, -length, length, stream)
    result: Array = TAKE((source, positions, out), (), (axis, mode), stream)[0]
    return result


def take_along_axis(
    x: Any, indices: Any, axis: int = -1, *, out: Any = None, stream: Stream | None = None
) -> Array:
    """Each line of `x` along `axis`, at the positions in the same line of `indices`."""
    given = integers("indices", indices)
    source, positions = on_common_device({"x": x, "indices": given}, out, stream)
    axis = within("axis", axis, source.ndim)
    require_within("indices", given, -source.shape[axis], source.shape[axis], stream)
    result: Array = TAKE_ALONG_AXIS((source, positions, out), (), (axis,), stream)[0]
    return result


def integers(name: str, source: Any) -> Inspectable:
    given = inspectable(name, source)
    if not given.size and isinstance(source, list | tuple | range):
        return np.empty(given.shape, dtypes.INT64)
    if given.dtype.kind not in "iu":
        raise BadType(f"{name} has dtype {given.dtype}; expected integers")
    return given


def extremes(given: Inspectable, stream: Stream | None) -> tuple[int, int]:
    """The least and the greatest of some integers, or zeros if there are none."""
    if not given.size:
        return 0, 0
    few = given if isinstance(given, np.ndarray) else _RANGE((given, None), (), (), stream)[0].numpy()
    return int(few.min()), int(few.max())


def require_within(name: str, given: Inspectable, start: int, stop: int, stream: Stream | None) -> None:
    for value in extremes(given, stream) if given.size else ():
        if not start <= value < stop:
            expected = f"expected {start} to {stop - 1}" if stop else "there is nothing to choose from"
            raise BadIndex(f"{name} holds {value}, which is out of range: {expected}")


def _plan_take(
    plan: Plan, x: Tensor, indices: Tensor, out: Tensor | None, axis: int, mode: str
) -> tuple[Tensor]:
    out = plan.destination(out, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    plan_take(plan, x, indices, axis, out, mode)
    return (out,)


def _plan_along_axis(plan: Plan, x: Tensor, indices: Tensor, out: Tensor | None, axis: int) -> tuple[Tensor]:
    lines = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if len(indices.shape) != len(lines) or any(
        1 not in pair and pair[0] != pair[1] for pair in zip(lines, indices.shape, strict=True)
    ):
        raise BadValue(
            f"indices has shape {indices.shape}; expected one that broadcasts with x's {x.shape} "
            f"on every axis but {axis}"
        )
    out = plan.destination(out, np.broadcast_shapes(lines, indices.shape), x.dtype)
    plan_take_along_axis(plan, x, indices, axis, out)
    return (out,)


def _plan_range(plan: Plan, indices: Tensor, out: None) -> tuple[Tensor]:
    return (plan_index_range(plan, indices),)


TAKE = Operation(_plan_take, ("x", "indices", "out"), required=2)
TAKE_ALONG_AXIS = Operation(_plan_along_axis, ("x", "indices", "out"), required=2)
_RANGE = Operation(_plan_range, ("indices", "out"), required=1)
