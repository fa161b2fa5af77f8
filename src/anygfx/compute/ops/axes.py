"""Axes that several operands share: merging them, and packing them for kernels/thread/axes.h."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from anygfx.compute.ops.plan import Tensor
from anygfx.compute.runtime.layout import WIDEST_ACCESS, Layout, Shape

# Kernels step a little past the end before they test for it.
NARROW_LIMIT = 2**31 - 2**20


class Axis(NamedTuple):
    length: int
    strides: Shape  # one for each operand


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << (max(count, 1) - 1).bit_length()


def count_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def kept_shape(shape: Shape, reduced: Shape) -> Shape:
    """The shape of a reduction's result with `keepdims`."""
    return tuple(1 if axis in reduced else length for axis, length in enumerate(shape))


def shared_axes(shape: Shape, which: Iterable[int], strides: Sequence[Shape | None]) -> list[Axis]:
    """The axes `which` of operands with these strides, merged. An absent operand has strides of 0."""
    axes = [Axis(shape[axis], tuple(steps[axis] if steps else 0 for steps in strides)) for axis in which]
    return merged(axes, len(strides))


def merged(axes: Iterable[Axis], operands: int) -> list[Axis]:
    """The fewest axes that reach the same elements: at least one, the first operand's densest first."""
    return joined(
        sorted(axes, key=lambda axis: [abs(stride) or math.inf for stride in axis.strides]), operands
    )


def joined(axes: Iterable[Axis], operands: int) -> list[Axis]:
    """Like `merged`, but the elements keep their order."""
    runs: list[Axis] = []
    for axis in axes:
        if axis.length == 0:
            return [Axis(0, (0,) * operands)]
        if runs and axis.strides == tuple(runs[-1].length * stride for stride in runs[-1].strides):
            runs[-1] = Axis(runs[-1].length * axis.length, runs[-1].strides)
        elif axis.length > 1:
            runs.append(axis)
    return runs or [Axis(1, (0,) * operands)]


def widest_vector(layout: Layout, operand: int, along: Axis, others: Iterable[Axis], most: int = 16) -> int:
    """How many of an operand's elements along an axis can move as one aligned access."""
    if along.strides[operand] != 1:
        return 1
    itemsize = layout.dtype.itemsize
    vector = math.gcd(along.length, most, *(axis.strides[operand] for axis in others))
    # What exceeds the widest access moves in several, so a full alignment suits any width.
    return vector if layout.alignment == WIDEST_ACCESS else math.gcd(vector, layout.alignment // itemsize)


def per_access(layout: Layout) -> int:
    return WIDEST_ACCESS // layout.dtype.itemsize


def reach_of(tensor: Tensor) -> int:
    """The elements from its lowest to its highest, or its size if that is more."""
    shape, strides, _, _ = tensor.layout
    size, steps = math.prod(shape), list(map(abs, strides))
    return max(sum(map(operator.mul, shape, steps)) - sum(steps) + 1, size) if size else 0


class Parameters:
    """Builds a kernel's `Parameters` structure, whose fields are all of type Index."""

    def __init__(self, *tensors: Tensor | None, wide: bool = False) -> None:
        self.wide = wide or any(reach_of(tensor) >= NARROW_LIMIT for tensor in tensors if tensor)
        self._bits = 64 if self.wide else 32
        self._fields: list[int] = []

    def add(self, *fields: int) -> None:
        self._fields += fields

    def add_divisors(self, *divisors: int) -> None:
        for divisor in divisors:
            divisor = max(divisor, 1)
            shift = (divisor - 1).bit_length()
            self.add(divisor, (((1 << shift) - divisor) << self._bits) // divisor + 1, shift)

    def add_axes(self, axes: Sequence[Axis], vector: int = 1) -> None:
        self.add_divisors(axes[0].length // vector, *(axis.length for axis in axes[1:]))
        for strides in zip(*(axis.strides for axis in axes), strict=True):
            self.add(*strides)

    def packed(self) -> bytes:
        form, mask = f"<{len(self._fields)}{'Q' if self.wide else 'I'}", (1 << self._bits) - 1
        return struct.pack(form, *[field & mask for field in self._fields])
