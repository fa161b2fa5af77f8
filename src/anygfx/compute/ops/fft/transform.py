"""A transform of any length, as forward complex transforms of smooth lengths."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import BadValue
from anygfx.compute.ops.fft.launches import End, lengths_of_launches, plan_launches, temporary_like
from anygfx.compute.ops.fft.roots import chirp
from anygfx.compute.ops.fft.tiles import convolution_length, is_smooth
from anygfx.compute.ops.plan import Plan, Tensor
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.dtypes import DType
from anygfx.compute.runtime.layout import dense

_LONGEST, _LONGEST_CHIRP = 2**40, 2**30  # past these, the tables alone would swamp the host


class Kind(NamedTuple):
    inverse: bool
    real: bool  # the signal is real, and only the first half of its spectrum is stored

    def result_length(self, length: int) -> int:
        return length // 2 + 1 if self.real and not self.inverse else length

    def result_dtype(self, source: DType) -> DType:
        """NumPy's choice."""
        if not (self.real and self.inverse):
            return arithmetic_type(source)
        return dtypes.FLOAT64 if dtypes.is_integer(source) else dtypes.real_part(source)


KINDS = {
    "fft": Kind(inverse=False, real=False),
    "ifft": Kind(inverse=True, real=False),
    "rfft": Kind(inverse=False, real=True),
    "irfft": Kind(inverse=True, real=True),
}


def arithmetic_type(source: DType) -> DType:
    is_double = dtypes.is_integer(source) or dtypes.real_part(source) == dtypes.FLOAT64
    return dtypes.COMPLEX128 if is_double else dtypes.COMPLEX64


def plan_transform(
    plan: Plan, kind: Kind, x: Tensor, out: Tensor, axis: int, length: int, scale: float
) -> None:
    """`x` is cropped, or padded with zeros, to suit `length`. `out` may be the very same view."""
    if not out.layout.size:
        return
    if length > _LONGEST:
        raise BadValue(f"n is {length}; expected at most 2**40")
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    x, out = (tensor.viewed(tensor.layout.permuted(order)) for tensor in (x, out))
    dtype = arithmetic_type(x.dtype)
    source = End(x, conjugated=kind.inverse)
    destination = End(out, conjugated=kind.inverse, scale=scale)
    if kind.real and length % 2 == 0 and is_smooth(length, dtype):
        source = source._replace(form="tangled" if kind.inverse else "pairs")
        destination = destination._replace(form="pairs" if kind.inverse else "tangled")
        plan_launches(plan, source, destination, length // 2, dtype)
        return
    source = source._replace(
        form="hermitian" if kind.real and kind.inverse else "elements", signal_length=length
    )
    if is_smooth(length, dtype):
        plan_launches(plan, source, destination, length, dtype)
    else:
        _plan_as_convolution(plan, source, destination, length, dtype)


def _plan_as_convolution(plan: Plan, source: End, destination: End, length: int, dtype: DType) -> None:
    """Bluestein's method: between two products with a chirp, the transform is a convolution with one."""
    if length > _LONGEST_CHIRP:
        raise BadValue(f"n is {length}, which has a large prime factor; expected at most 2**30 for such")
    padded, values = convolution_length(2 * length - 2), chirp(length, dtype)
    weights, spectrum = plan.table(values), _chirp_spectrum(plan, values, padded)
    source, destination = source._replace(weights=weights), destination._replace(weights=weights)
    if len(lengths_of_launches(source.tensor, destination.tensor, padded, dtype)) == 1:
        plan_launches(plan, source, destination, padded, dtype, spectrum)
        return
    product = temporary_like(plan, destination.tensor, padded, dtype)
    plan_launches(plan, source, End(product, weights=spectrum), padded, dtype)
    plan_launches(plan, End(product), destination, padded, dtype)


def _chirp_spectrum(plan: Plan, values: NDArray[Any], padded: int) -> Tensor:
    """The inverse transform of the chirp, wrapped round. The device works it out once."""
    wrapped = np.zeros(padded, values.dtype)
    wrapped[: len(values)], wrapped[: -len(values) : -1] = values, values[1:]
    preparation = Plan(plan.chip)
    given = preparation.operand(dense(wrapped.shape, wrapped.dtype))
    assert given is not None
    spectrum = preparation.result(wrapped.shape, wrapped.dtype)
    plan_transform(preparation, KINDS["ifft"], given, spectrum, 0, padded, 1 / padded)
    return plan.table(wrapped, preparation)
