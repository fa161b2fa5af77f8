"""The reference for element-wise functions, and the cases that are checked against it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anygfx.compute.ops.bounds import Expected, exact, unit_roundoff
from anygfx.compute.ops.case_data import COLUMN_MAJOR, Storage, random_values
from anygfx.compute.ops.cases import Case, Input, Sample, SampleCase
from anygfx.compute.ops.elementwise import functions
from anygfx.compute.ops.elementwise.plan import signature_of
from anygfx.compute.runtime import dtypes

_LEAST_NORMAL = 2.0**-126  # clang flushes smaller float32 results to zero on the oldest chips


def _reference(name: str, *operands: Any) -> Expected:
    types: list[Any] = [getattr(operand, "dtype", type(operand)) for operand in operands]
    signature = signature_of(name, *types)
    cast = [np.asarray(x).astype(dtype) for x, dtype in zip(operands, signature.casts, strict=True)]
    values = np.asarray(getattr(np, name)(*(x if dtypes.is_integer(x.dtype) else exact(x) for x in cast)))
    rounding = 3 * unit_roundoff(dtypes.widened(signature.result))
    flushed = _LEAST_NORMAL if signature.result == dtypes.FLOAT32 else 0.0
    return Expected(values, np.abs(values) * rounding + flushed if rounding else 0.0, signature.result)


def _case(function: Callable[..., Any], *arguments: Any, **options: Any) -> Case:
    reference = partial(_reference, function.__name__)
    return SampleCase("elementwise", function, reference, Sample(*arguments, **options))


def cases(compute_units: int) -> list[Case]:
    matrix, odd = (37, 64), (5, 7, 33)
    return [
        _case(functions.add, Input(matrix), Input((37, 1), dtypes.bfloat16())),
        _case(functions.multiply, Input(odd, dtypes.INT8, Storage(step=-2)), Input((33,), dtypes.UINT8)),
        # Libraries disagree about infinities in complex arithmetic.
        _case(
            functions.divide, 2 - 1j, Input(matrix, dtypes.COMPLEX64, draw=random_values), out=Storage(pad=2)
        ),
        _case(functions.remainder, Input(odd, dtypes.FLOAT64), Input(odd, dtypes.FLOAT16)),
        _case(functions.power, Input(odd), Input((7, 1), dtypes.INT8)),
        _case(functions.floor_divide, Input(odd, dtypes.INT64), -7),
        _case(functions.less_equal, Input(matrix, dtypes.INT64), Input(matrix, dtypes.UINT64)),
        _case(functions.where, Input(matrix, dtypes.BOOL, COLUMN_MAJOR), Input(matrix, dtypes.FLOAT16), 0.1),
    ]
