"""A quantised layer to check or time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from anygfx.compute.array.array import Array
from anygfx.compute.ops.bounds import Comparison, Expected, Values, exact, unit_roundoff
from anygfx.compute.ops.case_data import COLUMN_MAJOR, DENSE, Operand, Storage, random_values
from anygfx.compute.ops.cases import Case, Trial, described, filling_trial, returning_trial, spelled
from anygfx.compute.ops.quantized import reference
from anygfx.compute.ops.quantized.format import Format
from anygfx.compute.ops.quantized.functions import (
    dequantize,
    quantize,
    quantized_linear,
    quantized_linear_backward,
)
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import FLOAT16, FLOAT32, INT32, DType, bfloat16
from anygfx.compute.runtime.layout import Shape


@dataclass(frozen=True)
class QuantizedCase(Case):
    operation = "quantized"

    outputs: int
    inputs: int
    dtype: DType = FLOAT16
    bits: int = 4
    group_size: int | None = 128
    storage: Storage = DENSE  # of every matrix

    @property
    def form(self) -> Format:
        return Format(self.bits, self.group_size)

    def described(self, call: str) -> str:
        groups = f"groups of {self.group_size}" if self.group_size else "one group per output"
        weights = f"{self.outputs}x{self.inputs} weights of {self.bits} bits, {groups}"
        return described(call, weights, *self.storage.note("operands"))


@dataclass(frozen=True)
class RoundTripCase(QuantizedCase):
    def describe(self) -> str:
        return self.described(f"quantize and dequantize {self.dtype}")

    def prepare(self, device: Device) -> Trial:
        values = random_values(self.generator(), (self.outputs, self.inputs), self.dtype)
        weight, options = Operand(device, values, self.storage).array, self.form._asdict()

        def run() -> list[Array]:
            stored = quantize(weight, **options)
            return [*stored, dequantize(*stored, self.inputs, **options)]

        def check(results: list[Array]) -> Iterator[Comparison]:
            codes, scales, zeros, restored = (result.numpy() for result in results)
            meant = reference.unpacked(codes, scales, zeros, self.inputs, self.form)
            half_steps = reference.for_each_input(scales, self.inputs, self.form) * 0.5001
            yield Expected(exact(values), half_steps).compare("the codes", meant)
            yield Expected(meant, unit_roundoff(FLOAT32) * np.abs(meant)).compare("the weights", restored)
            starts = np.arange(0, self.inputs, self.form.inputs_per_group(self.inputs))
            most, least = (
                side.reduceat(side(exact(values), 0), starts, 1) for side in (np.maximum, np.minimum)
            )
            steps = (most - least) / self.form.largest_code
            yield Expected(steps, 4 * unit_roundoff(self.dtype) * steps + 2.0**-23).compare(
                "the scales", scales
            )

        return returning_trial(run, check)


@dataclass(frozen=True)
class LinearCase(QuantizedCase):
    rows: Shape = (1,)
    has_bias: bool = False
    backward: bool = False

    @property
    def least_bytes(self) -> int:
        groups = math.prod(self.form.scales_shape(self.outputs, self.inputs))
        floats = groups + math.prod(self.rows) * (self.inputs + self.outputs)
        return self.outputs * self.inputs * self.bits // 8 + groups + floats * self.dtype.itemsize

    def describe(self) -> str:
        function = quantized_linear_backward if self.backward else quantized_linear
        bias = " with bias" if self.has_bias else ""
        return self.described(f"{function.__name__} of {spelled(self.rows)} {self.dtype} rows{bias}")

    def prepare(self, device: Device) -> Trial:
        generator, form, options = self.generator(), self.form, self.form._asdict()
        groups = form.scales_shape(self.outputs, self.inputs)
        codes = random_values(generator, form.codes_shape(self.outputs, self.inputs), INT32)
        scales = (generator.uniform(0.1, 1, groups) / form.largest_code).astype(self.dtype)
        zeros = generator.integers(0, form.largest_code, groups, np.uint8, endpoint=True)
        weight = reference.unpacked(codes, scales, zeros, self.inputs, form)
        x = random_values(generator, (*self.rows, self.outputs if self.backward else self.inputs), self.dtype)
        bias = random_values(generator, (self.outputs,), self.dtype) if self.has_bias else None

        def placed(values: Values) -> Array:
            return Operand(device, values, self.storage).array

        given, weights = placed(x), (placed(codes), placed(scales), placed(zeros))
        added = None if bias is None else Operand(device, bias, Storage(step=self.storage.step)).array

        def fill(out: Array) -> None:
            if self.backward:
                quantized_linear_backward(given, *weights, self.inputs, out=out, **options)
            else:
                quantized_linear(given, *weights, added, out=out, **options)

        expected = reference.product(x, weight if self.backward else weight.T, bias)
        return filling_trial(device, fill, expected, self.storage)


def cases(compute_units: int) -> list[Case]:
    return [
        RoundTripCase(21, 300),
        LinearCase(75, 1600, has_bias=True),
        LinearCase(50, 576, bits=8, group_size=32, rows=(2, 3)),
        LinearCase(37, 200, bfloat16(), group_size=None, storage=COLUMN_MAJOR, rows=(11,)),
        LinearCase(33, 160, FLOAT32, group_size=64, rows=(2,)),
        LinearCase(40, 96, rows=(130,), has_bias=True),
        LinearCase(40, 96, rows=(130,), backward=True),
    ]
