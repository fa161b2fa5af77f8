"""The tiled kernel: choosing a tile and a split of k, and launching it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from anygfx.ops.axes import Axis, Parameters, count_of, divide_up, per_access, reach_of, widest_vector
from anygfx.ops.gemm.problem import OUT, A, B, C, Gemm
from anygfx.ops.gemm.tiles import Tile, default_tiles, staged_type
from anygfx.ops.plan import Plan, Tensor
from anygfx.runtime.backend import Chip

_BAND_ROWS = 8
_LEAST_SPLIT_DEPTH = 64

# The cost model, in cycles of one compute unit.
_MULTIPLY_ADDS_PER_CYCLE = 100
_TILE_OVERHEAD_IN_K = 24  # filling the pipeline and storing the tile cost as much as this much more depth
_SECOND_LAUNCH_CYCLES = 5000
_WORKSPACE_BYTES_PER_CYCLE = 8


class Tiling(NamedTuple):
    tile: Tile
    splits: int = 1


def tilings(problem: Gemm, chip: Chip) -> Iterator[Tiling]:
    most = min(problem.k.length // _LEAST_SPLIT_DEPTH, problem.most_splits)
    for tile in default_tiles(chip, problem.sum_type):
        tiles = _tile_count(problem, tile)
        filling = {chip.compute_units * each // tiles for each in range(1, tile.resident + 1)}
        for splits in sorted({1, 2, 3, 4, most} | filling):
            if splits == 1 or 1 < splits <= most:
                yield Tiling(tile, splits)


def estimated_cycles(problem: Gemm, chip: Chip, tiling: Tiling) -> float:
    tile, depth = tiling.tile, _split_depth(problem, tiling)
    splits = divide_up(problem.k.length, depth)
    per_unit = divide_up(_tile_count(problem, tile) * splits, chip.compute_units)
    # A compute unit with fewer workgroups than it could hold hides less latency.
    speed = tile.speed * (min(per_unit, tile.resident) / tile.resident) ** 0.15
    weight = problem.sum_type.itemsize // 4 * (2 if problem.sum_type.kind == "c" else 1)
    cycles = (
        per_unit * tile.m * tile.n * (depth + _TILE_OVERHEAD_IN_K) * weight / speed / _MULTIPLY_ADDS_PER_CYCLE
    )
    if splits > 1:
        workspace = splits * problem.result_count * problem.sum_type.itemsize
        cycles += _SECOND_LAUNCH_CYCLES + workspace / chip.compute_units / _WORKSPACE_BYTES_PER_CYCLE
    return float(cycles)


def plan_tiled(plan: Plan, problem: Gemm, tiling: Tiling | None = None) -> None:
    # Threads store along n, so that must be the result's dense axis.
    if abs(problem.m.strides[OUT] or math.inf) < abs(problem.n.strides[OUT] or math.inf):
        problem = problem.transposed()
    if tiling is None:
        tiling = min(tilings(problem, plan.chip), key=lambda each: estimated_cycles(problem, plan.chip, each))
    depth = _split_depth(problem, tiling)
    splits = divide_up(problem.k.length, depth)
    if splits == 1:
        _launch(plan, problem, tiling.tile, depth)
    else:
        partial = problem.into_partials(plan, splits)
        _launch(plan, partial, tiling.tile, depth)
        problem.plan_sum_of_partials(plan, partial.out)


def _tile_count(problem: Gemm, tile: Tile) -> int:
    return count_of(problem.batch) * divide_up(problem.m.length, tile.m) * divide_up(problem.n.length, tile.n)


def _split_depth(problem: Gemm, tiling: Tiling) -> int:
    return divide_up(problem.k.length, tiling.splits * tiling.tile.k) * tiling.tile.k


def _loader(problem: Gemm, name: str, operand: int, rows: Axis, tile_rows: int, tile: Tile) -> dict[str, int]:
    layout, k = (problem.a, problem.b)[operand].layout, problem.k
    along_k = abs(k.strides[operand] or math.inf) < abs(rows.strides[operand] or math.inf)
    along, across = (k, rows) if along_k else (rows, k)
    most = min(per_access(layout), tile_rows * tile.k // tile.threads, tile.k, 8)
    return {
        f"{name}_ALONG_K": along_k,
        f"{name}_VECTOR": widest_vector(layout, operand, along, [across, *problem.batch], most),
        f"{name}_DENSE": along.strides[operand] == 1,
    }


def _needs_wide_offsets(operand: Tensor) -> bool:
    """The loaders' narrow offsets count bytes and have no sign."""
    return min(operand.strides) < 0 or reach_of(operand) * operand.dtype.itemsize >= 2**31


def _launch(plan: Plan, problem: Gemm, tile: Tile, depth: int) -> None:
    a, b, c, out, m, n, k = problem.a, problem.b, problem.c, problem.out, problem.m, problem.n, problem.k
    rows, columns, splits = (
        divide_up(m.length, tile.m),
        divide_up(n.length, tile.n),
        divide_up(k.length, depth),
    )
    workgroups = _tile_count(problem, tile) * splits

    parameters = Parameters(a, b, c, out, wide=_needs_wide_offsets(a) or _needs_wide_offsets(b))
    parameters.add_axes(problem.batch)
    parameters.add_divisors(rows * columns, splits, _BAND_ROWS * columns, rows % _BAND_ROWS)
    parameters.add(workgroups, rows // _BAND_ROWS, m.length, n.length, k.length, depth, problem.result_count)
    parameters.add(m.strides[A], k.strides[A], n.strides[B], k.strides[B])
    parameters.add(m.strides[C], n.strides[C], m.strides[OUT], n.strides[OUT])

    staged = staged_type(a.dtype)
    run = min(tile.thread_n, 4, 16 // staged.itemsize)
    results = [(out, OUT), (c, C)]
    defines = {
        **problem.defines(),
        **_loader(problem, "A", A, m, tile.m, tile),
        **_loader(problem, "B", B, n, tile.n, tile),
        "WIDE_INDEX": parameters.wide,
        "STAGED_TYPE": staged,
        "TILE_M": tile.m,
        "TILE_N": tile.n,
        "TILE_K": tile.k,
        "THREAD_M": tile.thread_m,
        "THREAD_N": tile.thread_n,
        "RESIDENT": tile.resident,
        "BAND_ROWS": _BAND_ROWS,
        "BATCH_RANK": len(problem.batch),
        "OUT_PACKED": all(
            widest_vector(each.layout, operand, n, [m, *problem.batch], run) == run
            for each, operand in results
            if each
        ),
    }
    arguments = (a, b, c, out, *problem.alpha, *problem.beta)
    plan.launch("gemm", defines, workgroups, tile.threads, arguments, parameters.packed())
