"""The patch of results that one thread of the sliding-window kernels computes, and the choice of its size."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from anygfx.compute.ops.axes import Axis, divide_up, per_access, widest_vector
from anygfx.compute.ops.conv.problem import Convolution
from anygfx.compute.ops.plan import Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip

MOST_OUTPUTS = 4  # of a group, in one thread
_SIDES = (range(1, 9), (*range(1, 9), 16))  # a patch's rows and columns, in steps
_REGISTERS = 155
_FREE_REGISTERS = 42
_OCCUPANCY_EXPONENT = 0.34
_RAGGED_REGISTERS = 45  # the tests at the result's edge keep a filter gradient's factors live
_MOST_FILTER_SUMS = 64  # with more, a workgroup takes one row of a filter's gradient
_MOST_MULTIPLY_ADDS = 2500  # in unrolled code
# In instructions. These are fitted to timings of depthwise layers on an H200.
_LOAD_COST = 13
_CACHE_LINE_COST = 2.5
# For a line of which each lane uses a small part. The nearest cache keeps what is loaded, not what is stored.
_SPREAD_LOAD_COST, _SPREAD_STORE_COST = 6, 120
_THREAD_COST = 360
_NEEDLESS_VECTOR_FACTOR = 2
_CACHE_LINE_BYTES = 128
_LANES = 32
_THREADS_TO_FILL_A_UNIT = 432


class Slide(NamedTuple):
    """One spatial axis, as kernels/thread/sliding_window.h takes it."""

    taps: int
    stride: int
    dilation: int
    padding: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1


class Patch(NamedTuple):
    rows: int
    columns: int
    groups: int

    def __str__(self) -> str:
        """The name that tuned choices are stored under, so it must not change."""
        return f"{self.rows}x{self.columns}x{self.groups}"


@dataclass(frozen=True)
class Sliding:
    """A convolution in two dimensions. The tensors have a `Correlation`'s axes."""

    image: Tensor
    filter: Tensor
    result: Tensor
    bias: Tensor | None
    slides: tuple[Slide, ...]
    is_transposed: bool  # the image is the output's gradient, and the result the input's
    computes_filter: bool

    @classmethod
    def of(cls, problem: Convolution) -> Sliding:
        whole, (stride, padding, dilation, _) = problem.whole(), problem.geometry
        x, weight, y = whole.image, whole.filter, whole.result
        slides = tuple(map(Slide, problem.taps, stride, dilation, (before for before, _ in padding)))
        if len(slides) == 1:
            x, weight, y = (tensor.indexed(..., None, slice(None)) for tensor in (x, weight, y))
            slides = (Slide(1, 1, 1, 0), *slides)
        if problem.direction == "backward_input":
            return cls(
                y, weight.viewed(weight.layout.permuted([0, 2, 1, 3, 4])), x, None, slides, True, False
            )
        return cls(x, weight, y, whole.bias, slides, False, whole.computes_filter)

    @property
    def groups(self) -> int:
        return self.filter.shape[0]

    @cached_property
    def is_channels_last(self) -> bool:
        _, group, _, *spatial = (abs(stride) or math.inf for stride in self.image.strides)
        return group < min(spatial)

    @cached_property
    def outputs(self) -> int:
        """How many of a group's result channels one thread takes."""
        counts = range(1, 2 if self.computes_filter else MOST_OUTPUTS + 1)
        return max(count for count in counts if self.filter.shape[1] % count == 0)

    @property
    def tap_rows(self) -> int:
        """How many rows of taps one thread takes."""
        down, across = self.slides
        return 1 if self.computes_filter and down.taps * across.taps > _MOST_FILTER_SUMS else down.taps

    def image_steps(self, patch: Patch) -> list[int]:
        """How far apart neighbouring patches are in the image."""
        sides = zip(patch[:2], self.slides, strict=True)
        return [side // at.stride if self.is_transposed else side * at.stride for side, at in sides]

    def counts(self, patch: Patch) -> tuple[int, int, int]:
        """The patches along x, along y and along the batch."""
        batch, _, _, height, width = self.result.shape
        return divide_up(width, patch.columns), divide_up(height, patch.rows), batch

    def is_ragged(self, patch: Patch) -> bool:
        """Whether a patch crosses the result's edge."""
        return bool(self.result.shape[3] % patch.rows or self.result.shape[4] % patch.columns)

    def vectors(self, patch: Patch) -> tuple[int, int]:
        """How many pixels one access takes, in the image and in the result."""
        if patch.groups > 1:
            return 1, 1
        return vector_along(self.image, 4, self.image_steps(patch)[1]), vector_along(
            self.result, 4, patch.columns
        )


def vector_along(tensor: Tensor, at: int, step: int) -> int:
    """The widest access along an axis that is entered at multiples of `step`."""
    axes = [Axis(length, (stride,)) for length, stride in zip(tensor.shape, tensor.strides, strict=True)]
    along, others = axes.pop(at), [axis for axis in axes if axis.length > 1]
    return widest_vector(tensor.layout, 0, along, others, math.gcd(step, per_access(tensor.layout)))


def ranked_patches(problem: Sliding, chip: Chip) -> list[Patch]:
    """The patches that fit the registers, the cheapest first. The smallest is always among them."""
    most_groups = vector_along(problem.image, 1, 0)
    if problem.computes_filter:
        most_groups = min(most_groups, vector_along(problem.result, 1, 0))
    sides = []
    for counts, slide, length in zip(_SIDES, problem.slides, problem.result.shape[3:], strict=True):
        step = slide.stride if problem.is_transposed else 1
        sides.append([count * step for count in counts if (count - 1) * step < length])
    groups = [1 << power for power in range(most_groups.bit_length())]
    smallest, *others = itertools.starmap(Patch, itertools.product(*sides, groups))
    costs = {patch: _cost(problem, chip, patch) for patch in others if _fits(problem, patch)}
    costs[smallest] = _cost(problem, chip, smallest)
    return sorted(costs, key=costs.__getitem__)


def _window(problem: Sliding, patch: Patch) -> tuple[int, int]:
    """The rows and columns of the image that a patch meets."""
    down, across = problem.slides

    def met(side: int, slide: Slide) -> int:
        span = (side - 1) * (1 if problem.is_transposed else slide.stride) + slide.reach
        return min(divide_up(span, slide.stride) if problem.is_transposed else span, side * slide.taps)

    return met(patch.rows, down._replace(taps=problem.tap_rows)), met(patch.columns, across)


def _multiply_adds(problem: Sliding, patch: Patch) -> float:
    down, across = problem.slides
    per_result = (
        problem.tap_rows * across.taps / (down.stride * across.stride if problem.is_transposed else 1)
    )
    return math.prod(patch) * problem.outputs * per_result


def _fits(problem: Sliding, patch: Patch) -> bool:
    return registers(problem, patch) <= _REGISTERS and _multiply_adds(problem, patch) <= _MOST_MULTIPLY_ADDS


def registers(problem: Sliding, patch: Patch) -> float:
    (rows, columns), dtype = _window(problem, patch), problem.image.dtype
    loads = columns / problem.vectors(patch)[0]
    # A weight is held from the first row of results that it meets to the last.
    tap_rows = problem.tap_rows if problem.computes_filter else min(patch.rows, problem.tap_rows) - 1
    values = math.prod(patch) * problem.outputs + (tap_rows * problem.slides[1].taps + columns) * patch.groups
    next_row = max(columns * patch.groups * dtype.itemsize / 4, loads) if rows > 1 else 0
    ragged = _RAGGED_REGISTERS if problem.computes_filter and problem.is_ragged(patch) else 0
    return values * dtypes.widened(dtype).itemsize / 4 + next_row + 2 * loads + ragged


def _cost(problem: Sliding, chip: Chip, patch: Patch) -> float:
    """An estimate of the instructions of all threads, in which touching a cache line counts too."""
    (rows, columns), itemsize = _window(problem, patch), problem.image.dtype.itemsize
    image_vector, result_vector = problem.vectors(patch)

    def access(step: int, spread_line_cost: float) -> float:
        apart = (patch.groups if problem.is_channels_last else step) * itemsize
        line_cost = _CACHE_LINE_COST if problem.is_channels_last else spread_line_cost
        return _LOAD_COST + line_cost * min(_LANES * apart / _CACHE_LINE_BYTES, _LANES)

    loads = rows * min(divide_up(columns - 1, image_vector) + 1, columns)
    per_input = _multiply_adds(problem, patch) + loads * access(
        problem.image_steps(patch)[1], _SPREAD_LOAD_COST
    )
    per_input += rows * columns * patch.groups * (1.5 if itemsize == 2 else 1)
    if not problem.computes_filter:
        per_input += 2 * problem.outputs * math.prod(problem.filter.shape[3:])
    stores = problem.outputs * patch.rows * patch.columns / result_vector
    per_store = access(patch.columns, _SPREAD_LOAD_COST if problem.computes_filter else _SPREAD_STORE_COST)
    per_thread = problem.filter.shape[2] * per_input + stores * per_store + _THREAD_COST
    # With more registers, fewer waves are resident to hide the loads' latency.
    per_thread *= math.pow(max(registers(problem, patch) / _FREE_REGISTERS, 1), _OCCUPANCY_EXPONENT)
    # Lanes that each read a whole word fill a cache line already.
    if patch.groups > 1 and itemsize >= 4:
        per_thread *= _NEEDLESS_VECTOR_FACTOR
    threads = math.prod(problem.counts(patch)) * problem.groups // patch.groups
    threads *= problem.filter.shape[1] // problem.outputs
    return per_thread * max(threads, chip.compute_units * _THREADS_TO_FILL_A_UNIT / 2 + threads / 2)
