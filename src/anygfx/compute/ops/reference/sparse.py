"""The reference for sparse products."""

import numpy as np

from anygfx.compute.ops.reference.bounds import Expected, Values, chain_roundoff, exact
from anygfx.compute.runtime.dtypes import DType, is_integer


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
