"""The tile sizes that the GEMM kernel is built with by default."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.dtypes import DType
from anygfx.targets import Feature, Generation

STATIC_LDS_BYTES = 48 * 1024  # on NVIDIA, more must be asked for at the launch
_MOST_STAGING_BYTES = 96  # of the next slices, in one thread's registers
_MAX_OCCUPANCY = 8
_FIRST_WITH_MMA = 80
_DOT_FEATURES = {"float16": Feature.DOT2_F16, "int8": Feature.DOT4_I8}


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    thread_tile_m: int
    thread_tile_n: int
    occupancy: int  # how many workgroups a compute unit should hold at once
    speed: float = 1.0  # on a large product, relative to the best float32 tile
    lanes: int = 1  # threads that share a thread tile: 1, or a whole wave on a matrix unit
    dot: int = 1  # values of k that one of a thread's instructions takes
    buffers: int = 2  # with more than two, 16-byte loads are copied straight from global memory to LDS
    k_pack: int = 1  # values of k that must be neighbours in LDS, however they lie in memory

    @property
    def threads(self) -> int:
        return (self.m // self.thread_tile_m) * (self.n // self.thread_tile_n) * self.lanes

    def __str__(self) -> str:
        """The name that tuned choices are stored under, so it must not change."""
        name = f"{self.m}x{self.n}x{self.k}/{self.thread_tile_m}x{self.thread_tile_n}"
        return f"{name}/{self.buffers}buffers" if self.buffers > 2 else name

    def padded_lds_bytes(self, source: DType) -> int:
        """An upper bound on the LDS that the tile needs."""
        skew = 2 if self.lanes > 1 and self.k_pack > 1 else 0
        return self.buffers * (self.m + self.n) * (self.k * source.itemsize + 16 + skew)

    def staged_type(self, source: DType) -> DType:
        """What LDS holds. 16-bit integers tell the compiler that AMD's full-rate 24-bit multiply will do."""
        if self.lanes > 1 or self.dot > 1:
            return source
        return dtypes.INT16 if source == dtypes.INT8 else dtypes.widened(source)


# By the size of a sum in bytes.
_NVIDIA = {
    4: (
        Tile(128, 128, 16, 8, 8, 2),
        Tile(128, 64, 16, 8, 8, 3, 0.93),
        Tile(64, 128, 16, 8, 8, 3, 0.93),
        Tile(64, 64, 16, 8, 4, 4, 0.84),
        Tile(32, 32, 16, 4, 4, 8, 0.64),
    ),
    8: (Tile(64, 64, 16, 8, 4, 3), Tile(32, 32, 8, 4, 4, 8, 0.7)),
    16: (Tile(64, 64, 8, 4, 4, 2), Tile(32, 32, 8, 2, 2, 4, 0.6)),
}
_AMD = {
    4: (
        Tile(128, 128, 8, 8, 8, 2),
        Tile(64, 128, 8, 8, 8, 4, 0.93),
        Tile(64, 64, 16, 4, 4, 4, 0.75),
        Tile(32, 32, 16, 4, 4, 8, 0.6),
    ),
    8: (Tile(64, 64, 8, 4, 4, 3), Tile(32, 32, 8, 2, 2, 4, 0.6)),
    16: (Tile(64, 64, 4, 4, 4, 2), Tile(32, 32, 8, 2, 2, 4, 0.6)),
}
# Clang regroups plain integer sums across a slice, which keeps too many products live in large thread tiles.
_AMD_INTEGER = tuple(tile for tile in _AMD[4] if tile.thread_tile_m < 8)
# From gfx10 on, a workgroup spreads over two compute units, so it may be twice as large.
_RDNA = _AMD | {4: (Tile(256, 128, 8, 8, 8, 1), *_AMD[4])}

# For matrix units, with k in 16-bit elements.
_MMA = (
    Tile(128, 128, 32, 64, 64, 2, 5.8),
    Tile(64, 128, 32, 32, 64, 3, 4),
    Tile(64, 64, 32, 32, 32, 4, 3.3),
    Tile(32, 32, 32, 16, 16, 8, 1.5),
)
_BUFFERED_MMA = (Tile(256, 128, 64, 64, 64, 1, 7.8, buffers=3), Tile(128, 128, 32, 64, 64, 2, 6.6, buffers=4))
_MFMA = (Tile(128, 128, 32, 64, 64, 1, 4), Tile(64, 64, 32, 32, 32, 3, 3), Tile(32, 32, 32, 16, 16, 6, 1.5))
# gfx11's WMMA holds each operand twice, so a wave has registers for only half as large a tile.
_WMMA = (Tile(128, 128, 32, 32, 64, 1, 4), *_MFMA[1:])


def default_tiles(chip: Chip, source: DType) -> tuple[Tile, ...]:
    sum_type, target = dtypes.widened(source), chip.target
    if source.itemsize < 4 and (tiles := _matrix_tiles(chip, source)):
        # NVIDIA can transpose as it reads LDS. AMD would have to read element by element.
        k_pack = 16 // source.itemsize if target else 1
        return tuple(
            tile._replace(k=tile.k * 2 // source.itemsize, lanes=chip.wave_size, k_pack=k_pack)
            for tile in tiles
        )
    if target is None:
        return _NVIDIA[sum_type.itemsize]
    tiles = (_RDNA if target.generation >= Generation.GFX10_1 else _AMD)[sum_type.itemsize]
    if Feature.PACKED_FP32 in target.features:
        # Clang pairs up a deeper slice's floats in a way that can leave a fragment in scratch memory.
        tiles = tuple(tile._replace(k=min(tile.k, 8)) for tile in tiles)
    if _DOT_FEATURES.get(source.name) in target.features:
        dot = 4 // source.itemsize
        return tuple(tile._replace(k=8 * dot, speed=tile.speed * dot, dot=dot, k_pack=dot) for tile in tiles)
    return _AMD_INTEGER if sum_type.kind == "i" else tiles


def possible_tiles(chip: Chip, source: DType) -> Iterator[Tile]:
    """Every tile that the kernel can be built with and that should fit the registers and LDS."""
    defaults = default_tiles(chip, source)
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


def _matrix_tiles(chip: Chip, source: DType) -> tuple[Tile, ...]:
    # Bytes may have to be gathered one by one, which leaves no registers for the largest wave tiles.
    is_bytes = source.itemsize == 1
    if chip.target is None:
        tiles: tuple[Tile, ...] = _MMA[1:] if is_bytes else _BUFFERED_MMA + _MMA
        tiles = tuple(tile for tile in tiles if tile.padded_lds_bytes(dtypes.FLOAT16) <= chip.lds_bytes)
        return tiles if chip.compute_capability >= _FIRST_WITH_MMA else ()
    features = chip.target.features
    if Feature.MFMA in features:
        return _MFMA
    return (_WMMA[1:] if is_bytes else _WMMA) if Feature.WMMA in features else ()
