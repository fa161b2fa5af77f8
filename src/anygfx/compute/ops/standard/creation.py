"""Arrays of constants, ranges and patterns. Their default types are those of Python's numbers."""

from __future__ import annotations

import math
import numbers
from typing import Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import DeviceLike, device_of, empty, full, host_array
from anygfx.compute.ops.composite import composite
from anygfx.compute.ops.elementwise.functions import floor, where
from anygfx.compute.ops.expressions import arithmetic, graph
from anygfx.compute.ops.fusing import fuse
from anygfx.compute.ops.operands import inspectable, numbered, on_common_device
from anygfx.compute.ops.standard.views import require_matrices
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import COMPLEX128, FLOAT64, INT64, is_integer
from anygfx.compute.runtime.layout import Shape, as_integer, checked_shape


def ones(shape: int | Shape, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An Array of ones, by default in float64."""
    return full(shape, 1.0, dtype, device=device)


def empty_like(x: Any, /, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """As `empty`, with the shape of `x`, and by default its type and device."""
    return empty(**_like(x, dtype, device))


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """As `full`, with the shape of `x`, and by default its type and device."""
    return full(fill_value=fill_value, **_like(x, dtype, device))


def zeros_like(x: Any, /, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """`full_like(x, 0)`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """`full_like(x, 1)`."""
    return full_like(x, 1, dtype=dtype, device=device)


def _like(x: Any, dtype: Any, device: DeviceLike) -> dict[str, Any]:
    x = inspectable("x", x)
    return {"shape": x.shape, "dtype": x.dtype if dtype is None else dtype, "device": device or device_of(x)}


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
) -> Array:
    """The numbers from `start`, or from 0, that come before `stop`."""
    given = {"start": 0, "stop": start} if stop is None else {"start": start, "stop": stop}
    first, end, step = (_number(name, number) for name, number in (given | {"step": step}).items())
    is_whole = all(isinstance(number, int) for number in (first, end, step))
    if not step or not all(
        isinstance(number, int | float) and math.isfinite(number) for number in (first, end, step)
    ):
        raise BadValue(f"the range is {first} to {end} by {step}; expected finite real numbers and a step")
    length = max(-((first - end) // step) if is_whole else math.ceil((end - first) / step), 0)
    result = empty(length, (INT64 if is_whole else FLOAT64) if dtype is None else dtype, device=device)
    if is_whole and is_integer(result.dtype):
        host_array("the range", [first, first + (length - 1) * step][:length], result.dtype)
        _count_exactly(result, first, step)
    else:
        _count(result, float(first), float(step), None)
    return result


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    first, last, (length,) = _number("start", start), _number("stop", stop), checked_shape(num)
    kind = complex if complex in (type(first), type(last)) else float
    result = empty(
        length, (COMPLEX128 if kind is complex else FLOAT64) if dtype is None else dtype, device=device
    )
    step = (last - first) / max(length - 1 if endpoint else length, 1)
    _count(result, kind(first), kind(step), kind(last) if endpoint and length > 1 else None)
    return result


def _number(name: str, given: Any) -> Any:
    number = given.item() if getattr(given, "shape", None) == () else given
    if not isinstance(number, numbers.Complex):
        raise BadType(f"{name} must be a number, not {type(given).__name__}")
    return number


@fuse
def _count(result: Array, start: complex, step: complex, last: complex | None) -> None:
    places = Traced(graph.arange(result.size))
    values = places * step + start
    values = values if last is None else where(places == result.size - 1, last, values)
    result[...] = floor(values) if is_integer(result.dtype) else values


@fuse
def _count_exactly(result: Array, start: int, step: int) -> None:
    result[...] = Traced(arithmetic.add(arithmetic.multiply(graph.arange(result.size), step), start))


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: DeviceLike = None
) -> Array:
    """A matrix with ones on the diagonal that is `k` above the main one, by default in float64."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    result = empty(shape, FLOAT64 if dtype is None else dtype, device=device)
    _mark_diagonal(result, as_integer("k", k))
    return result


@fuse
def _mark_diagonal(result: Array, k: int) -> None:
    result[...] = _diagonal_numbers(result) == k


@composite("x")
def tril(x: Any, /, *, k: int = 0) -> Array:
    """The matrices in `x`, with zeros above the diagonal that is `k` above the main one."""
    return where(_diagonal_numbers(x) <= as_integer("k", k), x, False)


@composite("x")
def triu(x: Any, /, *, k: int = 0) -> Array:
    """The matrices in `x`, with zeros below the diagonal that is `k` above the main one."""
    return where(_diagonal_numbers(x) >= as_integer("k", k), x, False)


def _diagonal_numbers(x: Array) -> Array:
    """Each element's column minus its row."""
    require_matrices(x)
    rows, columns = (Traced(graph.coordinate(x.shape[-2:], axis)) for axis in (0, 1))
    return columns - rows


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Array, ...]:
    """Each vector, repeated along the axes of the others. With "xy" the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise BadValue(f"indexing is {indexing!r}; expected 'xy' or 'ij'")
    vectors = on_common_device(numbered(arrays), None, None) if arrays else []
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    return tuple(
        vector.reshape(vector.size, *[1] * (len(shape) - axis - 1)).broadcast_to(shape).copy()
        for vector, axis in zip(vectors, axes, strict=True)
    )
