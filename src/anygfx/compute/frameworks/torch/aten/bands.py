"""Pooling and resampling, in any number of dimensions.

Along each axis, a result depends on a few neighbouring inputs, as in a product with a band matrix. So an
operator is a band for each axis, and its gradient is the same gather through their transposes, with no
atomics. A band follows from lengths alone, and is a table of the plan.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anygfx.compute.frameworks.torch.aten.tracer import table
from anygfx.compute.ops.axes import NARROW_LIMIT
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, less, logical_and, multiply
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT32, INT64, DType
from anygfx.compute.runtime.layout import Shape

Integers = NDArray[np.int64]


class Band(NamedTuple):
    """Result j reads `counts[j]` of the `length` inputs, `dilation` apart, from `starts[j]` on."""

    length: int
    starts: Integers
    counts: Integers
    weights: NDArray[Any] | None = None  # by result and tap
    dilation: int = 1

    @classmethod
    def between(cls, length: int, starts: Integers, ends: Integers) -> Band:
        starts, ends = starts.clip(0, length), ends.clip(0, length)
        return cls(length, starts, ends - starts)

    @property
    def taps(self) -> int:
        return int(self.counts.max(initial=1))

    def transposed(self) -> Band:
        """The band must have no dilation, and neither of its edges may move backwards."""
        inputs, results = np.arange(self.length), len(self.starts)
        firsts = np.searchsorted(self.starts + self.counts, inputs, "right")
        band = Band.between(results, firsts, np.searchsorted(self.starts, inputs, "right"))
        if self.weights is None:
            return band
        readers = np.minimum(firsts[:, None] + np.arange(band.taps), results - 1)
        taps = (inputs[:, None] - self.starts[readers]).clip(0, self.taps - 1)
        return band._replace(weights=self.weights[readers, taps])


class Windows:
    """What each result reads from the last axes of an array of `ndim` axes.

    Its values have the result's axes, and then an axis of taps for each band.
    """

    def __init__(self, ndim: int, bands: Sequence[Band]) -> None:
        self.axes = tuple(range(ndim, ndim + len(bands)))
        self.positions: list[Value] = []
        self.weights: list[Value] = []
        self._is_tap: list[Value] = []
        for axis, band in zip(self.axes, bands, strict=True):
            dtype = index_type(band.length)
            position = self._spread(band.starts.astype(dtype), axis)
            if band.taps > 1 or band.counts.min(initial=1) < 1:
                tap = views.along(graph.arange(band.taps, dtype, 0, band.dilation), axis, self.axes[-1] + 1)
                position = add(position, tap)
                if (band.counts < band.taps).any():
                    reaches = (band.counts * band.dilation).astype(dtype)
                    self._is_tap.append(less(tap, self._spread(reaches, axis)))
            self.positions.append(position)
            if band.weights is not None:
                self.weights.append(self._spread(band.weights, axis))

    def _spread(self, values: NDArray[Any], tap_axis: int) -> Value:
        shape = [1] * (self.axes[-1] + 1)
        shape[tap_axis - len(self.axes)], shape[tap_axis] = (*values.shape, 1)[:2]
        return views.reshape(table(values), tuple(shape))

    def masked(self, value: Value, fill: complex) -> Value:
        """Windows differ in their numbers of taps, and the shorter ones get `fill`."""
        return (
            graph.where(functools.reduce(logical_and, self._is_tap), value, fill) if self._is_tap else value
        )


def index_type(count: int) -> DType:
    return INT32 if count < NARROW_LIMIT else INT64


def read(x: Value, positions: Sequence[Value]) -> Value:
    """`x` at `positions` of its last axes. Its other axes stay first."""
    leading = x.shape[: -len(positions)]
    shape: Shape = (*leading, *[1] * (positions[0].ndim - len(leading)))
    return graph.gather(x, [*(graph.coordinate(shape, axis) for axis in range(len(leading))), *positions])


def weighted_sums(x: Value, bands: Sequence[Band]) -> Value:
    """The product with a band for each of the last axes. 16-bit floats give float32."""
    windows = Windows(x.ndim, bands)
    terms = functools.reduce(multiply, windows.weights, read(x, windows.positions))
    return graph.reduce("add", windows.masked(terms, 0), windows.axes, keepdims=False)
