"""Copying between layouts and types."""

from anygfx.compute.ops.axes import Axis, Parameters, divide_up, shared_axes
from anygfx.compute.ops.plan import Defines, Plan, Tensor

_THREADS, _UNROLL = 256, 4


def plan_copy(plan: Plan, source: Tensor, destination: Tensor) -> None:
    shape, count = destination.shape, destination.layout.size
    if not count:
        return
    # Ordered by the destination: caches absorb scattered reads better than scattered writes.
    axes = shared_axes(shape, range(len(shape)), [destination.strides, source.strides])
    parameters = Parameters(source, destination)
    parameters.add_axes([Axis(length, strides[::-1]) for length, strides in axes])
    parameters.add(count)
    defines: Defines = {"RANK": len(axes), "THREADS": _THREADS, "UNROLL": _UNROLL}
    defines |= {"IN_TYPE": source.dtype, "OUT_TYPE": destination.dtype}
    workgroups = divide_up(count, _THREADS * _UNROLL)
    plan.launch("copy", defines, workgroups, _THREADS, (source, destination), parameters)
