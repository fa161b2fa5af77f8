"""What operations are checked with: cases, and samples, which are the simplest cases."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anygfx.compute.ops.bounds import Comparison, Expected, Values, same_bits
from anygfx.compute.ops.case_data import DENSE, Operand, Storage, with_extremes
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Shape


@dataclass(frozen=True)
class Trial:
    """A case on a device. `check` holds after the first `run`; later runs serve only for timing."""

    run: Callable[[], object]
    check: Callable[[], Iterable[Comparison]]


class Case(ABC):
    operation: str  # the suite that reports list it under

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def prepare(self, device: Device) -> Trial: ...

    @property
    def flops(self) -> int:
        """Floating-point operations, where they and not memory set the pace."""
        return 0

    @property
    def least_bytes(self) -> int:
        """Memory traffic if each input is read once and each output written once."""
        return 0

    def generator(self) -> np.random.Generator:
        """The same case always has the same data."""
        return np.random.default_rng(zlib.crc32(self.describe().encode()))


def described(*parts: str) -> str:
    """A case's description, from the parts that are not empty."""
    return "; ".join(filter(None, parts))


def spelled(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def returning_trial(call: Callable[[], Any], check: Callable[[Any], Iterable[Comparison]]) -> Trial:
    """`check` is given what the latest call returned."""
    latest: deque[Any] = deque(maxlen=1)
    return Trial(lambda: latest.append(call()), lambda: check(latest[0]))


def filling_trial(
    device: Device, fill: Callable[[Any], object], expected: Values | Expected, storage: Storage
) -> Trial:
    """`fill(out)` must write what is expected, and nothing between its elements. An array means its bits."""
    if isinstance(expected, Expected):
        values, dtype, compare = expected.values, expected.dtype, expected.compare
    else:
        values = np.asarray(expected)
        dtype, compare = None, lambda name, got: same_bits(name, got, values)
    out = Operand.poisoned(device, values.shape, values.dtype if dtype is None else dtype, storage)

    def check() -> Iterator[Comparison]:
        yield compare("the result", out.array.numpy())
        yield from out.written_gaps("the result")

    return Trial(lambda: fill(out.array), check)


class Input(NamedTuple):
    """An array among a sample's arguments, filled with random values."""

    shape: Shape
    dtype: DType = dtypes.FLOAT32
    storage: Storage = DENSE
    # By default it also holds zeros, infinities, NaNs and the limits of integers.
    draw: Callable[[np.random.Generator, Shape, DType], Values] = with_extremes

    def __str__(self) -> str:
        return " ".join([str(self.dtype), spelled(self.shape), *self.storage.note("stored")])


class Sample:
    """The arguments of one call. `out` is the storage of its result."""

    def __init__(self, *arguments: Any, out: Storage = DENSE, **options: Any) -> None:
        self.arguments, self.options, self.out = arguments, options, out


# Takes a sample's arguments as NumPy arrays, and returns the exact bits or values with a tolerance.
Reference = Callable[..., Values | Expected]


@dataclass(frozen=True)
class SampleCase(Case):
    operation: str
    function: Callable[..., Any]
    reference: Reference
    sample: Sample
    title: str = ""  # stands for the call in the description

    def describe(self) -> str:
        sample = self.sample
        words = [*map(str, sample.arguments), *(f"{name}={value}" for name, value in sample.options.items())]
        call = f"{self.function.__name__}({', '.join(words)})"
        return described(self.title or call, *sample.out.note("out"))

    def prepare(self, device: Device) -> Trial:
        sample, generator = self.sample, self.generator()
        on_host, on_device = list(sample.arguments), list(sample.arguments)
        for place, argument in enumerate(sample.arguments):
            if isinstance(argument, Input):
                shape, dtype, storage, draw = argument
                operand = Operand(device, draw(generator, shape, dtype), storage)
                on_host[place], on_device[place] = operand.values, operand.array
        with np.errstate(all="ignore"):
            expected = self.reference(*on_host, **sample.options)
        return filling_trial(
            device, lambda out: self.function(*on_device, out=out, **sample.options), expected, sample.out
        )
