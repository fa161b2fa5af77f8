"""The element types that arrays may have."""

import functools
from typing import Any, TypeAlias

import numpy as np

from anygfx._support.errors import BadType

DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)

# Types go by name here, because bfloat16 exists only after the slow import of ml_dtypes.
FLOATS = ("float16", "bfloat16", "float32", "float64")

# Each type's name in kernels/platform/numeric.h.
KERNEL_TYPE = {
    "bool": "boolean",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **dict(zip(FLOATS, ("f16", "bf16", "f32", "f64"), strict=True)),
    "complex64": "c64",
    "complex128": "c128",
}


def bfloat16() -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def as_dtype(name: str, given: Any) -> DType:
    """The supported dtype that argument `name` stands for."""
    try:
        dtype = _native(bfloat16() if isinstance(given, str) and given == "bfloat16" else np.dtype(given))
    except (TypeError, ValueError):
        raise BadType(f"{name} must be a NumPy dtype, not {given!r}") from None
    if dtype is None:
        raise BadType(f"{name} has dtype {np.dtype(given)}; expected one of {', '.join(KERNEL_TYPE)}")
    return dtype


@functools.lru_cache(maxsize=64)
def _native(dtype: DType) -> DType | None:
    return np.dtype(dtype.name) if dtype.name in KERNEL_TYPE else None


def is_integer(dtype: DType) -> bool:
    """Whether the type is an integer or bool."""
    return dtype.kind in "biu"


def real_part(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def widened(dtype: DType) -> DType:
    """The type in which a GPU does arithmetic on values of `dtype`."""
    if dtype.itemsize >= 4:
        return dtype
    return {"i": INT32, "u": UINT32, "b": UINT32}.get(dtype.kind, FLOAT32)
