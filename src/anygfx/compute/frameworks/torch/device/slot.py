"""Shares PyTorch's one accelerator slot with the accelerator that it was built for, such as CUDA.

Naming a custom device takes the slot for good, and autograd then fails on CUDA tensors. All that PyTorch
consults is one flag in libc10, which says that the name was set, and which no function clears. So the flag is
found, as the byte that naming the device turns on, and is cleared while CUDA needs the slot.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from anygfx.compute.frameworks.torch.device import internals
from anygfx.compute.frameworks.torch.device.current import NAME
from anygfx.compute.frameworks.torch.device.libc10 import Libc10


class SharedSlot:
    def __init__(self, native: str, flag: NDArray[np.uint8]) -> None:
        self.native = native
        self._flag = flag
        self._borrowers = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Meanwhile no thread of the process knows the name "anygfx"."""
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._borrowers += change
            self._flag[0] = not self._borrowers


def native_accelerator() -> str | None:
    """Such as "cuda", if PyTorch has one with a device. Counting devices does not start their driver."""
    accelerator = torch.accelerator.current_accelerator()
    return accelerator.type if accelerator and torch.get_device_module(accelerator).device_count() else None


def take_and_share(native: str, library: Libc10) -> SharedSlot | None:
    """Names the device. A byte counts as the flag only if clearing it hides the name."""
    variables = library.variables()
    before = variables.copy()
    internals.name_backend(NAME)
    for place in np.flatnonzero((before == 0) & (variables == 1)):
        slot = SharedSlot(native, variables[place : place + 1])
        with slot.lent():
            if internals.backend_name() != NAME:
                return slot
    return None
