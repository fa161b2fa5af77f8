"""Sparse matrices from SciPy, times dense vectors and matrices."""

from anygfx.compute.ops.sparse.functions import CsrMatrix, csr

__all__ = ["CsrMatrix", "csr"]
