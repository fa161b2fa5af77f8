"""PyTorch's core library as it lies in this process. Only Linux shows where that is."""

from __future__ import annotations

import contextlib
import ctypes
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anygfx.binary.elf import Elf
from anygfx.binary.region import Region


class Libc10(NamedTuple):
    path: Path
    base: int

    def address_of(self, symbol: str) -> int | None:
        with contextlib.suppress(OSError, ValueError):
            return ctypes.addressof(ctypes.c_byte.in_dll(ctypes.CDLL(str(self.path)), symbol))
        return None

    def variables(self) -> NDArray[np.uint8]:
        """The memory of those that start as zero."""
        segments = Elf(Region.of(self.path), "library").loaded_segments
        segment = max(segments, key=lambda segment: segment.memory_size - segment.file_size)
        zeroed = ctypes.c_uint8 * (segment.memory_size - segment.file_size)
        return np.ctypeslib.as_array(zeroed.from_address(self.base + segment.address + segment.file_size))


def find_libc10() -> Libc10 | None:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as mappings:
        for mapping in mappings:
            addresses, *_, path = mapping.rstrip().split(maxsplit=5)
            if path.endswith("/libc10.so"):
                return Libc10(Path(path), int(addresses.partition("-")[0], 16))
    return None
