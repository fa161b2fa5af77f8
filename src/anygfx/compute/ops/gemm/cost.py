"""The cost model that picks a tiling. It counts the cycles of the busiest compute unit."""

import math

from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.gemm.problem import Gemm
from anygfx.compute.ops.gemm.tiles import WARPGROUP_ROWS, Tiling
from anygfx.compute.runtime.backend import Chip

_MULTIPLY_ADDS_PER_CYCLE = 100
_TILE_OVERHEAD_IN_K = 24  # filling the pipeline and storing the tile cost as much as this much more depth
_SECOND_LAUNCH_CYCLES = 5000
_WORKSPACE_BYTES_PER_CYCLE = 8
_AMD_WORKSPACE_BYTES_PER_CYCLE = 3  # a Radeon has less bandwidth for each compute unit, and a smaller L2

# For warpgroups, fitted to timings on an H100. Rates are those of one compute unit.
_WARPGROUP_MULTIPLY_ADDS_PER_CYCLE = 2400
_READING_A_IN_COLUMNS = 32  # an instruction costs as much as this many more columns
_CACHE_BYTES_PER_CYCLE = 64
_MEMORY_BYTES_PER_CYCLE = 15
_RESULTS_PER_CYCLE = 12.5
_EARLY_LAUNCH_CYCLES = 2500
_PARTIAL_SUM_BYTES_PER_CYCLE = 10


def estimated_cycles(problem: Gemm, chip: Chip, tiling: Tiling) -> float:
    estimate = _with_warpgroups if tiling.tile.is_for_warpgroups else _with_waves
    return estimate(problem, chip, tiling)


def _with_warpgroups(problem: Gemm, chip: Chip, tiling: Tiling) -> float:
    """A warpgroup multiplies about as fast as the caches can feed it, so both count."""
    tile, (m, n, k), units = tiling.tile, problem.sizes, chip.compute_units
    depth, rows, itemsize = tiling.split_depth(k), min(tile.m, m), problem.a.dtype.itemsize
    splits = divide_up(k, depth)
    count = problem.tile_count(tile) * splits
    rounds = divide_up(count, units)
    multiply_adds = rounds * depth * max(tile.m, WARPGROUP_ROWS) * (tile.n + _READING_A_IN_COLUMNS)
    from_cache = count * depth * (rows + tile.n) * itemsize / _CACHE_BYTES_PER_CYCLE
    from_memory = problem.result_count / (m * n) * (m + n) * k * itemsize / _MEMORY_BYTES_PER_CYCLE
    multiplying = multiply_adds / _WARPGROUP_MULTIPLY_ADDS_PER_CYCLE
    cycles = math.hypot(multiplying, max(from_cache, from_memory) / units)
    cycles += rounds * rows * tile.n / _RESULTS_PER_CYCLE
    if splits > 1:
        workspace = splits * problem.result_count * problem.sum_type.itemsize
        cycles += _EARLY_LAUNCH_CYCLES + workspace / units / _PARTIAL_SUM_BYTES_PER_CYCLE
    return cycles


def _with_waves(problem: Gemm, chip: Chip, tiling: Tiling) -> float:
    tile, k = tiling.tile, problem.sizes[2]
    depth, count = tiling.split_depth(k), problem.tile_count(tile)
    splits = divide_up(k, depth)
    per_unit = divide_up(tiling.stream_k or count * splits, chip.compute_units)
    partial_sums = splits * problem.result_count if splits > 1 else 0
    if tiling.stream_k:
        depth = depth * count // tiling.stream_k + _TILE_OVERHEAD_IN_K * divide_up(count, tiling.stream_k)
        partial_sums = tiling.stream_k * tile.m * tile.n // 2  # written while other workgroups multiply
    # A compute unit with fewer workgroups than it could hold hides less latency.
    speed = tile.speed * (min(per_unit, tile.occupancy) / tile.occupancy) ** 0.15
    weight = problem.sum_type.itemsize // 4 * (2 if problem.sum_type.kind == "c" else 1)
    cycles = (
        per_unit * tile.m * tile.n * (depth + _TILE_OVERHEAD_IN_K) * weight / speed / _MULTIPLY_ADDS_PER_CYCLE
    )
    if partial_sums:
        workspace = partial_sums * problem.sum_type.itemsize
        bandwidth = _AMD_WORKSPACE_BYTES_PER_CYCLE if chip.target else _WORKSPACE_BYTES_PER_CYCLE
        cycles += _SECOND_LAUNCH_CYCLES + workspace / chip.compute_units / bandwidth
    return float(cycles)
