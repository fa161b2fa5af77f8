"""Launches the sliding-window kernels, which are for depthwise convolution and others with few results."""

from __future__ import annotations

import math

from anygfx.compute.ops.axes import (
    NARROW_LIMIT,
    Axis,
    Parameters,
    count_of,
    divide_up,
    power_of_two_above,
    reach_of,
)
from anygfx.compute.ops.conv.patches import Patch, Sliding, registers, vector_along
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.reduce.plan import OPERATIONS, Reduction, plan_reduction
from anygfx.compute.ops.walk import WalkPolicy
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip

_THREADS = 128
_GROUP_LANES = (32, 16, 8, 4, 2, 1)
_LEAST_LINE_BYTES = 32  # that neighbouring threads read of one pixel
_MOST_PIXELS_OF_A_SMALL_PLANE = 64
_MOST_REGISTERS_FOR_FOUR = 128  # workgroups in a unit
_STAGED_BYTES = 13 * 1024
_MOST_STAGED_INPUTS = 16
_AMD_WORKGROUPS_PER_UNIT = 4
_REDUCTION_POLICY = WalkPolicy(column_bytes=128, most_splits=1)


def plan_sliding(plan: Plan, problem: Sliding, patch: Patch) -> None:
    (_plan_filter if problem.computes_filter else _plan_result)(plan, problem, patch)


def _plan_result(plan: Plan, problem: Sliding, patch: Patch) -> None:
    image, taps, result, bias = problem.image, problem.filter, problem.result, problem.bias
    _, outputs, inputs, height, width = taps.shape
    lane_bytes = patch.groups * problem.outputs * height * width * dtypes.widened(image.dtype).itemsize
    lanes = _group_lanes(problem, patch, max(_STAGED_BYTES // lane_bytes, 1), joins_planes=True)
    most_staged = min(max(_STAGED_BYTES // (lane_bytes * lanes), 1), _MOST_STAGED_INPUTS)
    patch_lanes = _THREADS // lanes
    workgroups = [
        Axis(divide_up(problem.groups, lanes * patch.groups), (lanes * patch.groups, 0, 0)),
        Axis(outputs // problem.outputs, (0, problem.outputs, 0)),
        Axis(divide_up(math.prod(problem.counts(patch)), patch_lanes), (0, 0, patch_lanes)),
    ]
    parameters = _parameters(problem, patch, taps)
    parameters.add_axes(workgroups)
    parameters.add(image.strides[2], result.strides[2], *(bias.strides if bias else (0, 0)), *taps.strides)
    defines = _defines(problem, patch, lanes) | {
        "OUTPUTS": problem.outputs,
        "INPUTS": inputs,
        "STAGED_INPUTS": max(count for count in range(1, most_staged + 1) if inputs % count == 0),
        "RESULT_PACKED": vector_along(result, 1, patch.groups) == patch.groups,
    }
    plan.launch(
        "sliding_window", defines, count_of(workgroups), _THREADS, (image, taps, bias, result), parameters
    )


def _plan_filter(plan: Plan, problem: Sliding, patch: Patch) -> None:
    image, result, total = problem.image, problem.result, dtypes.widened(problem.image.dtype)
    groups, outputs, inputs, height, _ = problem.filter.shape
    # By the timing model, joining planes costs AMD's chips up to a fifth here.
    lanes = _group_lanes(problem, patch, _THREADS, joins_planes=plan.chip.target is None)
    count = math.prod(problem.counts(patch))
    own_groups, patch_lanes = lanes * patch.groups, _THREADS // lanes
    parts = divide_up(groups, own_groups) * outputs * inputs * height // problem.tap_rows
    per_unit, occupancy = _residence(problem, patch, plan.chip)
    wanted = max(plan.chip.compute_units * per_unit // parts, 1)
    per_split = divide_up(count, wanted * patch_lanes) * patch_lanes
    splits = divide_up(count, per_split)

    sums = whole = problem.filter.indexed(None)
    if splits > 1:
        order = (0, 2, 3, 4, 5, 1) if problem.is_channels_last else None
        sums = plan.temporary((splits, *problem.filter.shape), total, order)
    by_split, by_group, by_output, by_input, by_y, by_x = sums.strides
    workgroups = [
        Axis(height // problem.tap_rows, (0, 0, by_y, 0, problem.slides[0].dilation, 0)),
        Axis(outputs, (0, result.strides[2], by_output, 0, 0, 0)),
        Axis(inputs, (image.strides[2], 0, by_input, 0, 0, 0)),
        Axis(divide_up(groups, own_groups), (0, 0, 0, own_groups, 0, 0)),
        Axis(splits, (0, 0, by_split, 0, 0, per_split)),
    ]
    parameters = _parameters(problem, patch, sums)
    parameters.add_axes(workgroups)
    parameters.add(per_split, by_group, by_y, by_x)
    defines: Defines = {
        **_defines(problem, patch, lanes),
        "OUT_TYPE": sums.dtype,
        "OCCUPANCY": occupancy,
        "RAGGED": problem.is_ragged(patch),
    }
    plan.launch(
        "sliding_window_filter", defines, count_of(workgroups), _THREADS, (image, result, sums), parameters
    )
    if splits > 1:
        plan_reduction(plan, Reduction(OPERATIONS["add"], sums, (0,), total, total, whole), _REDUCTION_POLICY)


def _residence(problem: Sliding, patch: Patch, chip: Chip) -> tuple[int, int]:
    """The workgroups of a filter's gradient that each unit gets, and the kernel's bound, which may be 0."""
    if chip.target:
        return _AMD_WORKGROUPS_PER_UNIT, 0
    # Left to itself, ptxas saves registers by waiting for one load before the next.
    if problem.is_channels_last:
        return 2, 2
    return 3 if registers(problem, patch) > _MOST_REGISTERS_FOR_FOUR else 6, 0


def _group_lanes(problem: Sliding, patch: Patch, most: int, joins_planes: bool) -> int:
    """How many of a workgroup's threads differ in their groups. The others differ in their patches."""
    threads = problem.groups // patch.groups
    most = min(most, power_of_two_above(threads))
    allowed = [lanes for lanes in _GROUP_LANES if lanes <= most]
    if not problem.is_channels_last:
        across, down, batch = problem.counts(patch)
        # A small plane shares its cache lines with the next group's, so a wave should take both.
        is_small = math.prod(problem.result.shape[3:]) <= _MOST_PIXELS_OF_A_SMALL_PLANE
        joins = joins_planes and is_small and problem.groups >= _GROUP_LANES[0]
        patches = across * down * (1 if joins else batch)
        return min(allowed[0], max(_THREADS // power_of_two_above(patches), 1))
    lane_bytes = patch.groups * problem.image.dtype.itemsize
    wide_enough = [lanes for lanes in allowed if lanes * lane_bytes >= _LEAST_LINE_BYTES] or allowed[:1]
    return min(wide_enough, key=lambda lanes: divide_up(threads, lanes) * lanes)


def _parameters(problem: Sliding, patch: Patch, taps: Tensor) -> Parameters:
    """They begin with the kernels' `Patches`."""
    image, result = problem.image, problem.result
    # Narrow offsets count bytes and have no sign.
    wide = any(
        min(tensor.strides) < 0 or reach_of(tensor) * tensor.dtype.itemsize >= NARROW_LIMIT
        for tensor in (image, result)
    )
    (across, down, batch), (step_y, step_x) = problem.counts(patch), problem.image_steps(patch)
    parameters = Parameters(taps, problem.bias, wide=wide)
    parameters.add_axes(
        [
            Axis(across, (0, 0, 0, step_x, 0, patch.columns)),
            Axis(down, (0, 0, step_y, 0, patch.rows, 0)),
            Axis(batch, (image.strides[0], result.strides[0], 0, 0, 0, 0)),
        ]
    )
    for tensor in image, result:
        parameters.add(*tensor.shape[3:], *tensor.strides[3:])
    parameters.add(across * down * batch, problem.groups, image.strides[1], result.strides[1])
    return parameters


def _defines(problem: Sliding, patch: Patch, group_lanes: int) -> Defines:
    (down, across), (image_vector, result_vector) = problem.slides, problem.vectors(patch)
    return {
        "IN_TYPE": problem.image.dtype,
        "SUM_TYPE": dtypes.widened(problem.image.dtype),
        "THREADS": _THREADS,
        "GROUP_LANES": group_lanes,
        "CHANNELS_LAST": problem.is_channels_last,
        "GROUPS": patch.groups,
        "ROWS": patch.rows,
        "COLUMNS": patch.columns,
        "IMAGE_VECTOR": image_vector,
        "RESULT_VECTOR": result_vector,
        "ALONG_Y": ", ".join(map(str, down._replace(taps=problem.tap_rows))),
        "ALONG_X": ", ".join(map(str, across)),
        "TRANSPOSED": problem.is_transposed,
    }
