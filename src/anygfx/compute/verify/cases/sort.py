"""Sorts to check, and those of `anygfx verify`."""

from dataclasses import dataclass

import numpy as np

from anygfx.compute.array.sorting import argsort, sort
from anygfx.compute.ops.reference.bounds import exact
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, spelled
from anygfx.compute.verify.cases.bitwise import bitwise_trial, with_extremes


@dataclass(frozen=True)
class SortCase(Case):
    operation = "sort"

    shape: Shape
    dtype: DType = dtypes.FLOAT32
    axis: int = -1
    indices: bool = False
    x: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        what = f"{'arg' * self.indices}sort of {self.dtype} {spelled(self.shape)} along axis {self.axis}"
        return "; ".join([what, *self.x.note("x"), *self.out.note("out")])

    def prepare(self, device: Device) -> Trial:
        x = Operand(device, with_extremes(self.generator(), self.shape, self.dtype), self.x)
        # ml_dtypes gives bfloat16 no order for NaNs.
        order = np.argsort(
            x.values if dtypes.is_integer(self.dtype) else exact(x.values), self.axis, stable=True
        )
        expected = order if self.indices else np.take_along_axis(x.values, order, self.axis)
        function = argsort if self.indices else sort
        return bitwise_trial(device, lambda out: function(x.array, self.axis, out=out), expected, self.out)


def sort_suite(compute_units: int) -> list[Case]:
    return [
        SortCase((25_003,)),
        SortCase((2, 5001), indices=True),
        SortCase((4500, 2), dtypes.INT8, axis=0),
        SortCase((6001,), dtypes.FLOAT64, indices=True),
        SortCase((3, 1500)),
        SortCase((700, 5), indices=True),
        SortCase((67, 9), dtypes.bfloat16(), axis=0, out=Storage(pad=1)),
    ]
