"""Sparse matrices from SciPy, times dense vectors and matrices."""

from anygfx.compute.array.sparse_matrix import CsrMatrix, csr

__all__ = ["CsrMatrix", "csr"]
