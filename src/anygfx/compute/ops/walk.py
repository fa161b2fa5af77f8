"""Shares out a tensor with kept and reduced axes among threads and workgroups, for kernels/block/walk.h."""

from __future__ import annotations

import math
from dataclasses import dataclass

from anygfx.compute.ops.axes import (
    Axis,
    Parameters,
    count_of,
    divide_up,
    per_access,
    power_of_two_above,
    widest_vector,
)
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.layout import Layout

_CACHE_LINE = 128
_THREADS_PER_COMPUTE_UNIT = 2048


@dataclass(frozen=True)
class WalkPolicy:
    """An operation's preferences. Memory runs at full speed only with many bytes in flight."""

    threads: int = 256
    long_row_threads: int = 512  # fewer rows are then in flight, and one that is read twice stays in cache
    unroll: int = 4  # loads that a thread has in flight, where they are 16 bytes wide
    narrow_unroll: int = 8  # the same, for narrower loads
    row_loads: int = 8  # a short row gets so few lanes that each has about this many loads
    column_bytes: int = 512  # a long column is read at least this many bytes wide
    fills: float = 8  # work is split until there is this many times what the GPU holds at once
    unsplit_fills: float = 1  # work is not split if it already fills the GPU this many times
    split_loads: int = 16  # work is not split so far that a thread has fewer loads
    most_splits: int = 1 << 20
    most_results: int = 8  # per thread. They meet in LDS, which must hold them for a whole workgroup
    most_terms: int = 16  # of one result, in one load


@dataclass(frozen=True)
class Walk:
    kept: list[Axis]
    reduced: list[Axis]
    along_kept: bool
    vector: int
    threads: int
    reduced_lanes: int
    unroll: int
    reduced_per_split: int

    @property
    def kept_vector(self) -> int:
        return self.vector if self.along_kept else 1

    @property
    def reduced_vector(self) -> int:
        return 1 if self.along_kept else self.vector

    @property
    def kept_count(self) -> int:
        return count_of(self.kept) // self.kept_vector

    @property
    def reduced_count(self) -> int:
        return count_of(self.reduced) // self.reduced_vector

    @property
    def tiles(self) -> int:
        return divide_up(self.kept_count, self.threads // self.reduced_lanes)

    @property
    def splits(self) -> int:
        return max(divide_up(self.reduced_count, self.reduced_per_split), 1)

    @property
    def workgroups(self) -> int:
        return self.tiles * self.splits

    def is_packed(self, layout: Layout, operand: int) -> bool:
        """Whether another operand, too, can move a whole vector at once."""
        spans_reduced = operand < len(self.reduced[0].strides)
        if not self.along_kept and not spans_reduced:
            return False
        reduced = self.reduced if spans_reduced else []
        along, *others = self.kept + reduced if self.along_kept else reduced + self.kept
        return widest_vector(layout, operand, along, others, self.vector) == self.vector

    def defines(self) -> dict[str, int]:
        return {
            "THREADS": self.threads,
            "REDUCED_LANES": self.reduced_lanes,
            "ALONG_KEPT": self.along_kept,
            "VECTOR": self.vector,
            "UNROLL": self.unroll,
            "KEPT_RANK": len(self.kept),
            "REDUCED_RANK": len(self.reduced),
        }

    def add_to(self, parameters: Parameters) -> None:
        parameters.add_axes(self.kept, self.kept_vector)
        parameters.add_axes(self.reduced, self.reduced_vector)
        parameters.add_divisors(self.tiles)
        parameters.add(self.kept_count, self.reduced_count, self.reduced_per_split, self.splits)


def plan_walk(chip: Chip, data: Layout, kept: list[Axis], reduced: list[Axis], policy: WalkPolicy) -> Walk:
    """`data` is the first operand of the axes, and the one whose loads must coalesce."""
    along_kept = (abs(kept[0].strides[0]) or math.inf) < (abs(reduced[0].strides[0]) or math.inf)
    along, *others = kept + reduced if along_kept else reduced + kept
    most = min(per_access(data), policy.most_results if along_kept else policy.most_terms)
    vector = widest_vector(data, 0, along, others, most)
    load_bytes = vector * data.dtype.itemsize
    kept_count = count_of(kept) // (vector if along_kept else 1)
    reduced_count = count_of(reduced) // (1 if along_kept else vector)
    unroll = policy.unroll if vector == per_access(data) else policy.narrow_unroll
    is_long_row = not along_kept and reduced_count >= policy.long_row_threads * policy.row_loads
    threads = policy.long_row_threads if is_long_row else policy.threads
    fill = chip.compute_units * _THREADS_PER_COMPUTE_UNIT // threads

    def tiles(lanes: int) -> int:
        return divide_up(kept_count, threads // lanes)

    # Start with few lanes on each result, which is cheapest, and add more while the GPU has room.
    lanes = max(threads // power_of_two_above(kept_count), 1)
    if along_kept:
        most_lanes = max(threads * load_bytes // policy.column_bytes, 1)
        while (
            lanes < most_lanes and tiles(lanes) < fill * policy.fills and reduced_count >= 2 * lanes * unroll
        ):
            lanes *= 2
    else:
        short_runs = len(reduced) > 1 and along.length * data.dtype.itemsize < _CACHE_LINE // 2
        row = along.length // vector if short_runs else divide_up(reduced_count, policy.row_loads)
        lanes = min(max(lanes, power_of_two_above(row)), threads)
        while lanes < min(threads, reduced_count) and tiles(lanes) < chip.compute_units and not short_runs:
            lanes *= 2

    loads = divide_up(reduced_count, lanes)
    splits = 1
    if tiles(lanes) < fill * policy.unsplit_fills:
        wanted = math.ceil(fill * policy.fills / tiles(lanes))
        splits = max(min(wanted, loads // policy.split_loads, policy.most_splits), 1)
    loads = max(divide_up(loads, splits), 1)
    unroll = min(unroll, loads)
    per_split = divide_up(loads, unroll) * unroll * lanes
    return Walk(kept, reduced, along_kept, vector, threads, lanes, unroll, per_split)
