"""Plans for attention and for its gradients, on operands that `problem.result_layouts` has checked."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygfx.compute.ops.attention.launches import (
    Grid,
    Strided,
    filling_grid,
    launch,
    launch_merge,
    load_merge,
)
from anygfx.compute.ops.attention.problem import Attention, Options
from anygfx.compute.ops.attention.tiles import FEW_ROWS, Form, Job, key_jobs
from anygfx.compute.ops.attention.variants import form_of, variant_for
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.expressions.graph import reduce
from anygfx.compute.ops.expressions.nodes import Input
from anygfx.compute.ops.expressions.schedule import plan_store
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.layout import dense


def plan_attention(
    plan: Plan,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    out: Tensor,
    statistics: Tensor | None = None,
    *,
    options: Options,
) -> None:
    """Fills `out`, and the dense `statistics` that the backward pass takes."""
    if 0 in out.shape:
        return
    query, key, value = [_with_dense_rows(plan, tensor) for tensor in (query, key, value)]
    problem = Attention.of(query, key, value, mask, options)
    written = out if _has_dense_rows(out) else plan.temporary(out.shape, out.dtype)
    form, rows = form_of(plan.chip, problem, written), problem.queries * problem.group
    variant = variant_for(form, Job.OUT_OF_FEW_ROWS if rows <= FEW_ROWS else Job.OUT)
    keys_seen = min(problem.keys, problem.queries) if options.causal else problem.keys
    grid = filling_grid(plan.chip, variant, problem.matrices, rows, keys_seen, is_uneven=False)

    if grid.splits == 1:
        launch(plan, problem, variant, grid, Strided(written), [written, statistics, None])
        load_merge(plan, form)
    else:
        splits, sum_type = (problem.matrices * rows, grid.splits), dtypes.widened(out.dtype)
        sums, parts = (
            plan.temporary((*splits, form.value_size), sum_type),
            plan.temporary((*splits, 2), sum_type),
        )
        launch(plan, problem, variant, grid, Strided(), [None, parts, sums])
        launch_merge(plan, form, sums, parts, written, statistics)
    if written is not out:
        plan_copy(plan, written, out)


class _Saved(NamedTuple):
    out: Tensor
    grad_out: Tensor
    statistics: Tensor
    row_terms: Tensor  # written with the queries' gradient, and read for the keys'


def plan_attention_backward(
    plan: Plan,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    statistics: Tensor,
    mask: Tensor | None,
    grad_query: Tensor,
    grad_key: Tensor,
    grad_value: Tensor,
    grad_mask: Tensor | None = None,
    *,
    options: Options,
) -> None:
    """Fills the gradients: three that are `laid_out_like` their operands, and a dense one of the mask."""
    in_rows = (query, key, value, out, grad_out)
    query, key, value, out, grad_out = [_with_dense_rows(plan, tensor) for tensor in in_rows]
    problem = Attention.of(query, key, value, mask, options)
    flat = statistics.layout.reshaped((statistics.layout.size,))
    statistics = statistics if flat and flat.strides == (1,) else _copied(plan, statistics)
    saved = _Saved(out, grad_out, statistics, plan.temporary((*query.shape[:-1], 3), statistics.dtype))
    form = form_of(plan.chip, problem, out, grad_out)

    scores_shape = (*query.shape[:-1], problem.keys)
    if grad_mask is None or grad_mask.layout.size == math.prod(scores_shape):
        _plan_query_gradient(plan, problem, form, saved, grad_query, grad_mask)
    else:
        grad_logits = plan.temporary(scores_shape, statistics.dtype)
        _plan_query_gradient(plan, problem, form, saved, grad_query, grad_logits)
        _plan_broadcast_gradient(plan, grad_logits, grad_mask)
    for job in key_jobs(form) if key.layout.size else ():
        results = (
            None if job is Job.VALUE_GRADIENT else grad_key,
            None if job is Job.KEY_GRADIENT else grad_value,
        )
        _plan_key_gradients(plan, problem, form, job, saved, results)


def _plan_query_gradient(
    plan: Plan, problem: Attention, form: Form, saved: _Saved, grad_query: Tensor, grad_logits: Tensor | None
) -> None:
    if not grad_query.layout.size:
        return
    variant = variant_for(form, Job.QUERY_GRADIENT)
    if grad_logits:
        variant = variant._replace(defines=variant.defines | {"GRAD_LOGITS_TYPE": grad_logits.dtype})
    grid = Grid(divide_up(problem.queries * problem.group, variant.tile.rows))
    strided = Strided(saved.out, saved.grad_out, grad_query)
    launch(plan, problem, variant, grid, strided, [*saved, grad_query, grad_logits])


def _plan_broadcast_gradient(plan: Plan, of_broadcast: Tensor, gradient: Tensor) -> None:
    shape = (1,) * (len(of_broadcast.shape) - len(gradient.shape)) + gradient.shape
    axes = [axis for axis, length in enumerate(shape) if length != of_broadcast.shape[axis]]
    plan_store(plan, reduce("add", Input(of_broadcast), axes), gradient.viewed(dense(shape, gradient.dtype)))


def _plan_key_gradients(
    plan: Plan, problem: Attention, form: Form, job: Job, saved: _Saved, results: tuple[Tensor | None, ...]
) -> None:
    variant, columns = variant_for(form, job), problem.queries * problem.group
    grid = filling_grid(plan.chip, variant, problem.matrices, problem.keys, columns, problem.options.causal)
    splits, sum_type = (problem.matrices * problem.keys, grid.splits), saved.row_terms.dtype
    partials = [
        plan.temporary((*splits, result.shape[-1]), sum_type) if result and grid.splits > 1 else None
        for result in results
    ]
    strided = Strided(None, saved.grad_out, None, *results)
    launch(plan, problem, variant, grid, strided, [saved.grad_out, saved.row_terms, *results, *partials])
    for result, sums in zip(results, partials, strict=True):
        if result and sums:
            launch_merge(plan, form, sums, None, result)


def _has_dense_rows(tensor: Tensor) -> bool:
    return tensor.strides[-1] == 1 or tensor.shape[-1] == 1


def _with_dense_rows(plan: Plan, tensor: Tensor) -> Tensor:
    return tensor if _has_dense_rows(tensor) else _copied(plan, tensor)


def _copied(plan: Plan, tensor: Tensor) -> Tensor:
    copy = plan.temporary(tensor.shape, tensor.dtype)
    plan_copy(plan, tensor, copy)
    return copy
