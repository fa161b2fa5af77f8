"""A few of the standard's functions beside NumPy's, one for each kind of expression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, chain_roundoff, exact
from anygfx.compute.ops.case_data import COLUMN_MAJOR, Storage, random_values, with_extremes
from anygfx.compute.ops.cases import Case, Input, Sample, SampleCase
from anygfx.compute.ops.standard import creation, fourier, linear_algebra, manipulation, searching, statistics
from anygfx.compute.runtime.dtypes import FLOAT16, FLOAT32, INT16

_case = partial(SampleCase, "array_api")
_FINITE = Input((37, 130), draw=random_values)


def _sum_of_squares(function: Callable[..., Values]) -> Callable[..., Expected]:
    def reference(x: Values, **options: Any) -> Expected:
        values = function(exact(x), **options)
        return Expected(values, values * chain_roundoff(FLOAT32, x.shape[-1] + 4), x.dtype)

    return reference


def cases(compute_units: int) -> list[Case]:
    ordered = Input((200,), draw=lambda *arguments: np.sort(with_extremes(*arguments)))
    return [
        _case(creation.tril, np.tril, Sample(Input((3, 17, 40), INT16, COLUMN_MAJOR), k=2)),
        _case(manipulation.roll, np.roll, Sample(Input((21, 50), FLOAT16), -7, axis=1, out=Storage(pad=1))),
        _case(searching.searchsorted, np.searchsorted, Sample(ordered, Input((9, 33)), side="right")),
        _case(statistics.var, _sum_of_squares(np.var), Sample(_FINITE, axis=1, correction=1)),
    ]


def linalg_cases() -> list[Case]:
    return [
        _case(linear_algebra.vector_norm, _sum_of_squares(np.linalg.vector_norm), Sample(_FINITE, axis=1))
    ]


def fourier_cases() -> list[Case]:
    return [_case(fourier.fftshift, np.fft.fftshift, Sample(Input((9, 14), FLOAT16)))]
