"""The array API standard's questions about types."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType, as_dtype

# NumPy's letters for each kind. bfloat16's is V.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "fV",
    "complex floating": "c",
    "numeric": "iufVc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The `bits`, `eps`, `max`, `min`, `smallest_normal` and `dtype` of a float type, or of its parts."""
    dtype = dtypes.real_part(_dtype_of("type", type))
    if dtypes.is_integer(dtype):
        raise BadType(f"type is {dtype}; expected a floating-point type")
    if dtype.kind == "V":
        import ml_dtypes

        limits: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    else:
        limits = np.finfo(dtype)
    largest = float(limits.max)
    return FloatInfo(limits.bits, float(limits.eps), largest, -largest, float(limits.smallest_normal), dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The `bits`, `max`, `min` and `dtype` of an integer type."""
    dtype = _dtype_of("type", type)
    if dtype.kind not in "iu":
        raise BadType(f"type is {dtype}; expected an integer type")
    limits = np.iinfo(dtype)
    return IntegerInfo(limits.bits, limits.max, limits.min, dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of those."""
    dtype = as_dtype("dtype", dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return bool(dtype == as_dtype("kind", kind))
    if kind not in _KINDS:
        raise BadValue(f"kind is {kind!r}; expected a dtype or one of {', '.join(_KINDS)}")
    return dtype.kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that arrays, dtypes and Python numbers have in common."""
    numbers = [given for given in arrays_and_dtypes if type(given) in (bool, int, float, complex)]
    types = [
        _dtype_of("an argument", given)
        for given in arrays_and_dtypes
        if type(given) not in (bool, int, float, complex)
    ]
    if not arrays_and_dtypes:
        raise BadValue("result_type has no arguments; expected an array or a dtype")
    if not any(dtype.kind == "V" for dtype in types):
        return np.result_type(*types, *numbers)
    # bfloat16 follows the rules of float16, and the two together give float32.
    stand_in = dtypes.FLOAT32 if dtypes.FLOAT16 in types else dtypes.FLOAT16
    result = np.result_type(*(stand_in if dtype.kind == "V" else dtype for dtype in types), *numbers)
    return dtypes.bfloat16() if result == dtypes.FLOAT16 else result


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether the type `to` is what it has in common with `from_`."""
    return bool(result_type(from_, to) == as_dtype("to", to))


def _dtype_of(name: str, given: Any) -> DType:
    return as_dtype(name, given if isinstance(given, type) else getattr(given, "dtype", given))
