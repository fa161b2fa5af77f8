"""One problem that both sides solve, and the binding that the peers share."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from anygfx._support.errors import DeviceError
from anygfx.compiler import rocm_libraries
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import asarray
from anygfx.compute.ops.case_data import random_values
from anygfx.compute.runtime.buffer import address_of
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.layout import Shape


@dataclass(frozen=True)
class PeerBenchmark:
    problem: str
    out: Array
    ours: Callable[[], object]
    prepare_theirs: Callable[[Peer], Callable[[], object]]
    """Gives the peer's call, which writes to `out` too."""


class Peer:
    """A library whose functions return 0 for success. It works in HIP's default stream, as anygfx does."""

    def __init__(self, library: str, create: str) -> None:
        self._library = rocm_libraries.load(library, library, [create])
        self.handle = self.new(create)

    def call(self, name: str, *arguments: Any) -> None:
        words = (ctypes.c_void_p(address_of(word)) if isinstance(word, Array) else word for word in arguments)
        if status := getattr(self._library, name)(*words):
            raise DeviceError(f"{name} failed with status {status}")

    def new(self, name: str) -> ctypes.c_void_p:
        made = ctypes.c_void_p()
        self.call(name, ctypes.byref(made))
        return made


ONE, ZERO = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))


def random_arrays(device: Device, dtype: DTypeLike, *shapes: Shape) -> list[Array]:
    generator = np.random.default_rng(0)
    return [asarray(random_values(generator, shape, np.dtype(dtype)), device) for shape in shapes]
