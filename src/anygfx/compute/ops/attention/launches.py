"""The grids of the attention kernels, and their parameters as kernels/device/attention.h has them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anygfx.compute.ops.attention.problem import Attention
from anygfx.compute.ops.attention.tiles import Form
from anygfx.compute.ops.attention.variants import MERGE_SPLIT_LANES, MERGE_THREADS, Variant, merge_defines
from anygfx.compute.ops.axes import Parameters, divide_up
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.layout import Shape

_FEWEST_COLUMNS_PER_SPLIT = 128  # with fewer, merging costs more than splitting gains


class Grid(NamedTuple):
    """Each matrix has `tiles` of rows, and `splits` workgroups share each tile's columns."""

    tiles: int
    splits: int = 1


def filling_grid(
    chip: Chip, variant: Variant, matrices: int, rows: int, columns: int, is_uneven: bool
) -> Grid:
    """Splits only as far as it takes to fill the GPU, which also bounds the partial results' memory.

    Where the tiles' work `is_uneven`, a compute unit gets a long share and a short one.
    """
    tiles, steps = divide_up(rows, variant.tile.rows), divide_up(columns, variant.tile.columns)
    workgroups = (2 if is_uneven else 1) * variant.occupancy * chip.compute_units
    splits = min(workgroups // (matrices * tiles), columns // _FEWEST_COLUMNS_PER_SPLIT)
    return Grid(tiles, divide_up(steps, divide_up(steps, splits)) if splits > 1 else 1)


class Strided(NamedTuple):
    """The operands, besides the problem's own, whose strides a kernel needs."""

    out: Tensor | None = None
    grad_out: Tensor | None = None
    grad_query: Tensor | None = None
    grad_key: Tensor | None = None
    grad_value: Tensor | None = None


# For the query, key, value and mask, and then for those above.
_HAS_QUERY_HEADS = (True, False, False, True, True, True, True, False, False)


def launch(
    plan: Plan,
    problem: Attention,
    variant: Variant,
    grid: Grid,
    strided: Strided,
    pointers: Sequence[Tensor | None],
) -> None:
    """`pointers` are the kernel's arguments between the mask and the scale."""
    query, key, value, mask, (scale, causal, dropout), matrices, group, queries, keys = problem
    rank = max(len(key.shape) - 2, 2)
    broadcast_mask = mask and mask.layout.broadcast((*query.shape[:-1], key.shape[-2]))
    mask_strides = broadcast_mask.strides if broadcast_mask else ()
    operand_strides = [query.strides, key.strides, value.strides, mask_strides]
    operand_strides += [tensor.strides if tensor else () for tensor in strided]
    strides = [_outwards(steps[:-1], rank + 1, 0) for steps in operand_strides]

    in_flight = divide_up(2 * variant.occupancy * plan.chip.compute_units, grid.tiles * grid.splits)
    bands = divide_up(matrices, in_flight)
    band = divide_up(matrices, bands)
    parameters = Parameters(query, key, value, mask, *pointers)
    parameters.add_divisors(band, grid.tiles, grid.splits, group)
    parameters.add(matrices, queries, keys, 0 if causal else keys, mask_strides[-1] if mask_strides else 0)
    parameters.add(*[steps[1] for steps in strides], *[steps[0] for steps in strides])
    parameters.add_divisors(*_outwards(key.shape[:-2], rank, 1))
    for (_, head, *batch), has_query_heads in zip(strides, _HAS_QUERY_HEADS, strict=True):
        parameters.add(head * group if has_query_heads else head, *batch)

    scalars = (query.shape[-1] ** -0.5 if scale is None else scale, *(dropout or (0.0, 0, 0)))
    arguments = (query, key, value, mask, *pointers, *scalars)
    workgroups = bands * band * grid.tiles * grid.splits
    name, _, threads, lds_bytes, _, defines = variant
    plan.launch(name, defines, workgroups, threads, arguments, parameters, lds_bytes)


def launch_merge(
    plan: Plan, form: Form, sums: Tensor, parts: Tensor | None, out: Tensor, statistics: Tensor | None = None
) -> None:
    """`sums` has an axis of splits for each row of `out`. `parts` are their statistics, for a softmax."""
    rows, rank = out.shape[:-1], form.batch_rank + 1
    parameters = Parameters(sums, out)
    parameters.add(math.prod(rows), sums.shape[1])
    parameters.add_divisors(*_outwards(rows, rank, 1))
    parameters.add(*_outwards(out.strides[:-1], rank, 0))
    workgroups = divide_up(out.layout.size // min(form.vector, 4) * MERGE_SPLIT_LANES, MERGE_THREADS)
    defines = merge_defines(form, out.shape[-1], parts is not None)
    arguments = (sums, parts, out, statistics)
    plan.launch("attention_merge", defines, workgroups, MERGE_THREADS, arguments, parameters)


def load_merge(plan: Plan, form: Form) -> None:
    """Loads the forward pass's merge, so that a cache which grows until it is split compiles nothing then."""
    defines = merge_defines(form, form.value_size, True)
    plan.launch("attention_merge", defines, 0, MERGE_THREADS, (), Parameters())


def _outwards(values: Sequence[int], count: int, missing: int) -> Shape:
    """One value for each of `count` axes, the innermost first."""
    return (*values[::-1], *(missing,) * (count - len(values)))
