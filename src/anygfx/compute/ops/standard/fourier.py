"""The transforms that are made of those in `ops.fft`, and the helpers for their frequencies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import DeviceLike, empty
from anygfx.compute.ops.call import real_number
from anygfx.compute.ops.composite import composite
from anygfx.compute.ops.elementwise.functions import conj, where
from anygfx.compute.ops.expressions import graph
from anygfx.compute.ops.fft.functions import Norm, fft2, ifft2, irfft, rfft
from anygfx.compute.ops.fusing import fuse
from anygfx.compute.ops.reduce.functions import Axes
from anygfx.compute.ops.standard.manipulation import roll
from anygfx.compute.ops.standard.views import axes_of
from anygfx.compute.ops.tracing import Traced
from anygfx.compute.runtime.dtypes import FLOAT64, is_integer
from anygfx.compute.runtime.layout import Shape, as_integer, as_integers, within

Integers = Sequence[int] | None

# A Hermitian transform is the real one of the other direction, so it takes that direction's scale.
_OTHER_DIRECTION: dict[Norm, Norm] = {None: "forward", "backward": "forward", "forward": "backward"}


@composite("a")
def fftn(a: Any, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """`fft2`, by default along all axes, or along as many of the last as `s` has lengths."""
    return fft2(a, *_lengths_and_axes(a, s, axes), norm)


@composite("a")
def ifftn(a: Any, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The inverse of `fftn`."""
    return ifft2(a, *_lengths_and_axes(a, s, axes), norm)


@composite("a")
def rfftn(a: Any, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    lengths, axes = _lengths_and_axes(a, s, axes)
    half = rfft(a, lengths[-1], axes[-1], norm)
    return fft2(half, lengths[:-1], axes[:-1], norm) if axes[:-1] else half


@composite("a")
def irfftn(a: Any, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The inverse of `rfftn`."""
    lengths, axes = _lengths_and_axes(a, s, axes)
    half = ifft2(a, lengths[:-1], axes[:-1], norm) if axes[:-1] else a
    return irfft(half, None if s is None else lengths[-1], axes[-1], norm)


def _lengths_and_axes(a: Array, s: Integers, axes: Integers) -> tuple[Shape, Shape]:
    given = None if s is None else as_integers("s", s)
    if axes is None:
        axes = range(-(a.ndim if given is None else len(given)), 0)
    axes = tuple(within("axis", axis, a.ndim) for axis in as_integers("axes", axes))
    lengths = (-1,) * len(axes) if given is None else given
    if not axes or len(lengths) != len(axes):
        raise BadValue(f"s is {s} and axes is {axes}; expected at least one axis, and a length for each")
    pairs = zip(lengths, axes, strict=True)
    return tuple(a.shape[axis] if length == -1 else length for length, axis in pairs), axes


@composite("a")
def hfft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The real spectrum, of `n` bins, of a Hermitian signal whose first half is `a`."""
    return irfft(conj(a), n, axis, _OTHER_DIRECTION.get(norm, norm))


@composite("a")
def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `hfft`."""
    return conj(rfft(a, n, axis, _OTHER_DIRECTION.get(norm, norm)))


@composite("x")
def fftshift(x: Any, axes: Axes = None) -> Array:
    """The spectrum with its zero frequency moved to the middle of `axes`."""
    axes = axes_of(x, axes)
    return roll(x, [x.shape[axis] // 2 for axis in axes], axis=axes)


@composite("x")
def ifftshift(x: Any, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    axes = axes_of(x, axes)
    return roll(x, [-(x.shape[axis] // 2) for axis in axes], axis=axes)


def fftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """The frequency of each of `fft`'s bins, for `n` samples that are `d` apart."""
    n = as_integer("n", n)
    return _frequencies(n, d, n, (n + 1) // 2, dtype, device)


def rfftfreq(n: int, d: float = 1.0, *, dtype: Any = None, device: DeviceLike = None) -> Array:
    """The frequency of each of `rfft`'s bins."""
    n = as_integer("n", n)
    return _frequencies(n, d, n // 2 + 1, n // 2 + 1, dtype, device)


def _frequencies(n: int, d: float, bins: int, first_negative: int, dtype: Any, device: DeviceLike) -> Array:
    if n < 1 or not real_number("d", d):
        raise BadValue(f"n is {n} and d is {d}; expected at least one sample, and a spacing that is not zero")
    result = empty(bins, FLOAT64 if dtype is None else dtype, device=device)
    if is_integer(result.dtype):
        raise BadType(f"dtype is {result.dtype}; expected a floating-point type")
    _fill_frequencies(result, first_negative, 1 / (n * real_number("d", d)))
    return result


@fuse
def _fill_frequencies(result: Array, first_negative: int, step: float) -> None:
    bins = Traced(graph.arange(result.size))
    result[...] = where(bins < first_negative, bins, bins - result.size) * step
