"""Where a thread's runs of elements lie along an axis, so that most operands move in wide accesses."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygfx.compute.ops.axes import Axis, divide_up, power_of_two_above
from anygfx.compute.ops.expressions.terms import Access
from anygfx.compute.runtime.layout import WIDEST_ACCESS

_MASK_BITS = 31
_SHORTEST_PEELED_ROW = 1024  # a peeled row has two partial runs, which are slow
_WIDEST_SPACING = 32


class Packing(NamedTuple):
    """The fields of kernels/block/loop_nest.h's Nest that have these names."""

    spacing_log2: int = 0
    peel: int = 0
    packed: int = 0
    half_packed: int = 0

    def runs(self, length: int, vector: int) -> int:
        return divide_up(length + self.peel, vector << self.spacing_log2) << self.spacing_log2


def packing_of(
    moved: dict[int, Access], along: Axis, others: list[Axis], vector: int, leader: int | None
) -> Packing:
    """`moved` has the operands by their places among the axes' strides.

    Rows of an odd length start at every alignment. Given a `leader`, each row's first run is cut short so
    that the leader's other runs are aligned. Where most operands still can't move in wide accesses, the
    threads' runs are interleaved, so that single accesses coalesce.
    """
    moving = {place: operand for place, operand in moved.items() if along.strides[place]}

    def packed_with(peel: int, phases: list[int]) -> Packing:
        masks = [0, 0]
        for place, operand in moving.items():
            if operand.kind == "address" or along.strides[place] != 1 or place >= _MASK_BITS:
                continue
            count = 4 if operand.kind == "random" else min(vector, WIDEST_ACCESS // operand.dtype.itemsize)
            steps = [axis.strides[place] - phase for axis, phase in zip(others, phases, strict=True)]
            aligned = math.gcd(count, operand.offset, *steps)
            if operand.kind == "load":
                aligned = math.gcd(aligned, operand.source.tensor.layout.alignment // operand.dtype.itemsize)
            if aligned == count or (2 * aligned == count >= 4 and operand.kind == "load"):
                masks[aligned < count] |= 1 << place
        return Packing(0, peel, *masks)

    def suits_most(packing: Packing) -> bool:
        return 2 * (packing.packed | packing.half_packed).bit_count() >= len(moving)

    plain = packed_with(0, [0] * len(others))
    if suits_most(plain):
        return plain
    if leader is not None and along.length >= _SHORTEST_PEELED_ROW:
        peeled = packed_with(vector - 1, [axis.strides[leader] for axis in others])
        if suits_most(peeled):
            return peeled
    spacing = min(power_of_two_above(along.length // (8 * vector) + 1), _WIDEST_SPACING)
    return Packing(spacing.bit_length() - 1) if spacing > 1 else plain
