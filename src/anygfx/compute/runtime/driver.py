"""What the backends for real GPUs share. CUDA's and HIP's interfaces are near twins."""

from __future__ import annotations

import ctypes
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from anygfx.compute.runtime.backend import Backend

NOT_READY = 600
# After one of these the driver refuses all further work in the process.
FATAL = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})
_MAX_ARGUMENT_BYTES = 32 * 1024
_SPIN_SECONDS = 0.002


class Staging(threading.local):
    """The buffer through which a thread hands its packed arguments to a launch."""

    def __init__(self, end_mark: int) -> None:
        buffer, size = (ctypes.c_char * _MAX_ARGUMENT_BYTES)(), ctypes.c_size_t()
        buffer_pointer, buffer_size = 1, 2
        self._extra = (ctypes.c_void_p * 5)(
            buffer_pointer, ctypes.addressof(buffer), buffer_size, ctypes.addressof(size), end_mark
        )
        self.parts = buffer, size, ctypes.addressof(self._extra)  # thread-local lookups are slow


class DriverBackend(Backend):
    """It waits by asking again and again, since a driver's own waits ignore Ctrl-C."""

    @abstractmethod
    def stream_done(self, stream: Any) -> bool: ...

    def synchronize(self, stream: Any) -> None:
        self._poll(self.stream_done, stream)

    def synchronize_event(self, event: Any) -> None:
        self._poll(self.event_done, event)

    def _poll(self, is_done: Callable[[Any], bool], handle: Any) -> None:
        start = time.perf_counter()
        try:
            while not is_done(handle):
                if time.perf_counter() - start > _SPIN_SECONDS:
                    time.sleep(_SPIN_SECONDS / 10)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"{self.spec} cannot stop a kernel: it is busy until its work ends or the process exits."
            )
            raise
