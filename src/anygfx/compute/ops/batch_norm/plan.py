"""Batch normalisation, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from anygfx.compute.ops.axes import Parameters, count_of, kept_shape, shared_axes
from anygfx.compute.ops.plan import Defines, Plan, Scalar, Tensor
from anygfx.compute.ops.walk import Walk, WalkPolicy, plan_walk
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape

# Splitting a channel costs a second launch, and a second read from memory instead of cache.
FORWARD_POLICY = WalkPolicy(unroll=8, column_bytes=128, fills=4, unsplit_fills=0.3)
BACKWARD_POLICY = replace(FORWARD_POLICY, unroll=4)


@dataclass(frozen=True)
class BatchNorm:
    """`x`, and the axes that each statistic is taken over. Per-channel tensors have x's rank."""

    x: Tensor
    axes: Shape
    training: bool
    epsilon: Scalar | float

    @property
    def statistics_type(self) -> DType:
        return dtypes.widened(self.x.dtype)

    @property
    def channel_shape(self) -> Shape:
        return kept_shape(self.x.shape, self.axes)


@dataclass(frozen=True)
class Forward:
    momentum: Scalar | float = 0.0
    y: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None
    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    saved_mean: Tensor | None = None
    saved_inv_std: Tensor | None = None  # laid out as saved_mean
    saved_var: Tensor | None = None  # likewise


@dataclass(frozen=True)
class Backward:
    dy: Tensor
    dx: Tensor
    weight: Tensor | None
    mean: Tensor
    spread: Tensor  # in training the inverse deviation, else the variance
    grad_weight: Tensor
    grad_bias: Tensor  # laid out as grad_weight


def plan_forward(plan: Plan, problem: BatchNorm, job: Forward) -> None:
    x, y, affine = problem.x, job.y, job.weight or job.bias
    channels = (job.weight, job.bias, job.running_mean, job.running_var, job.saved_mean)
    walk = _walk(plan, problem, (x, y), channels, FORWARD_POLICY, merges=problem.training)
    defines: Defines = {
        "WEIGHT_TYPE": affine.dtype if affine else problem.statistics_type,
        "RUNNING_TYPE": job.running_mean.dtype if job.running_mean else problem.statistics_type,
        "Y_PACKED": y is None or walk.is_packed(y.layout, 1),
    }
    tensors, scalars = (x, y, *channels, job.saved_inv_std, job.saved_var), (job.momentum, problem.epsilon)
    moments = 3 if problem.training else 0
    _launch(plan, "batch_norm_forward", problem, walk, defines, tensors, scalars, moments, y is not None)


def plan_backward(plan: Plan, problem: BatchNorm, job: Backward) -> None:
    data, channels = (problem.x, job.dy, job.dx), (job.weight, job.mean, job.spread, job.grad_weight)
    walk = _walk(plan, problem, data, channels, BACKWARD_POLICY, merges=True)
    defines: Defines = {
        "WEIGHT_TYPE": job.grad_weight.dtype,
        "RUNNING_TYPE": job.mean.dtype,
        "DY_PACKED": walk.is_packed(job.dy.layout, 1),
        "DX_PACKED": walk.is_packed(job.dx.layout, 2),
    }
    tensors, scalars = (*data, *channels, job.grad_bias), (problem.epsilon,)
    _launch(plan, "batch_norm_backward", problem, walk, defines, tensors, scalars, totals=2, all_apply=True)


def _walk(
    plan: Plan,
    problem: BatchNorm,
    data: Sequence[Tensor | None],
    channels: Sequence[Tensor | None],
    policy: WalkPolicy,
    merges: bool,
) -> Walk:
    shape = problem.x.shape
    kept_axes = [axis for axis in range(len(shape)) if axis not in problem.axes]
    kept = shared_axes(shape, kept_axes, [tensor and tensor.strides for tensor in (*data, *channels)])
    reduced = shared_axes(shape, problem.axes, [tensor and tensor.strides for tensor in data])
    if merges:
        # Every workgroup reads all the partial totals of its channels, which must stay small beside its data.
        policy = replace(policy, most_splits=max(math.isqrt(count_of(reduced) // 8), 1))
    return plan_walk(plan.chip, problem.x.layout, kept, reduced, policy)


def _launch(
    plan: Plan,
    kernel: str,
    problem: BatchNorm,
    walk: Walk,
    defines: Defines,
    tensors: Sequence[Tensor | None],
    scalars: Sequence[Scalar | float],
    totals: int,
    all_apply: bool,
) -> None:
    """`totals` numbers are gathered per channel. Without `all_apply`, only statistics are wanted."""

    def launch(workgroups: int, partials: Tensor | None, gathers: bool, applies: bool) -> None:
        parameters = Parameters(*tensors, partials)
        walk.add_to(parameters)
        parameters.add(workgroups, count_of(walk.reduced))
        constants = {
            **defines,
            **walk.defines(),
            "DATA_TYPE": problem.x.dtype,
            "SUM_TYPE": problem.statistics_type,
            "TRAINING": problem.training,
            "GATHERS": gathers,
            "APPLIES": applies,
        }
        plan.launch(kernel, constants, workgroups, walk.threads, (*tensors, partials, *scalars), parameters)

    if not walk.workgroups:
        return
    if walk.splits == 1 or not totals:
        launch(walk.workgroups, None, gathers=True, applies=True)
    else:
        partials = plan.temporary((walk.splits, count_of(walk.kept), totals), problem.statistics_type)
        launch(walk.workgroups, partials, gathers=True, applies=False)
        launch(walk.workgroups if all_apply else walk.tiles, partials, gathers=False, applies=True)
