"""Shares a group's elements out among threads, for kernels/block/loop_nest.h.

The kernel's constants follow from its terms alone. All that depends on a length goes in its parameters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from anygfx.compute.ops.axes import (
    NARROW_LIMIT,
    Axis,
    Parameters,
    count_of,
    divide_up,
    merged,
    power_of_two_above,
)
from anygfx.compute.ops.expressions.fusion import Group, Split
from anygfx.compute.ops.expressions.indexing import span_of
from anygfx.compute.ops.expressions.packing import packing_of
from anygfx.compute.ops.expressions.terms import Access, Term
from anygfx.compute.ops.plan import Defines
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.layout import WIDEST_ACCESS, Shape

_THREADS, _LONG_ROW_THREADS = 256, 512
_USUAL_RANKS = (3, 4)  # one kernel serves up to this many kept and looped axes
# Work is split into this many workgroups for each compute unit. With fewer, the last ones run nearly alone.
_WORKGROUPS_PER_UNIT = 48
_RESIDENT_WORKGROUPS = 5  # that a compute unit holds at once
_LONGEST_WHOLE_ROW, _SHORTEST_ROW_PART = 1 << 16, 1 << 14
_LONGEST_WHOLE_COLUMN, _SHORTEST_COLUMN_PART = 512, 160
_COLUMN_LANES = 32  # neighbouring threads that read one row of a column reduction
# A thread's elements are unrolled, so long formulas get fewer. Those are not bound by memory anyway.
_MOST_UNROLLED_COST = 1600


class Nest(NamedTuple):
    defines: Defines
    workgroups: int
    threads: int
    parameters: Parameters


def split_of(chip: Chip, shape: Shape, reduced: Shape, term: Term) -> Split:
    strides = _densest(list(term.leaves), len(shape))
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    kept_step, reduced_step = (
        min([abs(strides[axis]) or math.inf for axis in axes if shape[axis] > 1], default=math.inf)
        for axes in (kept, reduced)
    )
    results, terms = (math.prod([shape[axis] for axis in axes]) for axes in (kept, reduced))
    if along_kept := kept_step < reduced_step:
        tiles, whole, part = (
            divide_up(results, 4 * _COLUMN_LANES),
            _LONGEST_WHOLE_COLUMN,
            _SHORTEST_COLUMN_PART,
        )
        part *= max(4 * _COLUMN_LANES // results, 1)
    else:
        tiles, whole, part = results, _LONGEST_WHOLE_ROW, _SHORTEST_ROW_PART
    count = min(chip.compute_units * _WORKGROUPS_PER_UNIT // tiles, terms // part)
    is_worthwhile = terms > whole and count > 2 and tiles < chip.compute_units * _RESIDENT_WORKGROUPS
    return Split(along_kept, count if is_worthwhile else 1)


def _densest(accesses: Sequence[Access], ndim: int) -> Shape:
    """The strides of the operand in memory that moves along the most axes, whose loads must coalesce."""
    in_memory = [access.strides for access in accesses if access.kind in ("load", "address")]
    return min(in_memory, key=lambda strides: strides.count(0), default=(0,) * ndim)


def plan_nest(chip: Chip, group: Group, operands: list[Access], looped: list[Access], cost: int) -> Nest:
    """`operands` start with those that are written, and `looped` are those that are read inside the loop."""
    split, shape = group.split, group.shape
    along_kept, reduced = (split.along_kept, group.reduced) if split else (False, range(len(shape)))
    # The leading strides come first only to order the axes.
    leading = _densest(operands if split else operands[:1], len(shape))
    axes = [
        Axis(length, (leading[axis], *[operand.strides[axis] for operand in operands]))
        for axis, length in enumerate(shape)
    ]
    kept, loop = (
        [Axis(length, strides[1:]) for length, strides in merged(part, len(operands) + 1)]
        for part in (
            [axes[axis] for axis in range(len(shape)) if axis not in reduced],
            [axes[axis] for axis in reduced],
        )
    )
    vectored, others = (kept, loop) if along_kept else (loop, kept)

    moved = {
        place: operand
        for place, operand in enumerate(operands)
        if operand.kind != "iota" and (along_kept or operand in looped)
    }
    vector, unroll = _unrolling(
        [operand for operand in moved.values() if not group.is_same_in_all_rows(operand)], cost, group
    )
    length, leader = vectored[0].length, next(iter(moved), 0)
    may_peel = split is not None and not along_kept and len(loop) == 1
    results = math.prod([shape[axis] for axis in range(len(shape)) if axis not in reduced])
    others = [*vectored[1:], *others]
    if split and split.parts > 1:
        # Each part's results follow the last one's, which can spoil their alignment.
        partials = [target.detail for term, target in group.stores if term.formula == "reduce"]
        others.append(
            Axis(split.parts, tuple([results if operand in partials else 0 for operand in operands]))
        )
    packing = packing_of(moved, vectored[0], others, vector, leader if may_peel else None)
    vectored[0] = Axis(packing.runs(length, vector), vectored[0].strides)
    rows, steps = count_of(kept), count_of(loop)

    if split is None:
        threads = lanes = min(max(power_of_two_above(steps), chip.wave_size), _THREADS)
        splits, per_split = divide_up(steps, lanes * unroll), lanes * unroll
    else:
        splits, per_split = split.parts, divide_up(steps, split.parts)
        threads, lanes = (_column_lanes if along_kept else _row_lanes)(chip, rows, per_split, splits, unroll)
    tiles = divide_up(rows, threads // lanes)

    parameters = Parameters(wide=_is_wide(shape, operands) or max(rows, steps) * vector >= NARROW_LIMIT)
    ranks = [max(len(axes), usual) for axes, usual in zip((kept, loop), _USUAL_RANKS, strict=True)]
    if split:
        _add_axes(parameters, kept, ranks[0])
        parameters.add_divisors(tiles)
        parameters.add(rows, results, (threads // lanes).bit_length() - 1)
    _add_axes(parameters, loop, ranks[1])
    parameters.add(length, *packing, steps, per_split, splits, lanes.bit_length() - 1)
    defines: Defines = {
        "REDUCES": split is not None,
        "ALONG_KEPT": along_kept,
        "MOST_THREADS": _LONG_ROW_THREADS if split and not along_kept else _THREADS,
        "VECTOR": vector,
        "UNROLL": unroll,
        "OPERANDS": len(operands),
        "LEADER": leader,
        "KEPT_RANK": ranks[0],
        "LOOP_RANK": ranks[1],
    }
    return Nest(defines, tiles * splits, threads, parameters)


def _unrolling(moved: list[Access], cost: int, group: Group) -> tuple[int, int]:
    """How many elements a thread moves at once, and how many such runs it has in flight."""
    sizes = sorted([operand.dtype.itemsize for operand in moved]) or [4]
    vector = min(WIDEST_ACCESS // sizes[len(sizes) // 2], 2 * WIDEST_ACCESS // sizes[-1], 8)
    unroll = 2 if len(moved) <= 2 else 1
    if group.split and len(moved) <= 4:
        unroll *= 2
    while cost * vector * unroll > _MOST_UNROLLED_COST and vector * unroll > 1:
        vector, unroll = (vector, unroll // 2) if unroll > 1 else (vector // 2, 1)
    return vector, unroll


def _row_lanes(chip: Chip, rows: int, steps: int, splits: int, unroll: int) -> tuple[int, int]:
    """The threads of a workgroup, and of one row. A row that they can hold in registers is read only once."""
    most = min(power_of_two_above(steps), _LONG_ROW_THREADS if splits == 1 else _THREADS)
    lanes = min(power_of_two_above(divide_up(steps, unroll)), most)
    while lanes < most and rows * splits * lanes < chip.compute_units * _THREADS:
        lanes *= 2
    return max(lanes, min(power_of_two_above(rows * lanes), _THREADS), chip.wave_size), lanes


def _column_lanes(chip: Chip, rows: int, steps: int, splits: int, unroll: int) -> tuple[int, int]:
    lanes, wanted = (
        max(_THREADS // power_of_two_above(rows), 1),
        chip.compute_units * 2 * _RESIDENT_WORKGROUPS,
    )
    while (
        _THREADS // lanes > _COLUMN_LANES // 2
        and lanes * unroll < steps
        and divide_up(rows, _THREADS // lanes) * splits < wanted
    ):
        lanes *= 2
    return _THREADS, lanes


def _is_wide(shape: Shape, operands: list[Access]) -> bool:
    for operand in operands:
        reach = sum([abs(stride) * length for stride, length in zip(operand.strides, shape, strict=True)])
        if operand.kind == "address":
            reach = max(reach + abs(operand.offset), span_of(operand)[1])
        if reach >= NARROW_LIMIT:
            return True
    return False


def _add_axes(parameters: Parameters, axes: list[Axis], room: int) -> None:
    spare = room - len(axes)
    parameters.add(len(axes))
    parameters.add_divisors(*[axis.length for axis in axes[:-1]], *[1] * spare)
    for axis in axes:
        parameters.add(*axis.strides)
    parameters.add(*[0] * (spare * len(axes[0].strides)))
