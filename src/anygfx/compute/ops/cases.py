"""What operations are checked with: cases, samples, and operands whose gaps are poisoned."""

from __future__ import annotations

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anygfx.compute.array.creation import asarray
from anygfx.compute.ops.bounds import Comparison, Expected, Values
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.buffer import view_of
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import Layout, Shape, dense_strides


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


@dataclass(frozen=True)
class Storage:
    """How an operand lies in memory."""

    order: Shape | None = None  # the axes, outermost first
    step: int = 1  # between neighbours along the innermost axis
    pad: int = 0  # unused elements after each innermost row
    offset: int = 0  # of the lowest element from the allocation's start
    strides: Shape | None = None  # overrides the first three

    def layout(self, shape: Shape, dtype: DType) -> Layout:
        if self.strides is not None or not shape:
            return Layout(shape, self.strides or (), dtype)
        inner = self.order[-1] if self.order else len(shape) - 1
        room = tuple(
            length * abs(self.step) + self.pad if axis == inner else length
            for axis, length in enumerate(shape)
        )
        strides = dense_strides(room, self.order)
        return Layout(
            shape, tuple(self.step if axis == inner else stride for axis, stride in enumerate(strides)), dtype
        )

    def note(self, name: str) -> list[str]:
        if self in (Storage((1, 0)), Storage((0, 2, 1))):
            return [f"{name} column-major"]
        if self.order and self == Storage((0, *range(2, len(self.order)), 1)):
            return [f"{name} channels-last"]
        details = [
            f"{field} {value}" for field, value in vars(self).items() if value != getattr(DENSE, field)
        ]
        return [f"{name} with {', '.join(details)}"] if details else []


DENSE = Storage()
COLUMN_MAJOR = Storage(order=(1, 0))


def poison(dtype: DType) -> Values:
    """A value that spoils any result it leaks into."""
    return np.array(111 if dtypes.is_integer(dtype) else np.nan).astype(dtype)


class Operand:
    """Values on the device, in some storage whose gaps are poisoned."""

    def __init__(self, device: Device, values: Values, storage: Storage = DENSE) -> None:
        self._layout = storage.layout(values.shape, values.dtype)
        low, high = self._layout.extent()
        self._first = storage.offset - low if values.size else 0
        self._host = np.full(storage.offset + high - low, poison(values.dtype))
        self.values = self._window(self._host)
        self.values[...] = values
        self._whole = asarray(self._host, device)
        self.array = view_of(self._whole, self._layout, self._first)

    @classmethod
    def poisoned(cls, device: Device, shape: Shape, dtype: DType, storage: Storage = DENSE) -> Operand:
        return cls(device, np.broadcast_to(poison(dtype), shape), storage)

    def _window(self, memory: Values) -> Values:
        strides = [stride * memory.itemsize for stride in self._layout.strides]
        return np.lib.stride_tricks.as_strided(memory[self._first :], self._layout.shape, strides)

    def written_gaps(self, name: str) -> list[Comparison]:
        """A finding if anything between the elements has changed."""
        if self._host.size == self.values.size:
            return []
        now = self._whole.numpy()
        self._window(now)[...] = self.values
        if now.tobytes() == self._host.tobytes():
            return []
        return [Comparison(name, np.inf, f"memory between the elements of {name} was overwritten")]


def random_values(generator: np.random.Generator, shape: Shape, dtype: DType, whole: bool = False) -> Values:
    """Normally distributed, or with `whole` small integers, whose sums are exact in any order."""
    if dtype.kind == "c":
        real, imaginary = (random_values(generator, shape, dtypes.real_part(dtype), whole) for _ in range(2))
        return np.asarray(real + 1j * imaginary, dtype)
    if whole:
        return np.asarray(generator.integers(0 if dtype.kind in "bu" else -2, 4, shape, np.int8)).astype(
            dtype
        )
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtypes.is_integer(dtype):
        return np.asarray(
            generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        )
    return np.asarray(generator.standard_normal(shape, dtypes.widened(dtype))).astype(dtype, copy=False)


def described(*parts: str) -> str:
    """A case's description, from the parts that are not empty."""
    return "; ".join(filter(None, parts))


def spelled(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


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
    extremes: bool = True  # whether it also holds zeros, infinities, NaNs and the limits of integers

    def __str__(self) -> str:
        return " ".join([str(self.dtype), spelled(self.shape), *self.storage.note("stored")])

    def operand(self, device: Device, generator: np.random.Generator) -> Operand:
        draw = with_extremes if self.extremes else random_values
        return Operand(device, draw(generator, self.shape, self.dtype), self.storage)


class Sample:
    """The arguments of one call. `out` is the storage of its result."""

    def __init__(self, *arguments: Any, out: Storage = DENSE, **options: Any) -> None:
        self.arguments, self.options, self.out = arguments, options, out


# Takes a sample's arguments as NumPy arrays, and returns the exact bits or values with a tolerance.
Reference = Callable[..., Values | Expected]


class SampleCase(Case):
    def __init__(
        self, operation: str, function: Callable[..., Any], reference: Reference, sample: Sample
    ) -> None:
        self.operation, self._function, self._reference, self._sample = operation, function, reference, sample

    def describe(self) -> str:
        sample = self._sample
        words = [*map(str, sample.arguments), *(f"{name}={value}" for name, value in sample.options.items())]
        return "; ".join([f"{self._function.__name__}({', '.join(words)})", *sample.out.note("out")])

    def prepare(self, device: Device) -> Trial:
        sample, generator = self._sample, self.generator()
        on_host, on_device = list(sample.arguments), list(sample.arguments)
        for place, argument in enumerate(sample.arguments):
            if isinstance(argument, Input):
                operand = argument.operand(device, generator)
                on_host[place], on_device[place] = operand.values, operand.array
        with np.errstate(all="ignore"):
            expected = self._reference(*on_host, **sample.options)
        return filling_trial(
            device, lambda out: self._function(*on_device, out=out, **sample.options), expected, sample.out
        )
