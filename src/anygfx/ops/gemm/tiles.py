"""The tile sizes that the GEMM kernel is built with by default."""

from __future__ import annotations

from typing import NamedTuple

from anygfx.runtime import dtypes
from anygfx.runtime.backend import Chip
from anygfx.runtime.dtypes import DType
from anygfx.targets import Generation


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    thread_m: int
    thread_n: int
    resident: int  # workgroups that a compute unit should hold at once
    speed: float = 1.0  # on a large product, relative to the best tile

    @property
    def threads(self) -> int:
        return (self.m // self.thread_m) * (self.n // self.thread_n)

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}/{self.thread_m}x{self.thread_n}"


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
    4: (Tile(128, 128, 8, 8, 8, 2), Tile(64, 64, 16, 4, 4, 4, 0.75), Tile(32, 32, 16, 4, 4, 8, 0.6)),
    8: (Tile(64, 64, 8, 4, 4, 3), Tile(32, 32, 8, 2, 2, 4, 0.6)),
    16: (Tile(64, 64, 4, 4, 4, 2), Tile(32, 32, 8, 2, 2, 4, 0.6)),
}
# Clang regroups integer sums across a slice, which keeps too many products alive for the largest tile.
_AMD_INTEGER = _AMD[4][1:]
# From gfx10 on, a workgroup spreads over two compute units, so it may be twice as large.
_RDNA = _AMD | {4: (Tile(256, 128, 8, 8, 8, 1), *_AMD[4])}


def default_tiles(chip: Chip, sum_type: DType) -> tuple[Tile, ...]:
    if chip.target is None:
        return _NVIDIA[sum_type.itemsize]
    if sum_type.kind == "i":
        return _AMD_INTEGER
    return (_RDNA if chip.target.generation >= Generation.GFX10_1 else _AMD)[sum_type.itemsize]


def staged_type(source: DType) -> DType:
    """What LDS holds. 16-bit integers tell the compiler that AMD's full-rate 24-bit multiply will do."""
    return dtypes.INT16 if source == dtypes.INT8 else dtypes.widened(source)
