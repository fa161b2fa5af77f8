"""Products with many rows: the weights are unpacked a slab at a time, for the ordinary GEMM."""

from collections.abc import Iterator
from dataclasses import replace

from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.gemm.planner import plan_gemm
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.plan import ONE, Plan, Tensor
from anygfx.compute.ops.quantized.weights import Weights, plan_unpacking

SLAB_BYTES = 64 * 2**20
_LEAST_WIDTH = 8  # a word of codes
_WHOLE_TILES = 256


def plan_slabs(plan: Plan, x: Tensor, weights: Weights, bias: Tensor | None, out: Tensor) -> None:
    """out = x @ weights.T + bias, by slabs of outputs."""
    width = _slab_width(weights.outputs, weights.inputs * x.dtype.itemsize)
    workspace = plan.temporary((width, weights.inputs), x.dtype)
    for taken in _sharing_temporaries(plan, weights.outputs, width):
        part = out.indexed(..., taken)
        slab = workspace.indexed(slice(part.shape[1]))
        plan_unpacking(plan, weights.of_outputs(taken), slab)
        added = bias and bias.indexed(taken)
        added = added and added.viewed(added.layout._replace(shape=part.shape, strides=(0, *added.strides)))
        problem = Gemm.of(x, slab.viewed(slab.layout.permuted([1, 0])), added, part)
        plan_gemm(plan, replace(problem, beta=ONE) if bias else problem)


def plan_transposed_slabs(plan: Plan, gradient: Tensor, weights: Weights, out: Tensor) -> None:
    """out = gradient @ weights, by slabs of inputs, so that no sum spans two slabs."""
    width = _slab_width(weights.inputs, weights.outputs * gradient.dtype.itemsize)
    workspace = plan.temporary((weights.outputs, width), gradient.dtype)
    for taken in _sharing_temporaries(plan, weights.inputs, width):
        part = out.indexed(..., taken)
        slab = workspace.indexed(..., slice(part.shape[1]))
        plan_unpacking(plan, weights, slab, taken.start)
        plan_gemm(plan, Gemm.of(gradient, slab, None, part))


def _sharing_temporaries(plan: Plan, lines: int, width: int) -> Iterator[slice]:
    """The slabs. Whole ones are planned alike, so the GEMM of each gets the former one's temporaries."""
    slots, allocated, workspace_bytes = plan.slots, len(plan.allocations), plan.workspace_bytes
    for first in range(0, lines, width):
        former = plan.allocations[allocated:]
        if first + width <= lines:
            plan.slots, plan.workspace_bytes = slots, workspace_bytes
            del plan.allocations[allocated:]
        yield slice(first, first + width)
        assert plan.allocations[allocated : allocated + len(former)] == former


def _slab_width(lines: int, line_bytes: int) -> int:
    """The slabs are about equally wide, so that the last one fills the chip too."""
    most = max(SLAB_BYTES // max(line_bytes, 1), _LEAST_WIDTH)
    unit = _WHOLE_TILES if most >= _WHOLE_TILES else _LEAST_WIDTH
    slabs = divide_up(lines, most // unit * unit)
    return min(divide_up(lines, slabs * unit) * unit, lines)
