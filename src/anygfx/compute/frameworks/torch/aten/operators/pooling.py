"""Pooling. PyTorch itself turns one dimension into two."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anygfx.compute.frameworks.torch.aten.arguments import (
    Sizes,
    computed_in,
    in_format_of,
    per_axis,
    require_kinds,
)
from anygfx.compute.frameworks.torch.aten.bands import (
    Band,
    Integers,
    Windows,
    index_type,
    read,
    weighted_sums,
)
from anygfx.compute.frameworks.torch.aten.registry import lowering
from anygfx.compute.frameworks.torch.aten.tracer import table
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import add, divide, equal, less, logical_or, multiply, negative
from anygfx.compute.ops.expressions.graph import cast, pointwise, reduce, where
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import INT64, is_integer
from anygfx.compute.runtime.layout import Shape, dense_strides


class _Slide(NamedTuple):
    """Windows that slide along one axis."""

    length: int
    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    def edges(self) -> tuple[Integers, Integers]:
        """Where each window starts and ends, which may be in the padding."""
        reach = (self.taps - 1) * self.dilation + 1
        if 2 * self.padding > self.taps:
            raise RuntimeError(
                f"pad should be at most half of kernel size, but got {self.padding} and {self.taps}"
            )
        last = self.length + self.padding - reach + (self.stride - 1 if self.ceil_mode else 0)
        starts = np.arange(-self.padding, min(last + 1, self.length), self.stride)
        if not starts.size:
            raise RuntimeError(
                f"Output size is too small: a window of {reach} meets an input of {self.length}"
            )
        return starts, starts + reach

    def cover(self) -> Band:
        """The windows, with any gaps between their taps."""
        return Band.between(self.length, *self.edges())

    def band(self) -> Band:
        starts, ends = self.edges()
        starts = np.where(starts < 0, starts % self.dilation, starts)
        counts = -((starts - ends.clip(max=self.length)) // self.dilation)
        return Band(self.length, starts, counts, dilation=self.dilation)


def _lengths(x: Value, rank: int) -> Shape:
    if x.ndim not in (rank + 1, rank + 2) or 0 in x.shape[1:]:
        raise RuntimeError(
            f"Expected {rank + 1}D or {rank + 2}D (batch mode) tensor with optional 0 dim batch size for "
            f"input, but got {list(x.shape)}"
        )
    return x.shape[-rank:]


def _slides(
    rank: int,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> list[_Slide]:
    return list(
        map(
            _Slide,
            _lengths(x, rank),
            per_axis("kernel_size", kernel_size, rank),
            per_axis("stride", stride or kernel_size, rank),
            per_axis("padding", padding, rank, least=0),
            per_axis("dilation", dilation, rank),
            [ceil_mode] * rank,
        )
    )


def _adaptive_bands(rank: int, x: Value, output_size: Sizes) -> list[Band]:
    bands = []
    for length, count in zip(_lengths(x, rank), per_axis("output_size", output_size, rank, 0), strict=True):
        scaled = np.arange(count + 1) * length
        bands.append(Band.between(length, scaled[:-1] // count, -(-scaled[1:] // count)))
    return bands


def _check_gradient(grad: Value, x: Value, bands: Sequence[Band]) -> None:
    shape = (*x.shape[: -len(bands)], *(len(band.starts) for band in bands))
    if grad.shape != shape:
        raise RuntimeError(f"Expected grad_output of size {list(shape)}, but got {list(grad.shape)}")


def maximum_and_index(x: Value, values: Value, positions: Sequence[Value]) -> tuple[Value, Value]:
    """The index counts through one plane of `x`, and is that of the first maximum or of the last NaN."""
    lengths, axes = x.shape[-len(positions) :], range(x.ndim, values.ndim)
    size = math.prod(lengths)
    steps = zip(positions, dense_strides(lengths), strict=True)
    flat = functools.reduce(add, [multiply(cast(at, index_type(size)), step) for at, step in steps])
    maximum = reduce("maximum", values, axes)
    # A NaN's index is inverted, which puts it before all others, and the last NaN first.
    is_nan = pointwise("isnan", values)
    key = pointwise("bitwise_xor", flat, negative(cast(is_nan, flat.dtype)))
    best = reduce("minimum", where(logical_or(is_nan, equal(values, maximum)), key, size), axes)
    index = where(less(best, 0), pointwise("invert", best), best)
    return (
        in_format_of(x, views.squeeze(maximum, axes)),
        in_format_of(x, views.squeeze(index, axes), INT64),
    )


def _max_pool(x: Value, bands: Sequence[Band]) -> tuple[Value, Value]:
    require_kinds("max_pool", x.dtype, "if")
    windows = Windows(x.ndim, bands)
    lowest = np.iinfo(x.dtype).min if is_integer(x.dtype) else -math.inf
    return maximum_and_index(x, windows.masked(read(x, windows.positions), lowest), windows.positions)


def _max_pool_gradient(grad: Value, x: Value, indices: Value, bands: Sequence[Band]) -> Value:
    _check_gradient(grad, x, bands)
    windows, lengths = Windows(x.ndim, [band.transposed() for band in bands]), x.shape[-len(bands) :]
    own = views.reshape(graph.arange(math.prod(lengths)), (*lengths, *[1] * len(bands)))
    terms = where(equal(read(indices, windows.positions), own), read(grad, windows.positions), 0)
    return in_format_of(x, reduce("add", windows.masked(terms, 0), windows.axes, keepdims=False))


def _averaged(totals: Value, counts: Sequence[Integers], divisor: int | None) -> Value:
    """Divides by the product of a count along each axis, unless `divisor` is given."""
    require_kinds("avg_pool", totals.dtype, "f")
    totals = cast(totals, computed_in(totals.dtype))
    if divisor == 0:
        raise RuntimeError("divisor must be not zero")
    if divisor or all(len(set(count)) == 1 for count in counts):
        return divide(totals, divisor or math.prod(int(count[0]) for count in counts))
    factors = [
        views.along(table(count.astype(totals.dtype)), axis, len(counts)) for axis, count in enumerate(counts)
    ]
    return divide(totals, functools.reduce(multiply, factors))


class _Average(NamedTuple):
    bands: list[Band]
    counts: list[Integers]
    divisor: int | None = None

    @classmethod
    def sliding(
        cls,
        rank: int,
        x: Value,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> _Average:
        slides = _slides(rank, x, kernel_size, stride, padding, ceil_mode=ceil_mode)
        bands = [slide.cover() for slide in slides]
        padded = [np.minimum(slide.length + slide.padding - slide.edges()[0], slide.taps) for slide in slides]
        return cls(bands, padded if count_include_pad else [band.counts for band in bands], divisor)

    @classmethod
    def adaptive(cls, rank: int, x: Value, output_size: Sizes) -> _Average:
        bands = _adaptive_bands(rank, x, output_size)
        return cls(bands, [band.counts for band in bands])

    def of(self, x: Value) -> Value:
        return in_format_of(x, _averaged(weighted_sums(x, self.bands), self.counts, self.divisor))

    def gradient(self, grad: Value, x: Value) -> Value:
        _check_gradient(grad, x, self.bands)
        shares = _averaged(grad, self.counts, self.divisor)
        return in_format_of(x, weighted_sums(shares, [band.transposed() for band in self.bands]))


def _define(rank: int) -> None:
    @lowering(f"max_pool{rank}d_with_indices", checks_arguments=True)
    def max_pool(x: Value, *settings: Any) -> tuple[Value, Value]:
        return _max_pool(x, [slide.band() for slide in _slides(rank, x, *settings)])

    @lowering(f"max_pool{rank}d_with_indices_backward", checks_arguments=True)
    def max_pool_backward(grad: Value, x: Value, *settings: Any) -> Value:
        bands = [slide.cover() for slide in _slides(rank, x, *settings[:-1])]
        return _max_pool_gradient(grad, x, settings[-1], bands)

    @lowering(f"adaptive_max_pool{rank}d", checks_arguments=True)
    def adaptive_max_pool(x: Value, output_size: Sizes) -> tuple[Value, Value]:
        return _max_pool(x, _adaptive_bands(rank, x, output_size))

    @lowering(f"adaptive_max_pool{rank}d_backward", checks_arguments=True)
    def adaptive_max_pool_backward(grad: Value, x: Value, indices: Value) -> Value:
        return _max_pool_gradient(grad, x, indices, _adaptive_bands(rank, x, grad.shape[-rank:]))

    @lowering(f"avg_pool{rank}d", checks_arguments=True)
    def avg_pool(x: Value, *settings: Any) -> Value:
        return _Average.sliding(rank, x, *settings).of(x)

    @lowering(f"avg_pool{rank}d_backward", checks_arguments=True)
    def avg_pool_backward(grad: Value, x: Value, *settings: Any) -> Value:
        return _Average.sliding(rank, x, *settings).gradient(grad, x)

    @lowering(f"_adaptive_avg_pool{rank}d", checks_arguments=True)
    def adaptive_avg_pool(x: Value, output_size: Sizes) -> Value:
        return _Average.adaptive(rank, x, output_size).of(x)

    @lowering(f"_adaptive_avg_pool{rank}d_backward", checks_arguments=True)
    def adaptive_avg_pool_backward(grad: Value, x: Value) -> Value:
        return _Average.adaptive(rank, x, grad.shape[-rank:]).gradient(grad, x)


_define(2)
_define(3)
