"""A tiled sparse matrix times a dense one, of which a vector is the case of one column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anygfx.compute.ops.axes import Axis, Parameters, divide_up, per_access, widest_vector
from anygfx.compute.ops.copy import plan_copy
from anygfx.compute.ops.plan import Defines, Plan, Tensor
from anygfx.compute.ops.sparse import storage
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType

_THREADS = 256
_VECTOR_RUN = 4  # neighbouring entries in one lane: their places are one load
_MATRIX_RUN = 8  # rows of x that a thread has in flight
_MOST_RUN_BYTES = 64  # of entries; clang 21 crashes on one load of eight complex doubles


class TiledMatrix(NamedTuple):
    """`storage.Tiles` on the device."""

    values: Tensor
    places: Tensor
    first_rows: Tensor
    split_rows: Tensor
    long_rows: int

    @property
    def tiles(self) -> int:
        return self.first_rows.shape[0]


def result_dtype(matrix: DType, x: DType) -> DType:
    """SciPy's choice, which has no 16-bit floats."""
    return np.result_type(
        *(dtype if dtypes.is_integer(dtype) else dtypes.widened(dtype) for dtype in (matrix, x))
    )


def plan_product(plan: Plan, matrix: TiledMatrix, x: Tensor, out: Tensor) -> None:
    """`x` and `out` have two axes."""
    if not out.layout.size:
        return
    if not x.layout.size:
        zero = plan.table(np.zeros((1, 1), out.dtype))
        plan_copy(plan, zero.viewed(zero.layout._replace(shape=out.shape, strides=(0, 0))), out)
        return
    # Unsigned arithmetic wraps as NumPy's does; signed overflow would be undefined.
    sum_type = dtypes.UINT64 if dtypes.is_integer(out.dtype) else out.dtype
    carries = plan.temporary((matrix.tiles, out.shape[1]), sum_type)
    (_times_vector if out.shape[1] == 1 else _times_matrix)(plan, matrix, x, out, carries)
    _add_carries(plan, matrix, carries, out)


def _types(matrix: TiledMatrix, x: Tensor, out: Tensor, carries: Tensor) -> Defines:
    return {
        "VALUE_TYPE": matrix.values.dtype,
        "IN_TYPE": x.dtype,
        "OUT_TYPE": out.dtype,
        "SUM_TYPE": carries.dtype,
    }


def _times_vector(plan: Plan, matrix: TiledMatrix, x: Tensor, out: Tensor, carries: Tensor) -> None:
    wave = plan.chip.wave_size
    parameters = Parameters(x, out, carries)
    parameters.add(matrix.tiles, x.strides[0], out.strides[0])
    defines = _types(matrix, x, out, carries) | {
        "THREADS": _THREADS,
        "RUN": _VECTOR_RUN,
        "STEPS": storage.TILE_ENTRIES // (wave * _VECTOR_RUN),
    }
    arguments = (matrix.values, matrix.places, matrix.first_rows, x, out, carries)
    workgroups = divide_up(matrix.tiles * wave, _THREADS)
    plan.launch("csr_vector", defines, workgroups, _THREADS, arguments, parameters)


def _times_matrix(plan: Plan, matrix: TiledMatrix, x: Tensor, out: Tensor, carries: Tensor) -> None:
    columns = x.shape[1]
    if abs(x.strides[1]) > abs(x.strides[0]) and matrix.values.shape[0] > 2 * x.shape[0]:
        # Each entry reads a row of x, which would cost a cache line for each element.
        by_rows = plan.temporary(x.shape, x.dtype)
        plan_copy(plan, x, by_rows)
        x = by_rows

    def widest(tensor: Tensor) -> int:
        rows, along = (
            Axis(length, (stride,)) for length, stride in zip(tensor.shape, tensor.strides, strict=True)
        )
        return widest_vector(tensor.layout, 0, along, [rows], per_access(carries.layout))

    vector = widest(x)
    tasks = matrix.tiles * columns // vector
    parameters = Parameters(x, out, carries)
    parameters.add_divisors(columns // vector)
    parameters.add(tasks, *x.strides, *out.strides)
    defines = _types(matrix, x, out, carries) | {
        "THREADS": _THREADS,
        "TILE": storage.TILE_ENTRIES,
        "RUN": min(_MATRIX_RUN, _MOST_RUN_BYTES // matrix.values.dtype.itemsize),
        "VECTOR": vector,
        "OUT_PACKED": widest(out) >= vector,
    }
    arguments = (matrix.values, matrix.places, matrix.first_rows, x, out, carries)
    plan.launch("csr_matrix", defines, divide_up(tasks, _THREADS), _THREADS, arguments, parameters)


def _add_carries(plan: Plan, matrix: TiledMatrix, carries: Tensor, out: Tensor) -> None:
    columns = out.shape[1]
    elements, long_elements = matrix.split_rows.shape[0] * columns, matrix.long_rows * columns
    if not elements:
        return
    parameters = Parameters(carries, out)
    parameters.add_divisors(columns)
    parameters.add(long_elements, elements, *out.strides)
    defines: Defines = {"THREADS": _THREADS, "OUT_TYPE": out.dtype, "SUM_TYPE": carries.dtype}
    workgroups = long_elements + divide_up(elements - long_elements, _THREADS)
    plan.launch("csr_carries", defines, workgroups, _THREADS, (matrix.split_rows, carries, out), parameters)
