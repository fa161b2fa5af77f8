"""From CSR arrays on the host to the tiles that kernels/thread/csr.h describes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.ops.axes import divide_up

TILE_ENTRIES = 256
_ENDS_ROW, _BLANK = np.uint32(1 << 31), np.uint32(2**31 - 1)
_LONGEST_SIDE = 2**31 - 1
_MOST_SERIAL_CARRIES = 32  # a row with more is finished by a whole workgroup


class Tiles(NamedTuple):
    values: NDArray[Any]
    places: NDArray[np.uint32]
    first_rows: NDArray[np.int32]  # of each tile
    split_rows: NDArray[np.int32]  # one SplitRow to a line, the long ones first
    long_rows: int


def check_csr(
    shape: tuple[int, ...], data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any]
) -> None:
    """SciPy skips most of these checks, and kernels trust what passes them."""
    if len(shape) != 2 or not all(0 <= side <= _LONGEST_SIDE for side in shape):
        raise BadValue(f"matrix has shape {shape}; expected two lengths below 2**31")
    for name, array in (("data", data), ("indices", indices), ("indptr", indptr)):
        if array.ndim != 1:
            raise BadValue(f"matrix.{name} has shape {array.shape}; expected one axis")
        if name != "data" and array.dtype.kind not in "iu":
            raise BadType(f"matrix.{name} has dtype {array.dtype}; expected integers")
    rows, columns = shape
    if len(indptr) != rows + 1:
        raise BadValue(f"matrix.indptr has {len(indptr)} elements; expected {rows + 1} for {rows} rows")
    if indptr[0] != 0:
        raise BadValue(f"matrix.indptr starts with {indptr[0]}; expected 0")
    if (falls := indptr[1:] < indptr[:-1]).any():
        raise BadValue(f"matrix.indptr falls at row {falls.argmax()}; expected it never to decrease")
    if len(data) != len(indices):
        raise BadValue(
            f"matrix.data has {len(data)} elements; expected {len(indices)}, as matrix.indices has"
        )
    if indptr[-1] > len(indices):
        raise BadValue(f"matrix.indptr ends with {indptr[-1]}; expected at most the {len(indices)} entries")
    used = indices[: indptr[-1]]
    if len(used) and (used.min() < 0 or used.max() >= columns):
        where = ((used < 0) | (used >= columns)).argmax()
        raise BadValue(f"matrix.indices[{where}] is {used[where]}; expected one of the {columns} columns")


def tiled(data: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any]) -> Tiles:
    """Empty rows get one blank entry each, so that they too count as work and are written."""
    indptr = indptr.astype(np.int64)
    count, lengths = int(indptr[-1]), np.diff(indptr)
    bounds = np.concatenate([[0], np.cumsum(np.maximum(lengths, 1))])
    size = divide_up(int(bounds[-1]), TILE_ENTRIES) * TILE_ENTRIES
    is_entry = np.zeros(size, bool)
    is_entry[: bounds[-1]] = True
    is_entry[bounds[:-1][lengths == 0]] = False
    values, places = np.zeros(size, data.dtype), np.full(size, _BLANK)
    values[is_entry], places[is_entry] = data[:count], indices[:count]
    places[bounds[1:] - 1] |= _ENDS_ROW

    first_rows = np.searchsorted(bounds, np.arange(0, size, TILE_ENTRIES), side="right") - 1
    rows = np.unique(first_rows)
    first_tiles = bounds[rows] // TILE_ENTRIES
    carries = (bounds[rows + 1] - 1) // TILE_ENTRIES - first_tiles
    split_rows = np.stack([rows, first_tiles, carries, np.zeros_like(rows)], axis=1).astype(np.int32)
    is_long = carries > _MOST_SERIAL_CARRIES
    ordered = np.concatenate([split_rows[is_long], split_rows[~is_long & (carries > 0)]])
    return Tiles(values, places, first_rows.astype(np.int32), ordered, int(is_long.sum()))
