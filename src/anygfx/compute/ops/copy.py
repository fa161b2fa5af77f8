"""Copying between layouts and types."""

from anygfx.compute.ops.expressions.nodes import Input
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.plan import Plan, Tensor


def plan_copy(plan: Plan, source: Tensor, destination: Tensor) -> None:
    plan_store(plan, Input(source), destination)
