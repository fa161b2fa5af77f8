"""The reference for sparse products, and the cases that are checked against it."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, chain_roundoff, exact
from anygfx.compute.ops.case_data import DENSE, Operand, Storage, random_values
from anygfx.compute.ops.cases import Case, Trial, described, filling_trial, spelled
from anygfx.compute.ops.sparse.functions import csr
from anygfx.compute.ops.sparse.product import result_dtype
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType, is_integer
from anygfx.compute.runtime.layout import Shape


def expected_product(data: Values, indices: Values, indptr: Values, x: Values, result: DType) -> Expected:
    lengths = np.diff(indptr)
    down = (slice(None), *[None] * (x.ndim - 1))

    def row_sums(terms: Values) -> Values:
        sums = np.zeros((len(lengths), *x.shape[1:]), terms.dtype)
        np.add.at(sums, np.repeat(np.arange(len(lengths)), lengths), terms)
        return sums

    if is_integer(result):
        return Expected(row_sums(data.astype(result)[down] * x.astype(result)[indices]))
    products = exact(data)[down] * exact(x)[indices]
    roundoffs = np.array([chain_roundoff(result, length) for length in lengths.tolist()])
    return Expected(row_sums(products), row_sums(np.abs(products)) * roundoffs[down])


@dataclass(frozen=True)
class SparseCase(Case):
    """A row's columns are random, so they are unsorted and some repeat."""

    operation = "sparse"

    rows: int
    x_shape: Shape
    lengths: Literal["even", "power-law", "mostly empty"]
    matrix_type: DType = FLOAT32
    x_type: DType = FLOAT32
    whole: bool = False  # small integers, whose sums show a single lost entry
    x: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        matrix = f"{self.matrix_type} {self.rows}x{self.x_shape[0]} with {self.lengths} rows"
        what = f"{matrix} times {self.x_type} {spelled(self.x_shape)}"
        return described(what, *self.x.note("x"), *self.out.note("out"), "exact" if self.whole else "")

    def _row_lengths(self, generator: np.random.Generator) -> Values:
        if self.lengths == "even":
            return np.full(self.rows, 12)
        if self.lengths == "mostly empty":
            lengths = generator.integers(1, 9, self.rows)
            return np.where(generator.random(self.rows) < 0.03, lengths, 0)
        return generator.permutation(20_000 // np.arange(1, self.rows + 1) ** 2)

    def prepare(self, device: Device) -> Trial:
        generator, dtype = self.generator(), result_dtype(self.matrix_type, self.x_type)
        indptr = np.concatenate([[0], np.cumsum(self._row_lengths(generator))])
        indices = generator.integers(0, self.x_shape[0], indptr[-1])
        data = random_values(generator, indices.shape, self.matrix_type, self.whole)
        shape = (self.rows, self.x_shape[0])
        matrix = csr(
            SimpleNamespace(format="csr", shape=shape, data=data, indices=indices, indptr=indptr), device
        )
        x = Operand(device, random_values(generator, self.x_shape, self.x_type, self.whole), self.x)
        expected = expected_product(data, indices, indptr, x.values, dtype)
        expected = Expected(expected.values, 0.0 if self.whole else expected.tolerance, dtype)
        return filling_trial(device, lambda out: matrix.dot(x.array, out=out), expected, self.out)


def cases(compute_units: int) -> list[Case]:
    return [
        SparseCase(1001, (77,), "even"),
        SparseCase(300, (999,), "power-law", whole=True, x=Storage(step=-2), out=Storage(step=3)),
        SparseCase(3000, (50,), "mostly empty"),
        SparseCase(200, (301,), "power-law", FLOAT64, COMPLEX128),
        SparseCase(250, (90, 12), "power-law", whole=True),
        SparseCase(333, (41, 3), "even", COMPLEX128, COMPLEX64, x=Storage((1, 0)), out=Storage((1, 0))),
    ]
