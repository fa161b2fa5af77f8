"""The reference for Fourier transforms, and the cases that are checked against it."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, exact, unit_roundoff
from anygfx.compute.ops.case_data import DENSE, Storage, random_values
from anygfx.compute.ops.cases import Case, Input, Sample, SampleCase, described, spelled
from anygfx.compute.ops.fft import functions
from anygfx.compute.ops.fft.transform import KINDS, arithmetic_type
from anygfx.compute.runtime.dtypes import COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, DType
from anygfx.compute.runtime.layout import Shape


def _reference(name: str, axes: Shape, x: Values, *options: Any) -> Expected:
    """`name` and `options` are those of a function in `numpy.fft`.

    Each of the log n levels of butterflies adds a rounding in proportion to the whole signal, and these add
    up as a random walk. The factor of 4 covers the worst of many bins, and Bluestein's three transforms.
    """
    values = getattr(np.fft, name)(exact(x), *options)
    levels = math.log2(2 * math.prod(values.shape[axis] for axis in axes))
    typical = np.sqrt(np.mean(np.abs(values) ** 2, axes, keepdims=True))
    tolerance = 4 * math.sqrt(levels) * unit_roundoff(arithmetic_type(x.dtype)) * typical
    return Expected(values, tolerance, KINDS[name.removesuffix("2")].result_dtype(x.dtype))


def fft_case(
    name: str,  # of a function in anygfx.fft
    shape: Shape,
    dtype: DType = COMPLEX64,
    axes: Shape = (-1,),
    lengths: Shape | None = None,
    norm: functions.Norm = None,
    x: Storage = DENSE,
    out: Storage = DENSE,
) -> Case:
    title = described(
        f"{name} of {dtype} {spelled(shape)} along ({','.join(map(str, axes))})",
        f"length {spelled(lengths)}" if lengths else "",
        f"norm {norm}" if norm else "",
        *x.note("x"),
    )
    along = (lengths, axes) if name.endswith("2") else (lengths and lengths[0], axes[0])
    sample = Sample(Input(shape, dtype, x, random_values), *along, norm, out=out)
    return SampleCase("fft", getattr(functions, name), partial(_reference, name, axes), sample, title)


def cases(compute_units: int) -> list[Case]:
    return [
        fft_case("fft", (11, 256)),
        fft_case("ifft", (3, 2, 1000), norm="ortho", x=Storage(pad=3), out=Storage(step=-1)),
        fft_case("fft", (2, 4096), COMPLEX128),
        fft_case("fft", (301, 13), COMPLEX128, lengths=(11,)),
        fft_case("ifft2", (2, 6, 77), axes=(1, 2), lengths=(7, 70)),
        fft_case("fft", (2, 24_576)),  # two launches
        fft_case("fft", (5, 101)),  # a prime, as a convolution
        fft_case("rfft", (7, 360), FLOAT32, norm="forward"),
        fft_case("rfft", (45, 19), FLOAT16, axes=(0,)),
        fft_case("rfft", (18_000,), FLOAT32, x=Storage(offset=1)),
        fft_case("irfft", (9, 65), COMPLEX128),
        fft_case("irfft", (6, 30), lengths=(63,)),
    ]
