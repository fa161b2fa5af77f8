"""Copies and conversions on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anygfx._support.errors import BadValue
from anygfx.compute.array.call import Operation
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.stream import Stream

if TYPE_CHECKING:
    from anygfx.compute.array.array import Array


def _plan(plan: Plan, value: Tensor, destination: Tensor | None, dtype: DType) -> tuple[Tensor]:
    destination = destination or plan.result(value.shape, dtype)
    stretched = value.layout.broadcast(destination.shape)
    if stretched is None:
        raise BadValue(f"value has shape {value.shape}; expected one that broadcasts to {destination.shape}")
    plan_copy(plan, value.viewed(stretched), destination)
    return (destination,)


COPY = Operation(_plan, ("value", "the destination"), required=1)


def converted(source: Array, dtype: DType, stream: Stream | None) -> Array:
    result: Array = COPY((source, None), (), (dtype,), stream)[0]
    return result


def assign(destination: Array, value: Any) -> None:
    COPY((value, destination), (), (destination.dtype,), None)
