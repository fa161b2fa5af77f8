"""Sparse matrices from SciPy, times dense vectors and matrices."""

from anygfx.api.sparse_matrix import CsrMatrix, csr

__all__ = ["CsrMatrix", "csr"]
