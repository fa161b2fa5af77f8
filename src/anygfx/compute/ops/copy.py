"""Copying between layouts and types."""

from anygfx.compute.ops.axes import Axis, Parameters, divide_up, shared_axes
from anygfx.compute.ops.plan import Plan, Tensor

_THREADS, _UNROLL = 256, 4


def plan_copy(plan: Plan, source: Tensor, destination: Tensor) -> None:
    count = destination.layout.size
    if not count:
        return
    # Ordered by the destination: caches absorb scattered reads better than scattered writes.
    axes = shared_axes(
        destination.shape, range(len(destination.shape)), [destination.strides, source.strides]
    )
    parameters = Parameters(source, destination)
    parameters.add_axes([Axis(length, strides[::-1]) for length, strides in axes])
    parameters.add(count)
    defines = {"WIDE_INDEX": parameters.wide, "RANK": len(axes), "THREADS": _THREADS, "UNROLL": _UNROLL}
    plan.launch(
        "copy",
        {**defines, "IN_TYPE": source.dtype, "OUT_TYPE": destination.dtype},
        divide_up(count, _THREADS * _UNROLL),
        _THREADS,
        (source, destination),
        parameters.packed(),
    )
