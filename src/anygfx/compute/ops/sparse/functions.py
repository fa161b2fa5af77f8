"""Sparse matrices on a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import DeviceLike, asarray
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.ops.sparse.product import TiledMatrix, plan_product, result_dtype
from anygfx.compute.ops.sparse.storage import check_csr, tiled
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType, as_dtype
from anygfx.compute.runtime.layout import Shape, as_integers
from anygfx.compute.runtime.opening import device as open_device
from anygfx.compute.runtime.stream import Stream

_CSR_PARTS = ("data", "indices", "indptr")


def csr(matrix: Any, device: DeviceLike = None) -> CsrMatrix:
    """A copy of a SciPy sparse matrix or array on a device. A row's columns may be unsorted or repeat."""
    return CsrMatrix(matrix, device)


class CsrMatrix:
    """A sparse matrix that multiplies dense arrays. `anygfx.sparse.csr` makes one."""

    __array_ufunc__ = None  # or NumPy would take `ndarray @ matrix` for a product with one object

    def __init__(self, matrix: Any, device: DeviceLike = None) -> None:
        if not isinstance(getattr(matrix, "format", None), str):
            raise BadType(f"matrix is a {type(matrix).__name__}; expected a SciPy sparse matrix or array")
        if matrix.format != "csr":
            matrix = _as_csr(matrix)
        if not all(isinstance(getattr(matrix, name, None), np.ndarray) for name in _CSR_PARTS):
            raise BadType("matrix.data, matrix.indices and matrix.indptr must be NumPy arrays")
        self._shape = as_integers("matrix.shape", matrix.shape)
        check_csr(self._shape, matrix.data, matrix.indices, matrix.indptr)
        data = matrix.data.astype(as_dtype("matrix", matrix.data.dtype), copy=False)
        self._device, self._nnz = open_device(device), int(matrix.indptr[-1])
        tiles = tiled(data, matrix.indices, matrix.indptr)
        self._parts = [asarray(part, self._device) for part in tiles[:-1]]
        self._options = (self._shape, tiles.long_rows)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._parts[0].dtype

    @property
    def device(self) -> Device:
        return self._device

    @property
    def nnz(self) -> int:
        """The stored entries, with zeros and repeats."""
        return self._nnz

    def __repr__(self) -> str:
        return f"<CsrMatrix of shape {self.shape}, {self.dtype}, with {self.nnz} entries, on {self.device}>"

    def dot(self, x: Any, *, out: Any = None, stream: Stream | None = None) -> Array:
        """The product with a dense vector or matrix."""
        if x is None or isinstance(x, CsrMatrix) or hasattr(x, "tocsr"):
            raise BadType(f"x is a {type(x).__name__}; expected a dense vector or matrix")
        return PRODUCT((*self._parts, x, out), (), self._options, stream)[0]

    def __matmul__(self, x: Any) -> Array:
        return self.dot(x)


def _as_csr(matrix: Any) -> Any:
    """SciPy's conversions trust the indices too. Copying checks those of a COO matrix."""
    try:
        matrix = matrix.copy()
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return matrix.tocsr()
    except ValueError as error:
        raise BadValue(f"matrix is not a well-formed {matrix.format} matrix: {error}") from None


def _plan(
    plan: Plan,
    values: Tensor,
    places: Tensor,
    first_rows: Tensor,
    split_rows: Tensor,
    x: Tensor,
    out: Tensor | None,
    shape: Shape,
    long_rows: int,
) -> tuple[Tensor]:
    rows, columns = shape
    if len(x.shape) not in (1, 2) or x.shape[0] != columns:
        raise BadValue(
            f"x has shape {x.shape}; expected ({columns},) or ({columns}, k) for a matrix of shape {shape}"
        )
    out = plan.destination(out, (rows, *x.shape[1:]), result_dtype(values.dtype, x.dtype))
    as_matrices = (tensor if len(x.shape) == 2 else tensor.indexed(..., None) for tensor in (x, out))
    plan_product(plan, TiledMatrix(values, places, first_rows, split_rows, long_rows), *as_matrices)
    return (out,)


PRODUCT = Operation(_plan, (*["the matrix"] * 4, "x", "out"), required=5)


declare("sparse", csr, cases=f"{__package__}.cases", aliases=["spmv", "spmm"], namespace="anygfx.sparse")
