"""Fourier transforms of any length, with the conventions of `numpy.fft`."""

from anygfx.compute.ops.fft.functions import fft, fft2, ifft, ifft2, irfft, rfft

__all__ = ["fft", "fft2", "ifft", "ifft2", "irfft", "rfft"]
