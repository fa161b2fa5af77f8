"""For functions that must look at their operands before they choose what to run."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import BadType, BadValue
from anygfx.compute.array import creation
from anygfx.compute.array.array import Array
from anygfx.compute.ops.call import common_device
from anygfx.compute.runtime import dlpack
from anygfx.compute.runtime.buffer import layout_of, view_of
from anygfx.compute.runtime.dtypes import as_dtype
from anygfx.compute.runtime.stream import Stream

Inspectable: TypeAlias = Array | NDArray[Any]


def inspectable(name: str, source: Any) -> Inspectable:
    """`source` with a shape and a supported dtype, where it is: on its device, or on the host."""
    if isinstance(source, Array):
        return source
    if source is None:
        raise BadType(f"{name} is None; expected an array")
    if device := creation.device_of(source):
        return creation.operand(name, source, device)
    if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        source = dlpack.host_copy(name, source)
    try:
        host = np.asarray(source)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadValue(f"{name} cannot be made an array: {error}") from None
    return host.astype(as_dtype(name, host.dtype), copy=False)


def on_common_device(operands: dict[str, Any], out: Any, stream: Stream | None) -> list[Array]:
    """The operands, on the device where an operation on them would run."""
    device = common_device((*operands, "out"), (*operands.values(), out), stream)
    return [creation.operand(name, inspectable(name, operand), device) for name, operand in operands.items()]


def reshaped(x: Array, shape: tuple[int, ...], stream: Stream | None) -> Array:
    """As `x.reshape`, but a copy, if one is needed, is made in `stream`."""
    if shape == x.shape:
        return x
    layout = layout_of(x).reshaped(shape)
    return x.copy(stream=stream).reshape(shape) if layout is None else view_of(x, layout)
