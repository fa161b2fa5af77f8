"""A conversion between layouts and types to check."""

from collections.abc import Iterator
from dataclasses import dataclass

from anygfx.compute.ops.reference.bounds import Comparison
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, random_values, spelled


@dataclass(frozen=True)
class CopyCase(Case):
    operation = "copy"

    shape: Shape
    source_type: DType
    result_type: DType
    source: Storage = DENSE
    out: Storage = DENSE

    def describe(self) -> str:
        what = f"{self.source_type} to {self.result_type} {spelled(self.shape)}"
        return "; ".join([what, *self.source.note("source"), *self.out.note("out")])

    def prepare(self, device: Device) -> Trial:
        source = Operand(device, random_values(self.generator(), self.shape, self.source_type), self.source)
        out = Operand.poisoned(device, self.shape, self.result_type, self.out)

        def run() -> None:
            out.array[...] = source.array

        def check() -> Iterator[Comparison]:
            if out.array.numpy().tobytes() == source.values.astype(self.result_type).tobytes():
                yield Comparison("the copy", 0.0)
            else:
                yield Comparison(
                    "the copy", float("inf"), "the copy's bits differ from those of NumPy's astype"
                )
            yield from out.written_gaps("the copy")

        return Trial(run, check)
