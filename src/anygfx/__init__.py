"""GPU math that works on the AMD GPU you have. The names here are the public interface."""

from anygfx import fft, sparse
from anygfx._version import __version__
from anygfx.api.array import Array
from anygfx.api.creation import asarray, empty, from_dlpack, full, zeros
from anygfx.api.linalg import gemm, matmul
from anygfx.api.normalization import batch_norm, batch_norm_backward
from anygfx.api.reductions import argmax, argmin, max, mean, min, prod, reduce, sum
from anygfx.errors import (
    AnygfxWarning,
    CompileError,
    DeviceError,
    Error,
    KernelFault,
    LaunchError,
    LoadError,
    OutOfMemory,
)
from anygfx.runtime.device import Device
from anygfx.runtime.module import Kernel, Module
from anygfx.runtime.opening import device
from anygfx.runtime.stream import Event, Stream

__all__ = [
    "AnygfxWarning",
    "Array",
    "CompileError",
    "Device",
    "DeviceError",
    "Error",
    "Event",
    "Kernel",
    "KernelFault",
    "LaunchError",
    "LoadError",
    "Module",
    "OutOfMemory",
    "Stream",
    "__version__",
    "argmax",
    "argmin",
    "asarray",
    "batch_norm",
    "batch_norm_backward",
    "device",
    "empty",
    "fft",
    "from_dlpack",
    "full",
    "gemm",
    "matmul",
    "max",
    "mean",
    "min",
    "prod",
    "reduce",
    "sparse",
    "sum",
    "zeros",
]
