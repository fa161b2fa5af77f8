"""Upsampling, padding with an image's own elements, and folding."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from anygfx.compute.frameworks.torch.aten.arguments import Sizes, computed_in, in_format_of
from anygfx.compute.frameworks.torch.aten.bands import Band, read, weighted_sums
from anygfx.compute.frameworks.torch.aten.registry import decomposition, lowering
from anygfx.compute.frameworks.torch.aten.tracer import table
from anygfx.compute.frameworks.torch.device.library import implement
from anygfx.compute.ops.expressions import graph, views
from anygfx.compute.ops.expressions.arithmetic import greater_equal, logical_and, maximum, minimum
from anygfx.compute.ops.expressions.nodes import Value
from anygfx.compute.runtime.dtypes import FLOAT32, INT32, DType, is_integer

Floats = NDArray[np.floating[Any]]


class _Filter(NamedTuple):
    radius: int
    weight: Callable[[Floats], Floats]  # of a distance


def _cubic(slope: float, distance: Floats) -> Floats:
    """Keys's kernel, which has `slope` at a distance of 1."""
    inner = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    return np.where(distance < 1, inner, slope * (distance - 1) * (distance - 2) ** 2)


_LINEAR = _Filter(1, lambda distance: 1 - distance)
_CUBIC = _Filter(2, functools.partial(_cubic, -0.75))
# With antialiasing PyTorch follows Pillow, whose cubic is another.
_PILLOW_CUBIC = _Filter(2, functools.partial(_cubic, -0.5))
_LANCZOS = _Filter(3, lambda distance: np.sinc(distance) * np.sinc(distance / 3))


class _Resize(NamedTuple):
    """One axis. Coordinates are rounded to `dtype` as PyTorch rounds them, so that ties fall its way."""

    length: int
    new_length: int
    factor: float | None
    align_corners: bool
    dtype: DType

    @property
    def step(self) -> Any:
        number = self.dtype.type
        if self.align_corners:
            return number(self.length - 1) / number(self.new_length - 1) if self.new_length > 1 else number(0)
        return number(1 / self.factor) if self.factor else number(self.length) / number(self.new_length)

    def coordinates(self, offset: float) -> Any:
        return (np.arange(self.new_length, dtype=self.dtype) + offset) * self.step


def _nearest(offset: float, resize: _Resize) -> Band:
    if not offset and resize.new_length in (resize.length, 2 * resize.length):
        resize = resize._replace(factor=None)  # as in PyTorch, whatever factor led to these lengths
    return _copies(resize.length, resize._replace(dtype=FLOAT32).coordinates(offset).astype(np.int64))


def _copies(length: int, sources: NDArray[np.int64]) -> Band:
    return Band(length, sources.clip(0, length - 1), np.ones_like(sources))


def _interpolated(kernel: _Filter, resize: _Resize) -> Band:
    """Taps beyond an edge read the element at the edge."""
    if kernel is _LINEAR and resize.new_length == resize.length:
        return _copies(resize.length, np.arange(resize.new_length))
    centres = resize.coordinates(0) if resize.align_corners else resize.coordinates(0.5) - 0.5
    reached = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - kernel.radius, 1 + kernel.radius)
    sources = reached.clip(0, resize.length - 1)
    band = Band.between(resize.length, sources[:, 0], sources[:, -1] + 1)
    weights = np.zeros((resize.new_length, band.taps), resize.dtype)
    places = np.arange(resize.new_length)[:, None], sources - sources[:, :1]
    np.add.at(weights, places, kernel.weight(abs(reached - centres[:, None])))
    return band._replace(weights=weights)


def _antialiased(kernel: _Filter, resize: _Resize) -> Band:
    """The filter widens as the image shrinks. Taps beyond an edge are dropped."""
    if resize.new_length == resize.length:
        return _copies(resize.length, np.arange(resize.new_length))
    centres, stretch = resize.coordinates(0.5), max(resize.step, 1)
    edges = ((centres + side * kernel.radius * stretch + 0.5).astype(np.int64) for side in (-1, 1))
    band = Band.between(resize.length, *edges)
    taps = np.arange(band.taps)
    distances = abs(band.starts[:, None] + taps + 0.5 - centres[:, None]) / stretch
    is_tap = (taps < band.counts[:, None]) & (distances < kernel.radius)
    weights = np.where(is_tap, kernel.weight(distances), 0)
    return band._replace(weights=(weights / weights.sum(1, keepdims=True)).astype(resize.dtype))


def _define_upsampling(name: str, band_for: Callable[[_Resize], Band]) -> None:
    def bands(dtype: DType, shape: Sizes, counts: Sizes, *settings: Any) -> list[Band]:
        if len(shape) != len(counts) + 2 or min(*shape[2:], *counts) < 1:
            raise RuntimeError(
                f"Input and output sizes should be greater than 0, with {len(counts)} spatial dimensions, "
                f"but got input {list(shape)} and output {list(counts)}"
            )
        align_corners, *factors = (False, *settings) if "nearest" in name else settings
        factors += [None] * (len(counts) - len(factors))
        wide = FLOAT32 if is_integer(dtype) else computed_in(dtype)
        axes = zip(shape[2:], counts, factors, strict=True)
        return [
            band_for(_Resize(length, count, factor, align_corners, wide)) for length, count, factor in axes
        ]

    @lowering(name, checks_arguments=True)
    def forward(x: Value, *settings: Any) -> Value:
        if "nearest" in name or not is_integer(x.dtype):
            return in_format_of(x, weighted_sums(x, bands(x.dtype, x.shape, *settings)))
        exact = weighted_sums(graph.cast(x, FLOAT32), bands(x.dtype, x.shape, *settings))
        limits = np.iinfo(x.dtype)
        return in_format_of(x, graph.pointwise("rint", minimum(maximum(exact, limits.min), limits.max)))

    @lowering(f"{name}_backward", checks_arguments=True)
    def backward(grad: Value, counts: Sizes, shape: Sizes, *settings: Any) -> Value:
        if grad.shape != (*shape[:2], *counts):
            raise RuntimeError(f"Expected grad_output of size {[*shape[:2], *counts]}, but got {grad.shape}")
        transposes = [band.transposed() for band in bands(grad.dtype, shape, counts, *settings)]
        return in_format_of(grad, weighted_sums(grad, transposes))


for _rank, _prefix in enumerate(("", "bi", "tri"), start=1):
    _define_upsampling(f"upsample_nearest{_rank}d", functools.partial(_nearest, 0))
    _define_upsampling(f"_upsample_nearest_exact{_rank}d", functools.partial(_nearest, 0.5))
    _define_upsampling(f"upsample_{_prefix}linear{_rank}d", functools.partial(_interpolated, _LINEAR))
_define_upsampling("upsample_bicubic2d", functools.partial(_interpolated, _CUBIC))
for _name, _kernel in {"bilinear": _LINEAR, "bicubic": _PILLOW_CUBIC, "lanczos": _LANCZOS}.items():
    _define_upsampling(f"_upsample_{_name}2d_aa", functools.partial(_antialiased, _kernel))


def _padding_bands(x: Value, padding: Sizes, reflects: bool = False) -> list[Band]:
    """`padding` starts with the last axis."""
    bands = []
    for length, before, after in zip(x.shape[::-1], padding[::2], padding[1::2], strict=False):
        places = np.arange(-before, length + after)
        bands.append(_copies(length, length - 1 - abs(length - 1 - abs(places)) if reflects else places))
    return bands[::-1]


@lowering("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def _reflected(x: Value, padding: Sizes) -> Value:
    return in_format_of(x, weighted_sums(x, _padding_bands(x, padding, reflects=True)))


@lowering("replication_pad1d", "replication_pad2d", "replication_pad3d")
def _replicated(x: Value, padding: Sizes) -> Value:
    return in_format_of(x, weighted_sums(x, _padding_bands(x, padding)))


@lowering("replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward")
def _replication_gradient(grad: Value, x: Value, padding: Sizes) -> Value:
    return in_format_of(x, weighted_sums(grad, [band.transposed() for band in _padding_bands(x, padding)]))


@decomposition("_pad_circular")
def _wrapped(x: torch.Tensor, padding: Sizes) -> torch.Tensor:
    """PyTorch's own copies the corners before anything has written them, which strict mode reports."""
    if len(padding) % 2 or x.ndim - len(padding) // 2 not in (1, 2):
        raise RuntimeError(f"Invalid padding size {len(padding)} for a {x.ndim}D input")
    for place, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True)):
        lines = x.transpose(-1 - place, -1)
        length = lines.shape[-1] + min(before, 0) + min(after, 0)
        if max(before, after, 0) > length:
            raise RuntimeError("Padding value causes wrapping around more than once.")
        lines = lines.narrow(-1, max(-before, 0), length)
        parts = (lines[..., length - max(before, 0) :], lines, lines[..., : max(after, 0)])
        x = torch.cat([part.transpose(-1 - place, -1) for part in parts], -1 - place)
    return x


implement("_pad_circular", _wrapped, "AutogradPrivateUse1")


@lowering("col2im")
def _fold(
    columns: Value, lengths: Sizes, taps: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    """Each pixel asks each tap for the one window in which they meet."""
    rank = len(lengths)
    leading = (*columns.shape[:-2], columns.shape[-2] // math.prod(taps))
    ndim, counts, tap_numbers, windows = len(leading) + 2 * rank, [], [], []
    for axis, (length, size, gap, pad, step) in enumerate(
        zip(lengths, taps, dilation, padding, stride, strict=True), len(leading)
    ):
        counts.append((length + 2 * pad - gap * (size - 1) - 1) // step + 1)
        window, missed = np.divmod(np.arange(length)[:, None] + pad - np.arange(size) * gap, step)
        window[(missed != 0) | (window >= counts[-1])] = -1
        shape = tuple({axis: length, axis + rank: size}.get(other, 1) for other in range(ndim))
        windows.append(views.reshape(table(window.astype(INT32)), shape))
        tap_numbers.append(views.along(graph.arange(size), axis + rank, ndim))
    terms = read(views.reshape(columns, (*leading, *taps, *counts)), [*tap_numbers, *windows])
    meets = functools.reduce(logical_and, [greater_equal(window, 0) for window in windows])
    return views.laid_out(
        graph.reduce("add", graph.where(meets, terms, 0), range(ndim - rank, ndim), keepdims=False)
    )
