"""The names that `anygfx` offers."""

import anygfx.fft as fft
import anygfx.sparse as sparse
from anygfx._support.errors import (
    AnygfxWarning,
    CompileError,
    DeviceError,
    Error,
    KernelFault,
    LaunchError,
    LoadError,
    OutOfMemory,
)
from anygfx._version import __version__
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import asarray, empty, from_dlpack, full, zeros
from anygfx.compute.ops.opinfo import public_functions
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.module import Kernel, Module
from anygfx.compute.runtime.opening import device
from anygfx.compute.runtime.stream import Event, Stream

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
    "asarray",
    "device",
    "empty",
    "fft",
    "from_dlpack",
    "full",
    "sparse",
    "zeros",
]

# Type checkers and editors find these in _functions.pyi.
_functions = public_functions()
globals().update(_functions)
__all__.extend(_functions)
