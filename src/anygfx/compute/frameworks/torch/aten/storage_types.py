"""Types that only lie in memory: 8-bit floats, in which models keep their weights, and complex32."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from anygfx.compute.frameworks.torch.aten.planned import planned
from anygfx.compute.frameworks.torch.device.dtypes import numpy_dtype
from anygfx.compute.ops.expressions.arithmetic import add, equal, greater, maximum, multiply, subtract
from anygfx.compute.ops.expressions.graph import cast, pointwise, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import FLOAT32, INT32, UINT8

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)
# For each, the type as which its bits are copied.
BITS = {**dict.fromkeys(_FLOAT8, torch.uint8), torch.complex32: torch.int32}
_SIGN = 0x80


class _Format(NamedTuple):
    fraction_bits: int
    least_exponent: int
    # The bytes of the largest number, and those that PyTorch gives a larger one, a NaN and -0.
    largest: int
    overflow: int
    nan: int
    negative_zero: int


@functools.cache
def _format_of(dtype: torch.dtype) -> _Format:
    limits = torch.finfo(dtype)
    edges = torch.tensor([limits.max, 1e30, math.nan, -0.0], dtype=torch.float32, device="cpu")
    fraction_bits = int(str(dtype).partition("_e")[2][2])
    return _Format(fraction_bits, int(math.log2(limits.tiny)), *edges.to(dtype).view(torch.uint8).tolist())


def widened(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """From a storage type to one that anygfx computes with."""
    if tensor.dtype == torch.complex32:
        return torch.view_as_complex(torch.view_as_real(tensor).float()).to(dtype)
    return _decode(tensor.view(torch.uint8), tensor.dtype, dtype)


def narrowed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.complex32:
        return torch.view_as_complex(torch.view_as_real(tensor.cfloat().resolve_conj()).half())
    return _encode(tensor, dtype).view(dtype)


@planned
def _decode(byte: Value, source: torch.dtype, dtype: torch.dtype) -> Value:
    form, byte = _format_of(source), cast(byte, INT32)
    code = pointwise("bitwise_and", byte, _SIGN - 1)
    # Denormals share the least exponent, and the significand is what the exponent leaves of the code.
    exponent = maximum(subtract(pointwise("right_shift", code, form.fraction_bits), 1), 0)
    significand = cast(subtract(code, pointwise("left_shift", exponent, form.fraction_bits)), FLOAT32)
    size = pointwise(
        "ldexp", significand, add(exponent, form.least_exponent - form.fraction_bits), dtype=FLOAT32
    )
    size = where(greater(code, form.largest), math.nan, size)
    if form.overflow not in (form.largest, form.nan):
        size = where(equal(code, form.overflow), math.inf, size)
    number = where(
        equal(byte, form.nan), math.nan, where(equal(byte, code), size, pointwise("negative", size))
    )
    return cast(number, numpy_dtype(dtype))


@planned
def _encode(x: Value, dtype: torch.dtype) -> Value:
    """Rounds to the nearest, and ties to even."""
    form, x = _format_of(dtype), cast(x, FLOAT32)
    size = pointwise("fmin", pointwise("absolute", x), 2.0**20)
    exponent = subtract(pointwise("frexp_exponent", maximum(size, 2.0**form.least_exponent), dtype=INT32), 1)
    significand = pointwise("ldexp", size, subtract(form.fraction_bits, exponent), dtype=FLOAT32)
    field = multiply(subtract(exponent, form.least_exponent), 1 << form.fraction_bits)
    code = add(field, cast(pointwise("rint", significand), INT32))
    code = where(pointwise("isnan", x), form.nan, where(greater(code, form.largest), form.overflow, code))
    negative = where(equal(code, 0), form.negative_zero, pointwise("bitwise_or", code, _SIGN))
    return cast(where(pointwise("signbit", x), negative, code), UINT8)
