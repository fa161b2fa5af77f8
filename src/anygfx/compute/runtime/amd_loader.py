"""The checks that AMD code passes before any backend loads it."""

from typing import Any

from anygfx._support.errors import LoadError
from anygfx.binary.code_object import CodeObject, KernelInfo
from anygfx.compute.runtime.backend import Chip, Function, Parameter


def checked_code_object(code: bytes, chip: Chip) -> CodeObject:
    """The parsed code object, if it was built for this chip and its wave size."""
    parsed = CodeObject(code)
    if parsed.target != chip.target:
        raise LoadError(f"the code object was built for {parsed.target}, but the device is a {chip.target}")
    for kernel in parsed.kernels.values():
        if kernel.wave_size != chip.wave_size:
            raise LoadError(
                f"kernel {kernel.name} was built for wave size {kernel.wave_size}, "
                f"but the device runs wave size {chip.wave_size}"
            )
    return parsed


def describe(kernel: KernelInfo, handle: Any) -> Function:
    parameters = tuple(
        Parameter(argument.offset, argument.size, argument.kind == "global_buffer")
        for argument in kernel.arguments
        if not argument.hidden
    )
    return Function(kernel.name, handle, parameters, kernel.max_workgroup_size, kernel.lds_bytes)
