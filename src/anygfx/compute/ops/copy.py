"""Copying between layouts and types."""

from anygfx.compute.ops.expressions.graph import cast
from anygfx.compute.ops.expressions.nodes import Input, Value
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.expressions.views import laid_out
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.dtypes import DType


def converted_value(source: Value, dtype: DType) -> Value:
    """As a new array in C order."""
    return laid_out(cast(source, dtype))


def plan_copy(plan: Plan, source: Tensor, destination: Tensor) -> None:
    plan_store(plan, Input(source), destination)
