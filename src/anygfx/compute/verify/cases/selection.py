"""Gathers, compactions, partitions and scatters to check, and those of `anygfx verify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from anygfx.compute.array.compress import compress
from anygfx.compute.array.creation import asarray
from anygfx.compute.array.groups import dynamic_partition, scatter_add
from anygfx.compute.array.take import take
from anygfx.compute.ops.reference.bounds import Comparison
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, random_values, spelled
from anygfx.compute.verify.cases.bitwise import bitwise_trial, same_bits, with_extremes


@dataclass(frozen=True)
class TakeCase(Case):
    operation = "take"

    shape: Shape
    index_shape: Shape
    axis: int = 0
    dtype: DType = dtypes.FLOAT32
    index_type: DType = dtypes.INT64
    mode: Any = "raise"
    x: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        what = (
            f"{spelled(self.index_shape)} {self.index_type} indices into {self.dtype} {spelled(self.shape)}"
        )
        notes = [self.mode] * (self.mode != "raise") + self.x.note("x") + self.out.note("out")
        return "; ".join([f"{what} along axis {self.axis}", *notes])

    def prepare(self, device: Device) -> Trial:
        generator, reach = self.generator(), self.shape[self.axis] * (1 if self.mode == "raise" else 3)
        x = Operand(device, with_extremes(generator, self.shape, self.dtype), self.x)
        indices = generator.integers(-reach * (self.index_type.kind == "i"), reach, self.index_shape)
        placed = asarray(indices, device, dtype=self.index_type)
        expected = np.asarray(np.take(x.values, indices, self.axis, mode=self.mode))
        return bitwise_trial(
            device, lambda out: take(x.array, placed, self.axis, mode=self.mode, out=out), expected, self.out
        )


@dataclass(frozen=True)
class ScatterAddCase(Case):
    """Small integers, so that the sums are exact and show a single lost term. Half go to one slice."""

    operation = "take"

    shape: Shape
    count: int
    axis: int = 0
    dtype: DType = dtypes.FLOAT32
    values: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        what = (
            f"scatter_add of {self.count} slices to {self.dtype} {spelled(self.shape)} along axis {self.axis}"
        )
        return "; ".join([what, *self.values.note("values"), *self.out.note("out")])

    def prepare(self, device: Device) -> Trial:
        generator, length = self.generator(), self.shape[self.axis]
        x = Operand(device, random_values(generator, self.shape, self.dtype, whole=True))
        indices = generator.integers(-length, length, self.count)
        indices[generator.random(self.count) < 0.5] = length // 2
        shape = (*self.shape[: self.axis], self.count, *self.shape[self.axis + 1 :])
        values = Operand(device, random_values(generator, shape, self.dtype, whole=True), self.values)
        sums = x.values.astype(dtypes.widened(self.dtype))
        np.add.at(
            sums.swapaxes(0, self.axis), indices, values.values.astype(sums.dtype).swapaxes(0, self.axis)
        )
        placed = asarray(indices, device)
        return bitwise_trial(
            device,
            lambda out: scatter_add(x.array, placed, values.array, self.axis, out=out),
            sums.astype(self.dtype),
            self.out,
        )


@dataclass(frozen=True)
class CompressCase(Case):
    operation = "compress"

    shape: Shape
    share: float  # that is kept
    axis: int = 0
    dtype: DType = dtypes.FLOAT32
    condition_type: DType = dtypes.BOOL
    condition: Storage = DENSE
    x: Storage = DENSE

    def describe(self) -> str:
        what = f"{self.share:.0%} of {self.dtype} {spelled(self.shape)} along axis {self.axis}"
        notes = self.condition.note("condition") + self.x.note("x")
        return "; ".join([f"{what}, by {self.condition_type}", *notes])

    def prepare(self, device: Device) -> Trial:
        generator = self.generator()
        x = Operand(device, with_extremes(generator, self.shape, self.dtype), self.x)
        kept = generator.random(self.shape[self.axis]) < self.share
        condition = Operand(device, (kept * 6).astype(self.condition_type), self.condition)
        latest: list[Any] = []

        def run() -> None:
            latest[:] = [compress(condition.array, x.array, self.axis)]

        return Trial(
            run, lambda: [same_bits("the result", latest[0].numpy(), np.compress(kept, x.values, self.axis))]
        )


@dataclass(frozen=True)
class PartitionCase(Case):
    operation = "dynamic_partition"

    shape: Shape
    label_axes: int
    count: int
    dtype: DType = dtypes.FLOAT32
    label_type: DType = dtypes.INT64

    def describe(self) -> str:
        labels = f"{spelled(self.shape[: self.label_axes])} {self.label_type} labels"
        return f"{self.dtype} {spelled(self.shape)} into {self.count} parts by {labels}"

    def prepare(self, device: Device) -> Trial:
        generator = self.generator()
        x = Operand(device, with_extremes(generator, self.shape, self.dtype))
        labels = Operand(
            device, generator.integers(0, self.count, self.shape[: self.label_axes], self.label_type)
        )
        parts: list[Any] = []

        def run() -> None:
            parts[:] = dynamic_partition(x.array, labels.array, self.count)

        def check() -> Iterator[Comparison]:
            for label, part in zip(range(self.count), parts, strict=True):
                yield same_bits(f"part {label}", part.numpy(), x.values[labels.values == label])

        return Trial(run, check)


def take_suite(compute_units: int) -> list[Case]:
    return [
        TakeCase((50, 24), (7, 30)),
        TakeCase((5, 33, 7), (41,), 1, dtypes.FLOAT16, dtypes.INT32, x=Storage(step=-1), out=Storage(pad=1)),
        TakeCase((37,), (1500,), 0, dtypes.COMPLEX128, dtypes.INT16, "wrap"),
        ScatterAddCase((40, 12), 700),
        ScatterAddCase((3, 300), 5000, 1, dtypes.FLOAT16),
    ]


def compress_suite(compute_units: int) -> list[Case]:
    return [
        CompressCase((70_001,), 0.5),
        CompressCase((3001,), 1.0),
        CompressCase((3001,), 0.0),
        CompressCase((9000,), 0.05, 0, dtypes.INT16, dtypes.FLOAT32, Storage(step=2), Storage(step=-3)),
        CompressCase((100, 24), 0.7),
    ]


def partition_suite(compute_units: int) -> list[Case]:
    return [PartitionCase((9, 20, 24), 2, 3), PartitionCase((5000, 8), 1, 300)]
