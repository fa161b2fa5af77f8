"""A Fourier transform to check or time, and those that `anygfx verify` checks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from anygfx.compute.array import fourier
from anygfx.compute.ops.fft.transform import KINDS, arithmetic_type
from anygfx.compute.ops.reference.bounds import Comparison
from anygfx.compute.ops.reference.fft import expected_transform
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, random_values, spelled


@dataclass(frozen=True)
class FftCase(Case):
    operation = "fft"

    name: str  # of a function in anygfx.fft
    shape: Shape
    dtype: DType = COMPLEX64
    axes: Shape = (-1,)
    lengths: Shape | None = None
    norm: fourier.Norm = None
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
        out = Operand.poisoned(device, expected.values.shape, result_type, self.out)

        def check() -> Iterator[Comparison]:
            yield expected.compare("the result", out.array.numpy())
            yield from out.written_gaps("the result")

        return Trial(lambda: getattr(fourier, self.name)(x.array, out=out.array, **options), check)


def fft_cases(compute_units: int) -> list[Case]:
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
