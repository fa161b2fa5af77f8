"""The tilings that a tuner may choose among for a product, and the one that it has stored."""

from __future__ import annotations

import functools

from anygfx.ops import store
from anygfx.ops.axes import count_of
from anygfx.ops.gemm.problem import Gemm
from anygfx.ops.gemm.tiled import Tiling, is_buildable, reads_along_k, stored_along_n
from anygfx.ops.gemm.tiles import Tile, default_tiles, possible_tiles
from anygfx.runtime.backend import Chip
from anygfx.runtime.dtypes import DType


@functools.cache
def tiles_by_name(chip: Chip, source: DType) -> dict[str, Tile]:
    return {str(tile): tile for tile in (*possible_tiles(chip, source), *default_tiles(chip, source))}


def key_of(problem: Gemm) -> str:
    """As the memory sees it, so a row-major product and its column-major twin are one problem."""
    problem = stored_along_n(problem)
    layouts = ("k" if along_k else "rows" for along_k in reads_along_k(problem))
    return (
        f"gemm; {problem.a.dtype} to {problem.out.dtype}; {'x'.join(map(str, problem.sizes))}; "
        f"batch {count_of(problem.batch)}; along {' and '.join(layouts)}"
    )


def tiling_named(name: str, problem: Gemm, chip: Chip) -> Tiling | None:
    """None if it can't serve this problem, as when its operands are aligned less well than the tuner's."""
    tile_name, _, splits = name.partition("/split")
    tile = tiles_by_name(chip, problem.a.dtype).get(tile_name)
    if tile is None or not (splits or "1").isdecimal() or not 1 <= int(splits or 1) <= problem.most_splits:
        return None
    return Tiling(tile, int(splits or 1)) if is_buildable(stored_along_n(problem), tile) else None


def stored_tiling(problem: Gemm, chip: Chip) -> Tiling | None:
    entry = store.load(chip, key_of(problem))
    return entry and tiling_named(entry.choice, problem, chip)
