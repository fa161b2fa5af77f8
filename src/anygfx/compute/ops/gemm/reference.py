"""The reference for matrix products."""

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, chain_roundoff, exact
from anygfx.compute.runtime.dtypes import widened


def expected_gemm(
    a: Values,
    b: Values,
    c: Values | None,
    alpha: complex,
    beta: complex,
    trans_a: str = "N",
    trans_b: str = "N",
) -> Expected:
    sum_type = widened(a.dtype)
    left, right = _op(exact(a), trans_a), _op(exact(b), trans_b)
    if alpha == 0:
        left, right = left[..., :0], right[..., :0, :]
    values, scale = alpha * (left @ right), abs(alpha) * (np.abs(left) @ np.abs(right))
    if c is not None and beta != 0:
        values, scale = values + beta * exact(c), scale + abs(beta) * np.abs(exact(c))
    if sum_type.kind == "i":
        return Expected(values.astype(np.int64).astype(sum_type))
    return Expected(values, scale * chain_roundoff(sum_type, left.shape[-1] + 2))


def _op(matrices: Values, transpose: str) -> Values:
    if transpose == "N":
        return matrices
    return matrices.conj().mT if transpose == "C" else matrices.mT
