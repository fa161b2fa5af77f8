"""For operations that only move elements, and so must give the very bits that NumPy does."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anygfx.compute.ops.reference.bounds import Comparison, Values
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.cases.base import Operand, Storage, Trial, random_values


def with_extremes(generator: np.random.Generator, shape: Shape, dtype: DType) -> Values:
    """Random values, a quarter of them replaced by those at the edges of the type, which then tie."""
    values = random_values(generator, shape, dtype)
    if dtype.kind in "iu":
        extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    elif dtypes.is_integer(dtype):
        return values
    else:
        extremes = np.array([0.0, -0.0, math.inf, -math.inf, math.nan, -math.nan]).astype(dtype)
    return np.where(generator.random(shape) < 0.25, generator.choice(extremes, shape), values)


def same_bits(name: str, got: Values, expected: Values) -> Comparison:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        problem = f"{name} is {got.dtype} {got.shape}; expected {expected.dtype} {expected.shape}"
        return Comparison(name, math.inf, problem)
    wrong = got.view(f"V{got.itemsize}") != expected.view(f"V{got.itemsize}")
    if not wrong.any():
        return Comparison(name, 0.0)
    where = tuple(map(int, np.unravel_index(wrong.argmax(), got.shape)))
    return Comparison(
        name,
        math.inf,
        f"{wrong.sum():,} of {got.size:,} elements of {name} are wrong; "
        f"at {where} it has {got[where]}, expected {expected[where]}",
    )


def bitwise_trial(device: Device, fill: Callable[[Any], object], expected: Values, storage: Storage) -> Trial:
    """`fill(out)` must write `expected`, and nothing between its elements."""
    out = Operand.poisoned(device, expected.shape, expected.dtype, storage)

    def check() -> Iterator[Comparison]:
        yield same_bits("the result", out.array.numpy(), expected)
        yield from out.written_gaps("the result")

    return Trial(lambda: fill(out.array), check)
