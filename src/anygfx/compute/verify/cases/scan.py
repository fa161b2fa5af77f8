"""Running sums to check, and those of `anygfx verify`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from anygfx.compute.array.scan import cumulative_sum
from anygfx.compute.ops.reference.bounds import Comparison, Expected, chain_roundoff, exact
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, random_values, spelled


@dataclass(frozen=True)
class ScanCase(Case):
    operation = "scan"

    shape: Shape
    axis: int = 0
    dtype: DType = dtypes.FLOAT32
    result_type: DType | None = None
    include_initial: bool = False
    whole: bool = False  # small integers, whose sums show a single lost element
    x: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        parts = [f"cumulative_sum of {self.dtype} {spelled(self.shape)} along axis {self.axis}"]
        parts += [f"as {self.result_type}"] * (self.result_type is not None)
        parts += ["with the initial zero"] * self.include_initial + ["exact"] * self.whole
        return "; ".join(parts + self.x.note("x") + self.out.note("out"))

    def prepare(self, device: Device) -> Trial:
        dtype = self.dtype if self.result_type is None else self.result_type
        x = Operand(device, random_values(self.generator(), self.shape, self.dtype, self.whole), self.x)
        terms = x.values.astype(dtype) if dtypes.is_integer(dtype) else exact(x.values)
        sums, scale = (
            np.cumulative_sum(each, axis=self.axis, dtype=each.dtype, include_initial=self.include_initial)
            for each in (terms, np.abs(terms))
        )
        rounding = 0 if self.whole else chain_roundoff(dtypes.widened(dtype), self.shape[self.axis])
        out = Operand.poisoned(device, sums.shape, dtype, self.out)

        def run() -> None:
            cumulative_sum(
                x.array, self.axis, dtype=dtype, include_initial=self.include_initial, out=out.array
            )

        def check() -> Iterator[Comparison]:
            yield Expected(sums, scale * rounding).compare("the result", out.array.numpy())
            yield from out.written_gaps("the result")

        return Trial(run, check)


def scan_suite(compute_units: int) -> list[Case]:
    return [
        ScanCase((600_001,), whole=True),  # more tiles than a wave has lanes
        ScanCase((3, 9001), 1, dtypes.INT8, dtypes.INT64, include_initial=True),
        ScanCase((5000,), 0, dtypes.COMPLEX128),
        ScanCase((21, 1100), 1, dtypes.FLOAT16),
        ScanCase((7, 31, 13), 2, dtypes.FLOAT64, x=Storage(step=-1), out=Storage(pad=2)),
        ScanCase((2, 1000, 37), 1, whole=True),
    ]
