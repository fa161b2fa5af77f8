"""A product whose k is split among workgroups: the workspace for their sums, and adding those up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from anygfx.compute.ops.axes import Axis, Parameters, divide_up, per_access
from anygfx.compute.ops.gemm.destination import (
    generated_source,
    result_arguments,
    seen_by_results,
    vector_defines,
)
from anygfx.compute.ops.gemm.problem import OUT, C, Gemm
from anygfx.compute.ops.plan import ONE, ZERO, Plan, Tensor
from anygfx.compute.ops.reduce.plan import OPERATIONS, Reduction, plan_reduction
from anygfx.compute.ops.walk import WalkPolicy

_MOST_SERIAL_SPLITS = 16  # more are a reduction, in which several threads share each sum
_THREADS = 256
# The partial sums are few and in cache, so spreading them over the GPU matters more than wide reads.
_REDUCTION_POLICY = WalkPolicy(column_bytes=128, most_splits=1)


def into_partials(plan: Plan, problem: Gemm, splits: int) -> Gemm:
    """The product with its unscaled sums sent to a new workspace, whose first axis is the split of k."""
    shape = (splits, *(length for length, _ in reversed(problem.result_axes)))
    partials = plan.temporary(shape, problem.sum_type)
    dense = reversed(partials.strides)

    def packed(axes: Sequence[Axis]) -> list[Axis]:
        return [Axis(length, (*strides[:C], 0, next(dense))) for length, strides in axes]

    n, m, batch = packed(problem.n), packed(problem.m), packed(problem.batch)
    return replace(problem, c=None, out=partials, batch=batch, m=m, n=n, alpha=ONE, beta=ZERO, epilogue=None)


def plan_sum_of_partials(plan: Plan, problem: Gemm, partials: Tensor) -> None:
    """Adds the splits in a fixed order; atomics would make the bits differ from run to run."""
    if partials.shape[0] <= _MOST_SERIAL_SPLITS:
        _plan_serial_sum(plan, problem, partials)
    elif problem.epilogue:
        summed = into_partials(plan, problem, splits=1)
        _plan_reduction(plan, summed, partials)
        _plan_serial_sum(plan, problem, summed.out)
    else:
        _plan_reduction(plan, problem, partials)


def _plan_serial_sum(plan: Plan, problem: Gemm, partials: Tensor) -> None:
    axes, most = seen_by_results(problem, problem.result_axes), per_access(partials.layout)
    defines = {
        **problem.defines(),
        **vector_defines(problem, axes, most, most),
        "RANK": len(axes),
        "THREADS": _THREADS,
    }
    vector = defines["OUT_VECTOR"]
    assert isinstance(vector, int)
    parameters, vectors = (
        Parameters(partials, problem.c, *problem.destinations),
        problem.result_count // vector,
    )
    parameters.add_axes(axes, vector)
    parameters.add(vectors, partials.shape[0])
    arguments, source = [partials, *result_arguments(problem)], generated_source(problem, "gemm_sum")
    plan.launch(
        "gemm_sum", defines, divide_up(vectors, _THREADS), _THREADS, arguments, parameters, source=source
    )


def _plan_reduction(plan: Plan, problem: Gemm, partials: Tensor) -> None:
    def like_partials(tensor: Tensor | None, operand: int) -> Tensor | None:
        strides = (0, *(steps[operand] for _, steps in reversed(problem.result_axes)))
        return tensor and tensor.viewed(
            tensor.layout._replace(shape=(1, *partials.shape[1:]), strides=strides)
        )

    total, out, addend = problem.sum_type, like_partials(problem.out, OUT), like_partials(problem.c, C)
    reduction = Reduction(
        OPERATIONS["add"],
        partials,
        (0,),
        total,
        total,
        out,
        alpha=problem.alpha,
        beta=problem.beta,
        addend=addend,
    )
    plan_reduction(plan, reduction, _REDUCTION_POLICY)
