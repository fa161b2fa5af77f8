"""The tiles that a tuner may try besides the default ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from anygfx.compute.ops.gemm.tiles import STATIC_LDS_BYTES, Tile, basic_tiles
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import DType

_MOST_STAGING_BYTES = 96  # of the next slices, in one thread's registers
_MAX_OCCUPANCY = 8


def possible_tiles(chip: Chip, source: DType) -> Iterator[Tile]:
    """Every tile that the kernel can be built with and that should fit the registers and LDS."""
    defaults = basic_tiles(chip, source)
    like = defaults[-1]
    most_results = max(tile.thread_tile_m * tile.thread_tile_n for tile in defaults)
    most_threads = max(256, *(tile.threads for tile in defaults))
    thread_sides = (16, 32, 64) if like.lanes > 1 else (2, 4, 8)
    depths = (like.k,) if like.lanes > 1 else tuple(steps * like.dot for steps in (4, 8, 16, 32))
    sides = (8, 16, 32, 64, 128, 256)
    for m, n, k, rows, columns in itertools.product(sides, sides, depths, thread_sides, thread_sides):
        tile = like._replace(m=m, n=n, k=k, thread_tile_m=rows, thread_tile_n=columns)
        patch = (1, 1) if like.lanes > 1 else (4, 8)
        staged = tile.staged_type(source)
        staging_bytes = (m + n) * k * max(source.itemsize, 2) // max(tile.threads, 1)
        if (
            m // rows >= patch[0]
            and n // columns >= patch[1]
            and chip.wave_size <= tile.threads <= min(most_threads, min(m, n) * k)
            and rows * columns <= most_results
            and staging_bytes <= _MOST_STAGING_BYTES
            and tile.padded_lds_bytes(staged) <= STATIC_LDS_BYTES
        ):
            yield _with_estimates(tile, defaults, chip, source)
    yield from defaults


def _with_estimates(tile: Tile, defaults: tuple[Tile, ...], chip: Chip, source: DType) -> Tile:
    """The tile with its speed and occupancy, which are scaled from those of the best default tile."""
    best = next(default for default in defaults if default.buffers == 2)
    by_registers = best.occupancy * _registers(best, source) / _registers(tile, source)
    by_lds = chip.lds_bytes // tile.padded_lds_bytes(tile.staged_type(source))
    occupancy = max(int(min(by_registers, by_lds, _MAX_OCCUPANCY)), 1)
    return tile._replace(occupancy=occupancy, speed=best.speed * _reuse(tile) / _reuse(best))


def _reuse(tile: Tile) -> float:
    """The estimated fraction of the time that goes to multiplying, and not to reading LDS or memory."""
    rows, columns, whole = tile.thread_tile_m, tile.thread_tile_n, tile.m * tile.n
    results, per_read = rows * columns, 1.5 if tile.lanes == 1 else 12
    return results / (results + per_read * (rows + columns)) * whole / (whole + 6 * (tile.m + tile.n))


def _registers(tile: Tile, source: DType) -> float:
    """An estimate of the 32-bit registers that a whole workgroup uses."""
    sums = tile.thread_tile_m * tile.thread_tile_n / tile.lanes
    fragments = (tile.thread_tile_m + tile.thread_tile_n) * (2 if tile.lanes == 1 else 0.5)
    staging = (tile.m + tile.n) * tile.k * max(source.itemsize, 2) / 4
    return ((sums + fragments) * dtypes.widened(source).itemsize / 4 + 16) * tile.threads + staging
