"""For functions that must look at their operands before they choose what to run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from numpy.typing import NDArray

from anygfx._support.errors import BadType
from anygfx.compute.array import creation
from anygfx.compute.array.array import Array
from anygfx.compute.ops.call import common_device
from anygfx.compute.runtime.buffer import layout_of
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
    return creation.host_array(name, source)


def on_common_device(operands: dict[str, Any], out: Any, stream: Stream | None) -> list[Array]:
    """The operands, on the device where an operation on them would run."""
    device = common_device((*operands, "out"), (*operands.values(), out), stream)
    return [creation.operand(name, inspectable(name, operand), device) for name, operand in operands.items()]


def on_device(name: str, source: Any) -> Array:
    return source if isinstance(source, Array) else on_common_device({name: source}, None, None)[0]


def numbered(arrays: Iterable[Any]) -> dict[str, Any]:
    return {f"arrays[{place}]": array for place, array in enumerate(arrays)}


def reshaped(x: Array, shape: tuple[int, ...], stream: Stream | None) -> Array:
    """As `x.reshape`, but a copy, if one is needed, is made in `stream`."""
    if shape == x.shape:
        return x
    return (x if layout_of(x).reshaped(shape) else x.copy(stream=stream)).reshape(shape)
