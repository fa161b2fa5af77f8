"""The reference for reductions, and the cases that are checked against it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from anygfx.compute.ops.axes import kept_shape
from anygfx.compute.ops.bounds import Comparison, Expected, Values, chain_roundoff, exact, unit_roundoff
from anygfx.compute.ops.case_data import COLUMN_MAJOR, DENSE, Operand, Storage, random_values
from anygfx.compute.ops.cases import (
    Case,
    Input,
    Sample,
    SampleCase,
    Trial,
    described,
    returning_trial,
    spelled,
)
from anygfx.compute.ops.reduce.functions import argmax, mean, reduce, sum
from anygfx.compute.ops.reduce.plan import OPERATIONS, arithmetic_types, result_dtype
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import COMPLEX64, FLOAT16, FLOAT64, INT32, DType
from anygfx.compute.runtime.layout import Shape


def expected_reduction(
    x: Values, name: str, axes: Shape, propagate_nan: bool = True
) -> tuple[Expected, Expected | None]:
    """The values and, where the operation has them, the indices."""
    operation, result = OPERATIONS[name], result_dtype(name, x.dtype)
    total = arithmetic_types(name, x.dtype, result)[1]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count = math.prod(x.shape[axis] for axis in axes)
    rows = x.transpose(*kept, *axes).reshape(*kept_shape(x.shape, axes), count)
    if dtypes.is_integer(result):
        rows = rows.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    else:
        rows = exact(rows)
    if operation.map != "value":
        rows = np.abs(rows) ** (2 if operation.map == "square" else 1)

    if operation.selects:
        indices = _first_extreme(rows, operation.combine == "minimum", propagate_nan)
        values = np.take_along_axis(rows, indices[..., None], -1)[..., 0]
        rounding = chain_roundoff(x.dtype, 1) if x.dtype.kind == "c" else 0.0
        return Expected(values, np.abs(values) * rounding if rounding else 0.0), Expected(indices)
    with np.errstate(all="ignore"):
        values = rows.prod(-1) if operation.combine == "multiply" else rows.sum(-1)
        scale = np.abs(values) if operation.combine == "multiply" else np.abs(rows).sum(-1)
        if operation.finish == "mean":
            values, scale = values / count, scale / count
        elif operation.finish == "root":
            values = scale = np.sqrt(values)
    return Expected(np.asarray(values), scale * chain_roundoff(total, count + 1)), None


def _first_extreme(rows: Values, least: bool, propagate_nan: bool) -> Values:
    if propagate_nan or dtypes.is_integer(rows.dtype):
        return np.asarray(rows.argmin(-1) if least else rows.argmax(-1))
    extreme = (np.fmin if least else np.fmax).reduce(rows, axis=-1, keepdims=True)
    return np.asarray((rows == extreme).argmax(-1))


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
    def least_bytes(self) -> int:
        per_result = result_dtype(self.op, self.dtype).itemsize + (8 if self.indices else 0)
        results = math.prod(kept_shape(self.shape, self.axes))
        return math.prod(self.shape) * self.dtype.itemsize + results * per_result

    def describe(self) -> str:
        return described(
            f"{self.op} of {self.dtype} {spelled(self.shape)} over axes ({','.join(map(str, self.axes))})",
            "indices" if self.indices else "",
            "" if self.propagate_nan else "ignoring NaN",
            f"alpha {self.alpha:g}, beta {self.beta:g}" if (self.alpha, self.beta) != (1, 0) else "",
            *self.x.note("x"),
            *self.out.note("out"),
            "" if self.data == "random" else self.data,
        )

    def _values(self, generator: np.random.Generator) -> Values:
        values = random_values(generator, self.shape, self.dtype, whole=self.data == "exact")
        count = max(math.prod(self.shape[axis] for axis in self.axes), 1)
        if self.op == "mul" and dtypes.is_integer(self.dtype):
            return values | 1  # odd factors never wrap round to zero
        if self.op == "mul":
            factors = np.exp(exact(values) / math.sqrt(count)) * np.sign(values.real)
            return np.asarray(factors).astype(self.dtype)
        if self.data == "with NaNs":
            values[generator.random(self.shape) < 1 / count] = np.nan
            values[tuple(slice(None) if axis in self.axes else 0 for axis in range(values.ndim))] = np.nan
        elif self.data == "random" and self.dtype.itemsize >= 4 and not dtypes.is_integer(self.dtype):
            values += 0.5  # so that a sum is large beside its error bound
        return values

    def prepare(self, device: Device) -> Trial:
        generator, dtype = self.generator(), result_dtype(self.op, self.dtype)
        x = Operand(device, self._values(generator), self.x)
        shape = kept_shape(self.shape, self.axes)
        if self.beta:
            out = Operand(device, random_values(generator, shape, dtype), self.out)
        else:
            out = Operand.poisoned(device, shape, dtype, self.out)
        call = partial(reduce, x.array, self.op, self.axes, True, indices=self.indices, out=out.array)
        options = {"propagate_nan": self.propagate_nan, "alpha": self.alpha, "beta": self.beta}

        def check(returned: Any) -> Iterator[Comparison]:
            values, indices = expected_reduction(x.values, self.op, self.axes, self.propagate_nan)
            sums_integers = self.data == "exact" and self.op in ("add", "norm1")
            if sums_integers and np.abs(x.values.real).sum(dtype=float) < 2**24:
                values = Expected(values.values)
            if (self.alpha, self.beta) != (1, 0):
                new, old = self.alpha * values.values, self.beta * exact(out.values) if self.beta else 0
                rounding = 3 * unit_roundoff(dtypes.widened(dtype)) * (np.abs(new) + np.abs(old))
                values = Expected(new + old, abs(self.alpha) * values.tolerance + rounding)
            yield values.compare("the result", out.array.numpy())
            yield from out.written_gaps("the result")
            if self.indices and indices:
                yield indices.compare("the indices", returned[1].numpy())

        return returning_trial(lambda: call(**options), check)


def _numpy_case(function: Callable[..., Any], name: str, x: Input, *axes: int) -> Case:
    def reference(values: Values, axis: Shape, keepdims: bool) -> Expected:
        expected, indices = expected_reduction(values, name, axis)
        return (
            indices
            if function is argmax and indices
            else replace(expected, dtype=result_dtype(name, x.dtype))
        )

    return SampleCase("reduce", function, reference, Sample(x, axes, keepdims=True))


def cases(compute_units: int) -> list[Case]:
    odd = (5, 7, 33, 19)
    return [
        _numpy_case(sum, "add", Input((3, 70_001), dtypes.INT8), 1),
        _numpy_case(mean, "avg", Input((700, 33), FLOAT16, draw=random_values), 0),
        _numpy_case(argmax, "max", Input(odd), 1, 3),
        _numpy_case(argmax, "max", Input((2100, 12), INT32), 0),
        ReduceCase("add", (64, 3, 280, 81), (0,), data="exact"),
        ReduceCase("add", (300_007,), (0,), data="exact"),
        ReduceCase("add", (9, 3, 56, 81), (0, 2, 3), data="exact"),
        ReduceCase("add", (1301, 81), (1,), alpha=0.5, beta=2, out=Storage(step=2)),
        ReduceCase("add", (7, 0, 5), (1,)),
        ReduceCase("add", odd, (1, 3), FLOAT16, x=Storage(order=(3, 0, 2, 1), step=-2)),
        ReduceCase("add", (1000, 48), (0,), dtypes.INT8),
        ReduceCase("add", (33, 65), (1,), dtypes.BOOL),
        ReduceCase("add", (40, 130), (0,), COMPLEX64),
        ReduceCase("mul", odd, (0, 2), FLOAT64),
        ReduceCase("mul", (13, 301), (1,), dtypes.COMPLEX128),
        ReduceCase("mul", (3, 40), (1,), INT32),
        ReduceCase("min", (37, 1000), (1,), indices=True, data="with NaNs"),
        ReduceCase("min", (2100, 12), (0,), indices=True, propagate_nan=False, data="with NaNs"),
        ReduceCase("min", odd, (2,), dtypes.INT64),
        ReduceCase("max", (301, 257), (0, 1), indices=True, x=COLUMN_MAJOR, data="exact"),
        ReduceCase("max", (19, 264), (1,), dtypes.bfloat16(), propagate_nan=False, data="with NaNs"),
        ReduceCase("max", (31, 160), (1,), dtypes.UINT8, indices=True),
        ReduceCase("amax", odd, (0, 1, 3), FLOAT64, indices=True, data="exact"),
        ReduceCase("avg", (3, 40_000), (1,), dtypes.bfloat16()),
        ReduceCase("avg", (50, 21), (0,), INT32),
        ReduceCase("norm1", odd, (0, 3), x=Storage(pad=3, offset=1)),
        ReduceCase("norm1", (6, 99), (1,), COMPLEX64),
        ReduceCase("norm2", (2, 30_002), (1,), FLOAT64),
        ReduceCase("norm2", (65, 24), (0,), FLOAT16, alpha=-3),
    ]
