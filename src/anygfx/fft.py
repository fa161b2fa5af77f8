"""Fourier transforms of any length, with the conventions of `numpy.fft`."""

from anygfx.compute.ops.fft.functions import fft, fft2, ifft, ifft2, irfft, rfft
from anygfx.compute.ops.standard.fourier import (
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifftn,
    ifftshift,
    ihfft,
    irfftn,
    rfftfreq,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
