"""A reduction to check or time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from anygfx.compute.array.reductions import reduce
from anygfx.compute.ops.reduce import result_dtype
from anygfx.compute.ops.reference.bounds import Comparison, Expected, Values, exact, unit_roundoff
from anygfx.compute.ops.reference.reduce import expected_reduction
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import DENSE, Case, Operand, Storage, Trial, random_values, spelled


@dataclass(frozen=True)
class ReduceCase(Case):
    operation = "reduce"

    op: str
    shape: Shape
    axes: Shape
    dtype: DType = dtypes.FLOAT32
    indices: bool = False
    propagate_nan: bool = True
    alpha: float = 1.0
    beta: float = 0.0
    x: Storage = DENSE
    out: Storage = DENSE
    # "exact": small integers, which tie often and whose sum shows a single lost element.
    data: Literal["random", "exact", "with NaNs"] = "random"

    @property
    def _kept_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else length for axis, length in enumerate(self.shape))

    @property
    def least_bytes(self) -> int:
        per_result = result_dtype(self.op, self.dtype).itemsize + 8 * self.indices
        return math.prod(self.shape) * self.dtype.itemsize + math.prod(self._kept_shape) * per_result

    def describe(self) -> str:
        parts = [
            f"{self.op} of {self.dtype} {spelled(self.shape)} over axes ({','.join(map(str, self.axes))})"
        ]
        parts += ["indices"] * self.indices + ["ignoring NaN"] * (not self.propagate_nan)
        if (self.alpha, self.beta) != (1, 0):
            parts.append(f"alpha {self.alpha:g}, beta {self.beta:g}")
        return "; ".join(
            parts + self.x.note("x") + self.out.note("out") + [self.data] * (self.data != "random")
        )

    def _values(self, generator: np.random.Generator) -> Values:
        values = random_values(generator, self.shape, self.dtype, whole=self.data == "exact")
        count = max(math.prod(self.shape[axis] for axis in self.axes), 1)
        if self.op == "mul" and dtypes.is_integer(self.dtype):
            return values | 1  # odd factors never wrap round to zero
        if self.op == "mul":
            return np.asarray(np.exp(exact(values) / math.sqrt(count)) * np.sign(values.real)).astype(
                self.dtype
            )
        if self.data == "with NaNs":
            values[generator.random(self.shape) < 1 / count] = np.nan
            values[tuple(slice(None) if axis in self.axes else 0 for axis in range(values.ndim))] = np.nan
        elif self.data == "random" and self.dtype.itemsize >= 4 and not dtypes.is_integer(self.dtype):
            values += 0.5  # so that a sum is large beside its error bound
        return values

    def prepare(self, device: Device) -> Trial:
        generator, dtype = self.generator(), result_dtype(self.op, self.dtype)
        x = Operand(device, self._values(generator), self.x)
        if self.beta:
            out = Operand(device, random_values(generator, self._kept_shape, dtype), self.out)
        else:
            out = Operand.poisoned(device, self._kept_shape, dtype, self.out)
        options: dict[str, Any] = {
            "propagate_nan": self.propagate_nan,
            "alpha": self.alpha,
            "beta": self.beta,
        }
        latest: list[Any] = []

        def run() -> None:
            latest[:] = [
                reduce(x.array, self.op, self.axes, True, indices=self.indices, out=out.array, **options)
            ]

        def check() -> Iterator[Comparison]:
            values, indices = expected_reduction(x.values, self.op, self.axes, self.propagate_nan)
            if (
                self.data == "exact"
                and self.op in ("add", "norm1")
                and np.abs(x.values.real).sum(dtype=float) < 2**24
            ):
                values = Expected(values.values)
            if (self.alpha, self.beta) != (1, 0):
                new, old = self.alpha * values.values, self.beta * exact(out.values) if self.beta else 0
                rounding = 3 * unit_roundoff(dtypes.widened(dtype)) * (np.abs(new) + np.abs(old))
                values = Expected(new + old, abs(self.alpha) * values.tolerance + rounding)
            yield values.compare("the result", out.array.numpy())
            yield from out.written_gaps("the result")
            if self.indices and indices:
                yield indices.compare("the indices", latest[0][1].numpy())

        return Trial(run, check)
