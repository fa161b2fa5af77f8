"""Winograd's F(side, 3) in two dimensions: a change of basis, a batch of GEMMs, and a change back."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anygfx.compute.ops.axes import Axis, Parameters, count_of, divide_up, merged, widest_vector
from anygfx.compute.ops.bounds import Values
from anygfx.compute.ops.conv.problem import Correlation, Sweep
from anygfx.compute.ops.gemm.planner import plan_gemm
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes

# Where the polynomials are sampled, besides infinity. 1/2 and -2 round less than the usual 2 and -2.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}
_THREADS = 128
_SOURCE, _DESTINATION, _BIAS, _Y, _X, _OPERANDS = range(6)


class _Bases(NamedTuple):
    """Each takes a square into Winograd's basis. The filter's and the result's, transposed, take it back."""

    image: Values
    filter: Values
    result: Values


@functools.cache
def _bases(side: int) -> _Bases:
    """By Toom and Cook. The scales go into the filter's matrix, so that the others' entries are exact."""
    points = np.array(_POINTS[side], float)
    others = [np.delete(points, at) for at in range(len(points))]

    def sampled(length: int) -> Values:
        return np.vstack([np.vander(points, length, increasing=True), np.eye(length)[-1]])

    image = np.array([*([*np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]])
    scales = [*(np.prod(point - roots) for point, roots in zip(points, others, strict=True)), 1]
    return _Bases(image, sampled(3) / np.array(scales)[:, None], sampled(side))


def plan_winograd(plan: Plan, problem: Correlation, side: int) -> None:
    """For 3x3 taps that neither stride nor skip."""
    if problem.sweeps[0].tap_step < 0:  # an input's gradient, whose taps run backwards
        flipped = problem.filter.indexed(..., slice(None, None, -1), slice(None, None, -1))
        problem = replace(
            problem, filter=flipped, sweeps=tuple(Sweep(sweep.origin - 2, 1, 1) for sweep in problem.sweeps)
        )
    bases, wide = _bases(side), dtypes.widened(problem.image.dtype)
    batch, groups, outputs, height, width = problem.result.shape
    inputs, full = problem.image.shape[2], side + 2
    squares = (batch, divide_up(height, side), divide_up(width, side))

    # Both are laid out like the image, so that a change of basis reads and writes along the same axis.
    order = (0, 1, 4, 5, 6, 2, 3) if problem.is_channels_last else None
    image, result = (
        plan.temporary((full, full, groups, count, *squares), wide, order) for count in (inputs, outputs)
    )
    by_stride = problem.filter.layout.memory_order()
    taps = plan.temporary(
        (full, full, groups, outputs, inputs), wide, (0, 1, *(2 + at for at in by_stride if at < 3))
    )
    origins = (problem.sweeps[0].origin, problem.sweeps[1].origin)

    def matrices(tensor: Tensor) -> Tensor:
        layout = tensor.layout.reshaped((*tensor.shape[:4], batch * squares[1] * squares[2]))
        return tensor.viewed(layout or tensor.layout)

    def transposed(tensor: Tensor) -> Tensor:
        return tensor.viewed(tensor.layout.permuted([0, 1, 2, 4, 3]))

    _change_image(plan, bases.image, problem.image, image, side, origins)
    if problem.computes_filter:
        _change_image(plan, bases.result, problem.result, result, side)
        plan_gemm(plan, Gemm.of(matrices(result), transposed(matrices(image)), None, taps))
        _change_filter(plan, bases.filter.T, problem.filter, taps, back=True)
    else:
        _change_filter(plan, bases.filter, problem.filter, taps)
        plan_gemm(plan, Gemm.of(taps, matrices(image), None, matrices(result)))
        _change_image(plan, bases.result.T, problem.result, result, side, bias=problem.bias, back=True)


def _change_image(
    plan: Plan,
    matrix: Values,
    image: Tensor,
    changed: Tensor,
    side: int,
    origins: tuple[int, int] = (0, 0),
    bias: Tensor | None = None,
    back: bool = False,
) -> None:
    by_batch, by_group, by_channel, by_y, by_x = image.strides
    in_image = (by_group, by_channel, by_batch, by_y * side, by_x * side)
    in_bias = (*(bias.strides if bias else (0, 0)), 0, 0, 0)
    in_y, in_x = (0, 0, 0, side, 0), (0, 0, 0, 0, side)
    strides = zip(in_image, changed.strides[2:], in_bias, in_y, in_x, strict=True)
    axes = [Axis(length, steps) for length, steps in zip(changed.shape[2:], strides, strict=True)]
    _launch(
        plan, matrix, image.shifted(origins[0] * by_y + origins[1] * by_x), changed, axes, origins, bias, back
    )


def _change_filter(plan: Plan, matrix: Values, taps: Tensor, changed: Tensor, back: bool = False) -> None:
    axes = [Axis(taps.shape[at], (taps.strides[at], changed.strides[2 + at], 0, 0, 0)) for at in range(3)]
    _launch(plan, matrix, taps, changed, axes, None, None, back)


def _launch(
    plan: Plan,
    matrix: Values,
    plain: Tensor,
    changed: Tensor,
    axes: list[Axis],
    origins: tuple[int, int] | None,
    bias: Tensor | None,
    back: bool,
) -> None:
    """Each axis has `plain`'s stride, then `changed`'s. With `origins`, squares may cross `plain`'s edge."""
    axes = merged(axes, _OPERANDS)
    source, destination, steps, vector = plain, changed, (*plain.strides[-2:], *changed.strides[:2]), 1
    if back:
        source, destination, steps = changed, plain, steps[2:] + steps[:2]
        axes = [Axis(length, (second, first, *rest)) for length, (first, second, *rest) in axes]
        along_y, along_x = (Axis(plain.shape[at], (0, plain.strides[at])) for at in (-2, -1))
        vector = (
            widest_vector(plain.layout, _DESTINATION, along_x, [along_y, *axes], len(matrix))
            if origins
            else 1
        )
    parameters = Parameters(source, destination, bias)
    parameters.add_axes(axes)
    parameters.add(count_of(axes), *steps, *(origins or (0, 0)), *plain.shape[-2:])
    defines: dict[str, int | str | dtypes.DType] = {
        "IN_TYPE": source.dtype,
        "OUT_TYPE": destination.dtype,
        "SUM_TYPE": changed.dtype,
        "BIAS_TYPE": plain.dtype,
        "MATRIX": ", ".join(f"{{{', '.join(map(repr, row))}}}" for row in matrix.tolist()),
        "OUT_SIDE": matrix.shape[0],
        "IN_SIDE": matrix.shape[1],
        "RANK": len(axes),
        "THREADS": _THREADS,
        "OUT_VECTOR": vector,
        "CLIP_SOURCE": origins is not None and not back,
        "CLIP_DESTINATION": origins is not None and back,
    }
    workgroups = divide_up(count_of(axes), _THREADS)
    plan.launch("winograd", defines, workgroups, _THREADS, (source, destination, bias), parameters)
