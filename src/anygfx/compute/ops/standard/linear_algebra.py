"""Products and norms. None of them factorises a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from anygfx._support.errors import BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.data_types import result_type
from anygfx.compute.ops.call import real_number
from anygfx.compute.ops.composite import composite, value_of
from anygfx.compute.ops.elementwise import functions as elementwise
from anygfx.compute.ops.expressions import views
from anygfx.compute.ops.gemm.functions import matmul
from anygfx.compute.ops.reduce import functions as reductions
from anygfx.compute.ops.reduce.functions import Axes
from anygfx.compute.ops.standard.creation import eye
from anygfx.compute.ops.standard.manipulation import stack
from anygfx.compute.ops.standard.statistics import count_nonzero, floating, squared_magnitude
from anygfx.compute.ops.standard.views import moveaxis, require_matrices
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import real_part, widened
from anygfx.compute.runtime.layout import as_integer, as_integers


@composite("x1", "x2")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The dot products of the vectors along `axis`, of which those of `x1` are conjugated."""
    first, second = _vectors(x1, x2, axis)
    dtype = result_type(x1, x2)
    products = (elementwise.conj(first) if x1.dtype.kind == "c" else first) * second
    return reductions.sum(products, -1).astype(dtype)


@composite("x1", "x2")
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors along `axis`, whose length is 3."""
    first, second = _vectors(x1, x2, axis)
    if first.shape[-1] != 3:
        raise BadValue(f"x1 has shape {x1.shape}; expected a length of 3 along axis {axis}")
    parts = [
        first[..., i] * second[..., j] - first[..., j] * second[..., i] for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return stack(parts, axis=axis)


def _vectors(x1: Array, x2: Array, axis: int) -> tuple[Array, Array]:
    first, second = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if first.shape[-1] != second.shape[-1]:
        raise BadValue(
            f"x1 has shape {x1.shape} and x2 has {x2.shape}; expected one length along axis {axis}"
        )
    return first, second


@composite("x1", "x2")
def outer(x1: Any, x2: Any, /) -> Array:
    """The product of each element of the vector `x1` with each of the vector `x2`."""
    if (x1.ndim, x2.ndim) != (1, 1):
        raise BadValue(f"x1 has shape {x1.shape} and x2 has {x2.shape}; expected one axis each")
    return elementwise.multiply(x1[:, None], x2)


@composite("x1", "x2")
def tensordot(x1: Any, x2: Any, /, *, axes: int | Sequence[Any] = 2) -> Array:
    """Sums of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    if not isinstance(axes, tuple | list):
        if (count := as_integer("axes", axes)) < 0:
            raise BadValue(f"axes is {count}; expected no negative number")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise BadValue(f"axes is {axes}; expected a number, or the axes of x1 and those of x2")
    inner1, inner2 = (as_integers("axes", given) for given in axes)
    left, right = (
        moveaxis(x1, inner1, tuple(range(-len(inner1), 0))),
        moveaxis(x2, inner2, tuple(range(len(inner2)))),
    )
    rows, inner, columns = (
        left.shape[: x1.ndim - len(inner1)],
        right.shape[: len(inner2)],
        right.shape[len(inner2) :],
    )
    if left.shape[len(rows) :] != inner:
        raise BadValue(
            f"x1 has shape {x1.shape} and x2 has {x2.shape}; expected equal lengths along axes {axes}"
        )
    depth = math.prod(inner)
    product = matmul(left.reshape(math.prod(rows), depth), right.reshape(depth, math.prod(columns)))
    return product.reshape((*rows, *columns)).astype(result_type(x1, x2))


@composite("x")
def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    """A copy of each matrix's diagonal that is `offset` above the main one."""
    require_matrices(x)
    return Traced(views.diagonal(value_of(x), x.ndim - 2, x.ndim - 1, as_integer("offset", offset)))


@composite("x")
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of each matrix's `diagonal`."""
    return reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


@composite("x")
def matrix_power(x: Any, n: int, /) -> Array:
    """Each square matrix, multiplied by itself to the power `n`, which is not negative."""
    require_matrices(x)
    if x.shape[-1] != x.shape[-2]:
        raise BadValue(f"x has shape {x.shape}; expected square matrices")
    if (n := as_integer("n", n)) < 0:
        raise BadValue(f"n is {n}, which needs an inverse, and anygfx has no factorisations; expected n >= 0")
    result: Array = x if n else eye(x.shape[-1], dtype=x.dtype).broadcast_to(x.shape)
    for bit in f"{n:b}"[1:]:
        result = matmul(result, result).astype(x.dtype)
        result = matmul(result, x).astype(x.dtype) if bit == "1" else result
    return result


@composite("x")
def vector_norm(x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `axis`, or its limit where `ord` is infinite. For 0, a count."""
    order, dtype = real_number("ord", ord), floating(x.dtype)
    x = x.astype(widened(dtype))
    sizes = elementwise.abs(x)
    if order == 0:
        norm = count_nonzero(x, axis=axis, keepdims=keepdims)
    elif order == 2:
        norm = elementwise.sqrt(reductions.sum(squared_magnitude(x), axis, keepdims))
    elif order == 1 or (order == math.inf and not x.size):
        norm = reductions.sum(sizes, axis, keepdims)
    elif math.isinf(order):
        norm = (reductions.max if order > 0 else reductions.min)(sizes, axis, keepdims)
    else:
        norm = reductions.sum(sizes**order, axis, keepdims) ** (1 / order)
    return norm.astype(real_part(dtype))


@composite("x")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """Each matrix's Frobenius norm, or its greatest or least sum of a column (1, -1) or a row (inf, -inf)."""
    require_matrices(x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise BadValue(
            f"ord is {ord!r}; expected 'fro', 1, -1, inf or -inf, since anygfx has no factorisations"
        )
    sums = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, keepdims=True, ord=1)
    return vector_norm(sums, axis=(-2, -1), keepdims=keepdims, ord=math.copysign(math.inf, ord))
