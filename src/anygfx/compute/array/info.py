"""What the array API standard lets a library ask about a namespace."""

from __future__ import annotations

from typing import Any

from anygfx.compute.array.creation import DeviceLike
from anygfx.compute.array.data_types import isdtype
from anygfx.compute.runtime import opening
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import COMPLEX128, FLOAT64, INT64, KERNEL_TYPE, DType, as_dtype


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        # Arrays come and go through NumPy, which sets the limit on axes.
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return opening.device()

    def devices(self) -> tuple[Device, ...]:
        """The default device, and any others that are open."""
        return tuple(dict.fromkeys([opening.device(), *opening.opened_devices()]))

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        """Those of Python's numbers, as in NumPy."""
        return {
            "real floating": FLOAT64,
            "complex floating": COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, DType]:
        """The standard's types, which leave out 16-bit floats."""
        types = {name: as_dtype("dtype", name) for name in KERNEL_TYPE if not name.endswith("float16")}
        return {name: dtype for name, dtype in types.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The array API standard's object with `capabilities`, `devices`, `dtypes` and their defaults."""
    return NamespaceInfo()
