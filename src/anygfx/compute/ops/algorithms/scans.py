"""Running sums, products and extremes along one axis."""

from __future__ import annotations

import math
from functools import partial

from anygfx.compute.ops.axes import Parameters, divide_up
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.nodes import Constant, Value
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.scan import plan_scan
from anygfx.compute.runtime.dtypes import DType, is_integer, widened
from anygfx.compute.runtime.layout import dense

_THREADS, _UNROLL = 256, 4
_LONGEST_WALK = 8192  # up to here, one kernel serves every length
_CHUNK = 1024
_LINES_THAT_FILL_A_GPU = 1 << 14


def scan(formula: str, x: Value, axis: int, dtype: DType | None = None) -> Value:
    """`formula` is add, multiply, minimum, maximum or logaddexp. The terms are first cast to `dtype`."""
    dtype = x.dtype if dtype is None else dtype
    if not x.size:
        return graph.cast(x, dtype)
    lines = views.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    if x.shape[axis] <= _LONGEST_WALK:
        (result,) = graph.call(partial(_plan_walk, formula), [lines], dense(lines.shape, dtype))
    elif formula in ("add", "multiply") and dtype.kind != "b":
        (result,) = graph.call(partial(_plan_single_pass, formula), [lines], dense(lines.shape, dtype))
    else:
        result = _by_chunks(formula, graph.cast(lines, dtype))
    return views.reshape(result, x.shape)


def _by_chunks(formula: str, lines: Value) -> Value:
    outer, length, inner = lines.shape
    chunks, identity = divide_up(length, _CHUNK), graph.identity_of(formula, lines.dtype)
    wide = lines if is_integer(lines.dtype) else graph.cast(lines, widened(lines.dtype))
    padded = graph.padded(wide, [(0, 0), (0, chunks * _CHUNK - length), (0, 0)], identity)
    within = scan(formula, views.reshape(padded, (outer, chunks, _CHUNK, inner)), 2)
    totals = scan(formula, views.sliced(within, 2, range(_CHUNK - 1, _CHUNK)), 1)
    before = graph.padded(totals, [(0, 0), (1, -1), (0, 0), (0, 0)], identity)
    whole = views.reshape(graph.pointwise(formula, before, within), padded.shape)
    return graph.cast(views.sliced(whole, 1, range(length)), lines.dtype)


def _plan_single_pass(formula: str, plan: Plan, x: Tensor, out: Tensor) -> None:
    plan_scan(plan, x, 1, out, multiplies=formula == "multiply")


def _plan_walk(formula: str, plan: Plan, x: Tensor, out: Tensor) -> None:
    outer, length, inner = x.shape
    lines = outer * inner
    by_thread = length <= 2 * _UNROLL or (inner > 1 and lines >= min(_LINES_THAT_FILL_A_GPU, 16 * length))
    lanes = 1 if by_thread else plan.chip.wave_size
    identity = graph.constant(graph.identity_of(formula, out.dtype), out.dtype)
    assert isinstance(identity, Constant)
    parameters = Parameters(x, out)
    parameters.add_divisors(inner)
    parameters.add(lines, length, *x.strides, lanes)
    defines: Defines = {
        "FORMULA": formula,
        "IN_TYPE": x.dtype,
        "OUT_TYPE": out.dtype,
        "THREADS": _THREADS,
        "UNROLL": _UNROLL,
    }
    workgroups = divide_up(lines * lanes, _THREADS)
    plan.launch("scan_formula", defines, workgroups, _THREADS, (x, out, identity.words[0]), parameters)
