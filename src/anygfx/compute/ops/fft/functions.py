"""Fourier transforms under NumPy's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array.array import Array
from anygfx.compute.ops.call import Operation
from anygfx.compute.ops.fft.transform import KINDS, plan_transform
from anygfx.compute.ops.opinfo import declare
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime.layout import Shape, as_integer, as_integers, within
from anygfx.compute.runtime.stream import Stream

Norm = Literal["backward", "ortho", "forward"] | None

_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}  # of 1/n


def fft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The discrete Fourier transform along `axis`, which is first cropped or padded with zeros to `n`."""
    return _along_axis("fft", a, n, axis, norm, out, stream)


def ifft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The inverse of `fft`."""
    return _along_axis("ifft", a, n, axis, norm, out, stream)


def rfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The first `n // 2 + 1` bins of a real signal's transform. The others are their conjugates."""
    return _along_axis("rfft", a, n, axis, norm, out, stream)


def irfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The inverse of `rfft`: a real signal of `n` values, by default `2 * (bins - 1)`."""
    return _along_axis("irfft", a, n, axis, norm, out, stream)


def fft2(
    a: Any,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm = None,
    *,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """`fft` along each of `axes`, with the lengths `s`. A length of -1 is the axis's own."""
    return _along_axes("fft", a, s, axes, norm, out, stream)


def ifft2(
    a: Any,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: Norm = None,
    *,
    out: Any = None,
    stream: Stream | None = None,
) -> Array:
    """The inverse of `fft2`."""
    return _along_axes("ifft", a, s, axes, norm, out, stream)


def _along_axis(name: str, a: Any, n: Any, axis: Any, norm: Any, out: Any, stream: Stream | None) -> Array:
    if n is not None and (n := as_integer("n", n)) < 1:
        raise BadValue(f"n is {n}; expected at least 1")
    options = (name, (n,), (as_integer("axis", axis),), _forward_power(norm))
    return TRANSFORM((a, out), (), options, stream)[0]


def _along_axes(name: str, a: Any, s: Any, axes: Any, norm: Any, out: Any, stream: Stream | None) -> Array:
    axes = as_integers("axes", axes)
    if not axes:
        raise BadValue("axes is empty; expected the axes to transform")
    lengths = (-1,) * len(axes) if s is None else as_integers("s", s)
    if len(lengths) != len(axes) or any(length < 1 and length != -1 for length in lengths):
        raise BadValue(f"s is {lengths}; expected a length of at least 1, or -1, for each of the axes {axes}")
    given = tuple(None if length == -1 else length for length in lengths)
    return TRANSFORM((a, out), (), (name, given, axes, _forward_power(norm)), stream)[0]


def _forward_power(norm: Any) -> float:
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWERS:
        raise BadValue(f"norm is {norm!r}; expected 'backward', 'ortho', 'forward' or None")
    return _FORWARD_POWERS[norm]


def _plan(
    plan: Plan,
    a: Tensor,
    out: Tensor | None,
    name: str,
    lengths: tuple[int | None, ...],
    axes: Shape,
    forward_power: float,
) -> tuple[Tensor]:
    kind = KINDS[name]
    if name == "rfft" and a.dtype.kind == "c":
        raise BadType(f"a has dtype {a.dtype}; expected a real type for rfft")
    steps, shape = [], a.shape
    for given_axis, given_length in zip(reversed(axes), reversed(lengths), strict=True):
        axis = within("axis", given_axis, len(shape))
        length = given_length or (2 * (a.shape[axis] - 1) if name == "irfft" else a.shape[axis])
        if length < 1:
            least = 2 if name == "irfft" else 1
            raise BadValue(f"a has shape {a.shape}; expected at least {least} along axis {axis}, or a length")
        shape = (*shape[:axis], kind.result_length(length), *shape[axis + 1 :])
        steps.append((axis, length, shape))

    dtype, order = kind.result_dtype(a.dtype), a.layout.memory_order() if a.layout.is_dense() else None
    out = plan.destination(out, shape, dtype, order if min(shape) > 1 else None)
    power = 1 - forward_power if kind.inverse else forward_power
    for axis, length, shape in steps:
        result = out if shape == out.shape else plan.temporary(shape, dtype, order)
        plan_transform(plan, kind, a, result, axis, length, length**-power)
        a = result
    return (out,)


TRANSFORM = Operation(_plan, ("a", "out"), required=1, in_place=(0,))


declare("fft", fft, ifft, rfft, irfft, fft2, ifft2, cases=f"{__package__}.cases", namespace="anygfx.fft")
