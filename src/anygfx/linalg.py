"""The array API standard's `linalg` extension, without the functions that factorise a matrix."""

from anygfx._support.errors import Error
from anygfx.compute.ops.gemm.functions import matmul
from anygfx.compute.ops.standard.linear_algebra import (
    cross,
    diagonal,
    matrix_norm,
    matrix_power,
    outer,
    tensordot,
    trace,
    vecdot,
    vector_norm,
)
from anygfx.compute.ops.standard.views import matrix_transpose

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_FACTORISING = "cholesky det eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet solve svd svdvals"


class _Absent(Error, AttributeError):
    """A library that asks with `hasattr` learns the truth, and a person learns the reason."""


def __getattr__(name: str) -> object:
    if name in _FACTORISING.split():
        raise _Absent(
            f"anygfx.linalg has no {name}, which needs a factorisation; use numpy.linalg on x.numpy()"
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
