"""Blocks of device memory: who used each last, and the pool that reuses them."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Callable

from anygfx.errors import Error, OutOfMemory
from anygfx.runtime.backend import Backend
from anygfx.runtime.stream import Stream

_SMALLEST_BLOCK = 512
_SIZES_PER_DOUBLING_LOG2 = 3  # rounding then wastes at most an eighth


class Memory:
    """One allocation. It orders the streams that use it, and is released when its last view goes."""

    __slots__ = ("address", "nbytes", "readers", "release", "shared_at", "writable", "writer")

    def __init__(
        self, address: int, nbytes: int, writer: Stream, release: Callable[[Memory], None] | None
    ) -> None:
        self.address = address
        self.nbytes = nbytes
        self.writer = writer
        self.readers: tuple[Stream, ...] = ()  # other streams that have read it since the last write
        self.writable = True
        self.shared_at: int | None = None  # the pointer by which other libraries know it
        self.release = release

    def before_read(self, stream: Stream) -> None:
        if stream is not self.writer and stream not in self.readers:
            stream.wait(self.writer)
            self.readers += (stream,)

    def before_write(self, stream: Stream) -> None:
        for user in (self.writer, *self.readers):
            if user is not stream:
                stream.wait(user)
        self.writer, self.readers = stream, ()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.release is not None and not is_finalizing():
            if self.readers:
                with contextlib.suppress(Error):  # a faulted device has no work left to order
                    self.before_write(self.writer)
            self.release(self)


class Allocator:
    """Keeps freed blocks for reuse, since a driver's allocations are slow and its frees stall the GPU.

    A block may be reused at once on the stream that used it last. Only single list and dict operations
    touch the pool, so threads and finalizers need no lock.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pooling = backend.pools_memory
        self._idle: dict[int, dict[Stream, list[int]]] = {}  # by size, then by last stream

    def allocate(self, nbytes: int, stream: Stream) -> Memory:
        if not nbytes:
            return Memory(0, 0, stream, None)
        if stream._lender:
            return stream._lender(nbytes)
        if not self._pooling:
            return Memory(self._from_driver(nbytes), nbytes, stream, self._free)
        step = max(_SMALLEST_BLOCK, 1 << nbytes.bit_length() >> _SIZES_PER_DOUBLING_LOG2 + 1)
        size = -(-nbytes // step) * step
        try:
            address = self._idle[size][stream].pop()
        except LookupError:
            address = self._from_other_stream(size, stream) or self._from_driver(size)
        return Memory(address, size, stream, self._keep)

    def _from_other_stream(self, size: int, stream: Stream) -> int | None:
        by_stream = self._idle.get(size, {})
        for last, addresses in by_stream.copy().items():
            try:
                address = addresses.pop()
            except IndexError:
                continue
            stream.wait(last)
            return address
        return None

    def _from_driver(self, nbytes: int) -> int:
        with contextlib.suppress(OutOfMemory):
            return self._backend.allocate(nbytes)
        gc.collect()
        self.trim()
        try:
            return self._backend.allocate(nbytes)
        except OutOfMemory:
            free, total = self._backend.memory_info()
            raise OutOfMemory(
                f"{self._backend.spec} is out of memory: {nbytes / 2**20:,.0f} MiB were asked for, and "
                f"{free / 2**20:,.0f} of {total / 2**20:,.0f} MiB are free. The device is still usable."
            ) from None

    def _keep(self, memory: Memory) -> None:
        self._idle.setdefault(memory.nbytes, {}).setdefault(memory.writer, []).append(memory.address)

    def _free(self, memory: Memory) -> None:
        self._backend.free(memory.address)

    def never_reuse(self, memory: Memory) -> None:
        """For a block in use on a stream that we can't follow."""
        if memory.release == self._keep:
            memory.release = self._free

    def _idle_lists(self) -> list[tuple[int, list[int]]]:
        return [
            (size, each)
            for size, by_stream in self._idle.copy().items()
            for each in by_stream.copy().values()
        ]

    def idle_bytes(self) -> int:
        return sum(size * len(addresses) for size, addresses in self._idle_lists())

    def trim(self) -> None:
        """Hands every idle block back to the driver."""
        for _, addresses in self._idle_lists():
            with contextlib.suppress(IndexError):
                while True:
                    self._backend.free(addresses.pop())
