"""The reference for Fourier transforms, and the cases that are checked against it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from anygfx.compute.ops.bounds import Expected, Values, exact, unit_roundoff
from anygfx.compute.ops.case_data import DENSE, Operand, Storage, random_values
from anygfx.compute.ops.cases import Case, Trial, filling_trial, spelled
from anygfx.compute.ops.fft import functions
from anygfx.compute.ops.fft.transform import KINDS, arithmetic_type
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, DType
from anygfx.compute.runtime.layout import Shape


def expected_transform(
    name: str, x: Values, arithmetic: DType, axes: tuple[int, ...], options: dict[str, Any]
) -> Expected:
    """`name` and `options` are those of a function in `numpy.fft`.

    Each of the log n levels of butterflies adds a rounding in proportion to the whole signal, and these add
    up as a random walk. The factor of 4 covers the worst of many bins, and Bluestein's three transforms.
    """
    values = getattr(np.fft, name)(exact(x), **options)
    levels = math.log2(2 * math.prod(values.shape[axis] for axis in axes))
    typical = np.sqrt(np.mean(np.abs(values) ** 2, axes, keepdims=True))
    return Expected(values, 4 * math.sqrt(levels) * unit_roundoff(arithmetic) * typical)


@dataclass(frozen=True)
class FftCase(Case):
    operation = "fft"

    name: str  # of a function in anygfx.fft
    shape: Shape
    dtype: DType = COMPLEX64
    axes: Shape = (-1,)
    lengths: Shape | None = None
    norm: functions.Norm = None
    x: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        parts = [f"{self.name} of {self.dtype} {spelled(self.shape)} along ({','.join(map(str, self.axes))})"]
        parts += [f"length {spelled(self.lengths)}"] if self.lengths else []
        parts += [f"norm {self.norm}"] if self.norm else []
        return "; ".join(parts + self.x.note("x") + self.out.note("out"))

    def prepare(self, device: Device) -> Trial:
        options: dict[str, Any] = {"norm": self.norm}
        if self.name.endswith("2"):
            options |= {"s": self.lengths, "axes": self.axes}
        else:
            options |= {"n": self.lengths and self.lengths[0], "axis": self.axes[0]}
        x = Operand(device, random_values(self.generator(), self.shape, self.dtype), self.x)
        expected = expected_transform(self.name, x.values, arithmetic_type(self.dtype), self.axes, options)
        result_type = KINDS[self.name.removesuffix("2")].result_dtype(self.dtype)
        transform = partial(getattr(functions, self.name), x.array, **options)
        return filling_trial(
            device, lambda out: transform(out=out), replace(expected, dtype=result_type), self.out
        )


def cases(compute_units: int) -> list[Case]:
    return [
        FftCase("fft", (11, 256)),
        FftCase("ifft", (3, 2, 1000), norm="ortho", x=Storage(pad=3), out=Storage(step=-1)),
        FftCase("fft", (2, 4096), COMPLEX128),
        FftCase("fft", (301, 13), COMPLEX128, lengths=(11,)),
        FftCase("ifft2", (2, 6, 77), axes=(1, 2), lengths=(7, 70)),
        FftCase("fft", (2, 24_576)),  # two launches
        FftCase("fft", (5, 101)),  # a prime, as a convolution
        FftCase("rfft", (7, 360), FLOAT32, norm="forward"),
        FftCase("rfft", (45, 19), FLOAT16, axes=(0,)),
        FftCase("rfft", (18_000,), FLOAT32, x=Storage(offset=1)),
        FftCase("irfft", (9, 65), COMPLEX128),
        FftCase("irfft", (6, 30), lengths=(63,)),
    ]
