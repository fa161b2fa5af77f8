"""The tiled kernel: choosing a tile and a split of k, and launching it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from anygfx.compute.ops.axes import (
    NARROW_LIMIT,
    Axis,
    Parameters,
    count_of,
    divide_up,
    joined,
    per_access,
    widest_vector,
)
from anygfx.compute.ops.elementwise.plan import cleared_temporary
from anygfx.compute.ops.gemm.problem import OUT, POSITION, WORKSPACE_BYTES, A, B, C, Gemm
from anygfx.compute.ops.gemm.tiles import STATIC_LDS_BYTES, Tile, default_tiles
from anygfx.compute.ops.plan import Argument, Plan
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import UINT32
from anygfx.compute.runtime.layout import WIDEST_ACCESS
from anygfx.targets import Generation

STREAM_K_MARK = "-among"  # in a tiling's stored name, "/split-among80" is Stream-K with 80 workgroups

_BAND_ROWS = 8
_MIN_SPLIT_DEPTH = 64
_MIN_STREAM_K_DEPTH = 256
_MAX_WORKGROUPS_PER_TILE = 4  # in Stream-K, where one workgroup adds their partial sums serially
_LANES_ALONG_K = 8
_GATHERING_LANES = 32  # fewer lanes along the rows leave each thread fewer values of k to take apart

# The cost model, in cycles of one compute unit.
_MULTIPLY_ADDS_PER_CYCLE = 100
_TILE_OVERHEAD_IN_K = 24  # filling the pipeline and storing the tile cost as much as this much more depth
_SECOND_LAUNCH_CYCLES = 5000
_WORKSPACE_BYTES_PER_CYCLE = 8
_AMD_WORKSPACE_BYTES_PER_CYCLE = 3  # a Radeon has less bandwidth for each compute unit, and a smaller L2


class Tiling(NamedTuple):
    tile: Tile
    splits: int = 1
    stream_k: int = 0  # the number of Stream-K workgroups, or 0 for a workgroup per tile and split

    def __str__(self) -> str:
        if self.stream_k:
            return f"{self.tile}/split{STREAM_K_MARK}{self.stream_k}"
        return f"{self.tile}/split{self.splits}" if self.splits > 1 else str(self.tile)


def ranked_tilings(problem: Gemm, chip: Chip) -> list[Tiling]:
    """The default tilings, the best by the cost model first."""
    problem = stored_along_n(problem)
    tiles = default_tiles(chip, problem.a.dtype)
    # Only the largest tile needs Stream-K to fill the GPU.
    streamed = tiles[0] if stream_k_by_default(chip) else None
    tilings = [
        tiling
        for tiling in tilings_of(problem, chip, tiles)
        if not tiling.stream_k or tiling.tile == streamed
    ]
    return sorted(tilings, key=lambda tiling: estimated_cycles(problem, chip, tiling))


def stream_k_by_default(chip: Chip) -> bool:
    """NVIDIA's defaults were timed without Stream-K, and gfx8 would spill scalar registers."""
    return chip.target is not None and chip.target.generation > Generation.GFX8


def is_buildable(problem: Gemm, tile: Tile) -> bool:
    return tile.buffers == 2 or all(source.load_bytes == WIDEST_ACCESS for source in _sources(problem, tile))


def tilings_of(problem: Gemm, chip: Chip, tiles: Iterable[Tile]) -> Iterator[Tiling]:
    most = min(count_of(problem.k) // _MIN_SPLIT_DEPTH, problem.most_splits)
    for tile in (tile for tile in tiles if is_buildable(problem, tile)):
        count = _tile_count(problem, tile)
        filling = {chip.compute_units * per_unit // count for per_unit in range(1, tile.occupancy + 1)}
        for splits in sorted({1, 2, 3, 4, most} | filling):
            if splits == 1 or 1 < splits <= most:
                yield Tiling(tile, splits)
        if suits_stream_k(problem, tile, workgroups := chip.compute_units * tile.occupancy):
            yield Tiling(tile, stream_k=workgroups)


def suits_stream_k(problem: Gemm, tile: Tile, workgroups: int) -> bool:
    """Whether Stream-K can help. With many tiles, the last round's idle compute units cost little."""
    count, k = _tile_count(problem, tile), count_of(problem.k)
    return (
        count / 2 < workgroups <= count * _MAX_WORKGROUPS_PER_TILE
        and count != workgroups
        and workgroups * max(_MIN_STREAM_K_DEPTH, tile.k) <= count * k < NARROW_LIMIT
        and workgroups * tile.m * tile.n * problem.sum_type.itemsize < WORKSPACE_BYTES
        # The loop over tiles leaves no scalar registers for many axes or many loads.
        and all(source.is_simple for source in _sources(problem, tile))
        and len(problem.m) == len(problem.n) == 1
    )


def estimated_cycles(problem: Gemm, chip: Chip, tiling: Tiling) -> float:
    tile, depth, count = tiling.tile, _split_depth(problem, tiling), _tile_count(problem, tiling.tile)
    splits = divide_up(count_of(problem.k), depth)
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


def plan_tiled(plan: Plan, problem: Gemm, tiling: Tiling | None = None) -> None:
    problem = stored_along_n(problem)
    tiling = tiling or ranked_tilings(problem, plan.chip)[0]
    depth = _split_depth(problem, tiling)
    splits = divide_up(count_of(problem.k), depth)
    if splits == 1:
        _launch(plan, problem, tiling.tile, depth, tiling.stream_k)
    else:
        partial = problem.into_partials(plan, splits)
        _launch(plan, partial, tiling.tile, depth)
        problem.plan_sum_of_partials(plan, partial.out)


def stored_along_n(problem: Gemm) -> Gemm:
    """Threads store along n, so that must be the result's dense axis."""
    along_m, along_n = (_spread(_seen_by(axes, OUT)) for axes in (problem.m, problem.n))
    return problem.transposed() if along_m < along_n else problem


def reads_along_k(problem: Gemm) -> Iterator[bool]:
    """Whether a, and then b, is denser in memory along k than along its rows."""
    return (
        _spread(_seen_by(view.k, A)) < _spread(_seen_by(view.m, A))
        for view in (problem, problem.transposed())
    )


def _seen_by(axes: Sequence[Axis], *operands: int | None) -> list[Axis]:
    """The axes with only these operands' strides, which may let neighbouring axes join."""
    picked = (
        Axis(length, tuple(0 if at is None else strides[at] for at in operands)) for length, strides in axes
    )
    return joined(picked, len(operands))


def _spread(axes: Sequence[Axis]) -> float:
    """How far apart neighbouring lanes reach along these axes. A short axis counts as a wider stride."""
    length, (stride, *_) = axes[0]
    return (abs(stride) or math.inf) * max(8 / length, 1)


def _tile_count(problem: Gemm, tile: Tile) -> int:
    m, n, _ = problem.sizes
    return count_of(problem.batch) * divide_up(m, tile.m) * divide_up(n, tile.n)


def _split_depth(problem: Gemm, tiling: Tiling) -> int:
    return divide_up(count_of(problem.k), tiling.splits * tiling.tile.k) * tiling.tile.k


class _Source(NamedTuple):
    """An operand as kernels/block/gemm_sources.h takes it."""

    rows: list[Axis]
    depth: list[Axis]
    form: str
    is_wide: bool
    load_bytes: int
    is_simple: bool

    @classmethod
    def of(cls, problem: Gemm, operand: int, tile: Tile) -> _Source:
        """`problem` is transposed for B."""
        layout, is_windowed = problem.a.layout, problem.windowed == A
        tile_rows = tile.m if operand == A else tile.n
        rows, depth, batch = (
            _seen_by(axes, A, POSITION if is_windowed else None)
            for axes in (problem.m, problem.k, problem.batch)
        )
        along_k = _spread(depth) < _spread(rows)
        along, *others = depth + rows if along_k else rows + depth
        # A thread that transposes needs enough loads to fill a word of LDS with values of k.
        loads = 1 if along_k else min(tile.k_pack, max(4 // layout.dtype.itemsize, 1))
        per_thread = max(tile_rows * tile.k // tile.threads // loads, 1)
        most = 1 if along.strides[1] else min(per_access(layout), per_thread)
        vector = widest_vector(layout, 0, along, others + batch, min(most, tile.k))
        slides = len(depth) == 1 and not is_windowed
        near, far = (tile.k, tile_rows) if along_k else (tile_rows, tile.k)
        wanted = _LANES_ALONG_K if along_k else tile.threads if slides else _GATHERING_LANES
        near_lanes = max(min(near // vector, wanted), tile.threads // far)
        form = (along_k, vector, near_lanes, along.strides[0] == 1, problem.conjugate_a, is_windowed)
        # Where a source slides, its narrow offsets count bytes and have no sign.
        is_backward = slides and any(strides[0] < 0 for _, strides in rows + depth)
        is_wide = is_backward or problem.reach(A) * (layout.dtype.itemsize if slides else 1) >= NARROW_LIMIT
        spelled = ", ".join(str(int(value)) for value in (*form, len(rows), len(depth)))
        is_simple = slides and not is_wide and len(batch) == 1 and vector == most
        return cls(rows, depth, spelled, is_wide, vector * layout.dtype.itemsize, is_simple)


def _sources(problem: Gemm, tile: Tile) -> tuple[_Source, _Source]:
    return _Source.of(problem, A, tile), _Source.of(problem.transposed(), B, tile)


def _launch(plan: Plan, problem: Gemm, tile: Tile, depth: int, stream_k: int = 0) -> None:
    a, b, c, out, (m, n, k) = problem.a, problem.b, problem.c, problem.out, problem.sizes
    rows, columns, splits = divide_up(m, tile.m), divide_up(n, tile.n), divide_up(k, depth)
    workgroups = _tile_count(problem, tile) * splits
    source_a, source_b = _sources(problem, tile)
    batch = _seen_by(problem.batch, C, OUT, A, B)
    result_rows, result_columns = (_seen_by(axes, C, OUT) for axes in (problem.m, problem.n))

    wide = source_a.is_wide or source_b.is_wide or problem.window.is_wide or k >= NARROW_LIMIT
    parameters = Parameters(a, b, c, out, wide=wide)
    parameters.add_divisors(rows * columns, splits, _BAND_ROWS * columns, rows % _BAND_ROWS)
    parameters.add(workgroups, rows // _BAND_ROWS, m, n, k, depth, problem.result_count, *problem.window)
    for axes in (batch, *source_a[:2], *source_b[:2], result_rows, result_columns):
        parameters.add_axes(axes)
    arguments: list[Argument] = [a, b, c, out, *problem.alpha, *problem.beta]
    if stream_k:
        parameters.add_divisors(slices := divide_up(k, tile.k), stream_k)
        parameters.add(*divmod(workgroups * slices, stream_k))
        arguments += [
            plan.temporary((stream_k, tile.m, tile.n), problem.sum_type),
            cleared_temporary(plan, 1 + stream_k, UINT32),
        ]
        workgroups = stream_k

    along, *others = result_columns + result_rows + batch
    out_vector = widest_vector(out.layout, 1, along, others, 4)
    staged = tile.staged_type(a.dtype)
    lds_bytes = tile.padded_lds_bytes(staged) if tile.lanes > 1 else 0
    dynamic_lds_bytes = lds_bytes if lds_bytes > STATIC_LDS_BYTES else 0
    defines = {
        **problem.defines(),
        "A_FORM": source_a.form,
        "B_FORM": source_b.form,
        "STAGED_TYPE": staged,
        "TILE_M": tile.m,
        "TILE_N": tile.n,
        "TILE_K": tile.k,
        "THREAD_TILE_M": tile.thread_tile_m,
        "THREAD_TILE_N": tile.thread_tile_n,
        "MATRIX_UNIT": tile.lanes > 1,
        "DOT_LENGTH": tile.dot,
        "K_PACK": tile.k_pack,
        "BUFFERS": tile.buffers,
        "OCCUPANCY": tile.occupancy,
        "DYNAMIC_LDS_BYTES": dynamic_lds_bytes,
        "BAND_ROWS": _BAND_ROWS,
        "STREAM_K": stream_k > 0,
        "BATCH_RANK": len(batch),
        "M_RANK": len(result_rows),
        "N_RANK": len(result_columns),
        "OUT_VECTOR": out_vector,
        "C_PACKED": c is not None and widest_vector(c.layout, 0, along, others, out_vector) == out_vector,
    }
    plan.launch("gemm", defines, workgroups, tile.threads, arguments, parameters, dynamic_lds_bytes)
