"""Reductions over any set of axes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.ops.axes import Axis, Parameters, kept_shape, shared_axes
from anygfx.compute.ops.plan import ONE, ZERO, Defines, Factor, Plan, Tensor
from anygfx.compute.ops.walk import Walk, WalkPolicy, plan_walk
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape, dense_strides, within

POLICY = WalkPolicy()
_X, _POSITION, _OUT, _OUT_INDEX, _ADDEND = range(5)  # kernels/device/reduce.hip's operands


class Stages(NamedTuple):
    """The three stages, by their names in kernels/device/reduce.hip."""

    map: str
    combine: str
    finish: str

    @property
    def selects(self) -> bool:
        """Whether the result is one of the elements, and so has an index."""
        return self.combine in ("minimum", "maximum")


# In the order of MIOpen's miopenReduceTensorOp_t.
OPERATIONS = {
    "add": Stages("value", "add", "none"),
    "mul": Stages("value", "multiply", "none"),
    "min": Stages("value", "minimum", "none"),
    "max": Stages("value", "maximum", "none"),
    "amax": Stages("magnitude", "maximum", "none"),
    "avg": Stages("value", "add", "mean"),
    "norm1": Stages("magnitude", "add", "none"),
    "norm2": Stages("square", "add", "root"),
}


@dataclass(frozen=True)
class Reduction:
    """out = alpha * operation(x over axes) + beta * addend. The results keep x's rank."""

    operation: Stages
    x: Tensor
    axes: Shape
    widened: DType  # what an element becomes before it is mapped
    total: DType  # what partial results are held in
    out: Tensor | None
    out_index: Tensor | None = None
    ignore_nan: bool = False
    alpha: Factor = ONE
    beta: Factor = ZERO
    addend: Tensor | None = None
    x_index: Tensor | None = None  # where x holds partial results, their indices
    mean_count: int | None = None  # where x holds partial results, how many elements they stand for

    @property
    def count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)


def checked_axes(axis: Shape | None, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(sorted(within("axis", index, ndim) for index in axis))
    if len(set(axes)) < len(axes):
        raise BadValue(f"axis {axis} names an axis twice; expected each at most once")
    return axes


def result_dtype(name: str, source: DType) -> DType:
    """NumPy's choice, except that the largest magnitude of signed integers is unsigned, so that it fits."""
    operation = OPERATIONS[name]
    if not dtypes.is_integer(source):
        return source if operation.map == "value" else dtypes.real_part(source)
    if operation.finish != "none":
        return dtypes.FLOAT64
    if operation.selects:
        is_signed_magnitude = operation.map == "magnitude" and source.kind == "i"
        return dtypes.as_dtype("x", f"u{source.itemsize}") if is_signed_magnitude else source
    return dtypes.UINT64 if source.kind == "u" else dtypes.INT64


def arithmetic_types(name: str, source: DType, result: DType) -> tuple[DType, DType]:
    """A Reduction's `widened` and `total`."""
    operation = OPERATIONS[name]
    keeps_complex = source.kind == "c" and operation.map == "value"
    if keeps_complex and operation.selects:
        raise BadType(f"x has dtype {source}, whose values have no order; expected a real type for {name}")
    if operation.selects:
        natural = result_dtype(name, source)
        return dtypes.widened(source), dtypes.widened(natural)
    if keeps_complex and result.kind != "c":
        raise BadType(f"dtype {result} would drop the imaginary parts of x; expected a complex type")
    if dtypes.is_integer(result):
        if operation.finish != "none" or result == dtypes.BOOL or source.kind == "c":
            raise BadType(
                f"dtype {result} cannot hold the {name} of {source}; expected a floating-point type"
            )
        # Unsigned arithmetic wraps as NumPy's does; signed overflow would be undefined.
        return dtypes.UINT64 if source.kind == "u" else dtypes.INT64, dtypes.UINT64
    total = dtypes.widened(result)
    if operation.map == "value":
        return total, total
    total = dtypes.real_part(total)
    return np.promote_types(total, dtypes.COMPLEX64) if source.kind == "c" else total, total


def plan_reduction(plan: Plan, problem: Reduction, policy: WalkPolicy = POLICY) -> None:
    if not math.prod(kept_shape(problem.x.shape, problem.axes)):
        return
    walk = _walk(plan, problem, policy)
    if walk.splits == 1:
        _launch(plan, problem, walk)
        return

    # Partial results lie in the order of the walk, with the split as one more axis.
    shape = (walk.splits, *(axis.length for axis in reversed(walk.kept)))
    totals = plan.temporary(shape, problem.total)
    indices = plan.temporary(shape, dtypes.INT64) if problem.out_index else None
    kept = [
        Axis(length, (strides[_X], 0, partial, partial, 0))
        for (length, strides), partial in zip(walk.kept, reversed(totals.strides), strict=False)
    ]
    gather = replace(
        problem,
        operation=problem.operation._replace(finish="none"),
        out=totals,
        out_index=indices,
        alpha=ONE,
        addend=None,
    )
    _launch(plan, gather, replace(walk, kept=kept), split_stride=totals.strides[0])

    def along_walk(tensor: Tensor | None, operand: int) -> Tensor | None:
        strides = (0, *(axis.strides[operand] for axis in reversed(walk.kept)))
        return tensor and tensor.viewed(tensor.layout._replace(shape=(1, *shape[1:]), strides=strides))

    merge = replace(
        problem,
        operation=problem.operation._replace(map="value"),
        x=totals,
        x_index=indices,
        axes=(0,),
        widened=problem.total,
        mean_count=problem.count,
        out=along_walk(problem.out, _OUT),
        out_index=along_walk(problem.out_index, _OUT_INDEX),
        addend=along_walk(problem.addend, _ADDEND),
    )
    plan_reduction(plan, merge, replace(policy, most_splits=1))


def _walk(plan: Plan, problem: Reduction, policy: WalkPolicy) -> Walk:
    x, axes = problem.x, problem.axes
    positions = None
    if problem.out_index and not problem.x_index:
        flat = dict(zip(axes, dense_strides(tuple(x.shape[axis] for axis in axes)), strict=True))
        positions = tuple(flat.get(axis, 0) for axis in range(len(x.shape)))
    results = [tensor and tensor.strides for tensor in (problem.out, problem.out_index, problem.addend)]
    kept_axes = [axis for axis in range(len(x.shape)) if axis not in axes]
    kept = shared_axes(x.shape, kept_axes, [x.strides, positions, *results])
    reduced = shared_axes(x.shape, axes, [x.strides, positions])
    return plan_walk(plan.chip, x.layout, kept, reduced, policy)


def _launch(plan: Plan, problem: Reduction, walk: Walk, split_stride: int = 0) -> None:
    x, out, addend = problem.x, problem.out, problem.addend
    mean_count = problem.count if problem.mean_count is None else problem.mean_count
    # Partial results carry indices into, and a count of, the whole input.
    parameters = Parameters(x, out, problem.out_index, addend, wide=mean_count >= 2**31)
    walk.add_to(parameters)
    parameters.add(split_stride, mean_count)
    defines: Defines = {
        **walk.defines(),
        "IN_TYPE": x.dtype,
        "WIDENED_TYPE": problem.widened,
        "SUM_TYPE": problem.total,
        "OUT_TYPE": out.dtype if out else problem.total,
        "ADDEND_TYPE": addend.dtype if addend else problem.total,
        "MAP": problem.operation.map,
        "COMBINE": problem.operation.combine,
        "FINISH": problem.operation.finish,
        "INDICES": "from_workspace" if problem.x_index else "from_position" if problem.out_index else "none",
        "IGNORE_NAN": problem.ignore_nan and problem.operation.selects,
        "SCALED": problem.alpha is not ONE or addend is not None,
        "OUT_PACKED": out is not None and walk.is_packed(out.layout, _OUT),
    }
    arguments = (x, problem.x_index, out, problem.out_index, addend, *problem.alpha, *problem.beta)
    plan.launch("reduce", defines, walk.workgroups, walk.threads, arguments, parameters)
