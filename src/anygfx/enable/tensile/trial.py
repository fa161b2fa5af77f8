"""Runs a library's kernel on the virtual GPU, with the arguments that rocBLAS would give it."""

from __future__ import annotations

from typing import Any

import numpy as np

from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.bounds import Expected, Values
from anygfx.compute.ops.case_data import Operand, Storage, random_values
from anygfx.compute.ops.gemm.reference import expected_gemm
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.buffer import address_of, layout_of
from anygfx.compute.runtime.module import Module
from anygfx.enable.tensile.kernels import Kernel
from anygfx.enable.tensile.problem_types import PACKED_INT8
from anygfx.enable.tensile.releases import Release

_BATCHES, _ALPHA, _BETA = 2, 2, -1
_PAD = 3  # of each leading dimension, so that wide accesses are misaligned


def mistake_of(kernel: Kernel, module: Module, release: Release) -> str | None:
    """Multiplies small integers, whose product must be exact, with a partial tile along each axis."""
    kind, tile, generator = kernel.problem_type, kernel.tile, np.random.default_rng(0)
    inputs, outputs, factors = kind.types
    lengths = (tile.n + 1, 5, 2 * tile.k + 1)
    m, n, k = (divide_up(length, step) * step for length, step in zip(lengths, kernel.multiples, strict=True))
    packing = 4 if inputs == PACKED_INT8 else 1

    def operand(values: Values) -> Operand:
        return Operand(module.device, values, Storage(order=(0, 2, 1), pad=_PAD))

    def factor(rows: int, columns: int, transpose: str) -> tuple[Operand, Values]:
        """Also gives the values as they are multiplied, with what is packed along the last axis."""
        shape = (_BATCHES, *((rows, columns) if transpose == "N" else (columns, rows)), packing)
        values = random_values(generator, shape, dtypes.INT8 if packing > 1 else inputs.dtype, whole=True)
        used = values if transpose == "N" else values.swapaxes(1, 2)
        return operand(values.view(inputs.dtype)[..., 0]), used.conj() if transpose == "C" else used

    (a, a_values), (b, b_values) = factor(m, k, kind.transposes[0]), factor(k, n, kind.transposes[1])
    c, d = (operand(random_values(generator, (_BATCHES, m, n), outputs.dtype, whole=True)) for _ in range(2))
    matrices = [matrix.array for matrix in (d, c, a, b)]

    arguments: list[Any] = list(matrices)
    if not kind.is_strided:
        addresses = (np.array([address_of(matrix) for matrix in batch], np.uint64) for batch in matrices)
        arguments = [Operand(module.device, pointers).array for pointers in addresses]
    arguments += [np.uint64(0)] * 4 if release.has_old_arguments or not kind.is_strided else []
    arguments += [factors.dtype.type(scalar) for scalar in (_ALPHA, _BETA)]
    strides = [layout_of(matrix).strides[axis] for matrix in matrices for axis in (2, 0)]
    grid = (divide_up(m, tile.n), divide_up(n, tile.m), _BATCHES)
    stagger = [0] if release.has_old_arguments else []
    arguments += map(np.uint32, (*strides, m, n, _BATCHES, k, *stagger, *grid[:2]))
    module.kernel(kernel.name)(grid, tile.threads, *arguments)

    left, right = a_values.reshape(_BATCHES, m, -1), b_values.swapaxes(2, 3).reshape(_BATCHES, -1, n)
    expected = Expected(expected_gemm(left, right, c.values, _ALPHA, _BETA).values)
    comparisons = [expected.compare("D", d.array.numpy()), *d.written_gaps("D")]
    return next((comparison.problem for comparison in comparisons if comparison.problem), None)
