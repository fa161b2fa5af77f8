"""Blocks of device memory: who used each last, and the pool that reuses them."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import Error, OutOfMemory
from anygfx.compute.runtime.backend import Backend
from anygfx.compute.runtime.stream import Stream, capture_of, handle_of, refuse_in_capture, release_with

_SMALLEST_BLOCK = 512
_SIZES_PER_DOUBLING_LOG2 = 3  # rounding then wastes at most an eighth

# By the id of the stream that used them last. Only its idle blocks keep a dropped stream alive.
_IdleBlocks = dict[int, list[tuple[int, Stream]]]


class Memory:
    """One allocation. It orders the streams that use it, and is released when its last view goes."""

    __slots__ = ("__weakref__", "address", "nbytes", "readers", "release", "shared_at", "writable", "writer")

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

    def upload(self, source: NDArray[np.uint8], offset: int = 0) -> None:
        stream = self.writer._device._default_stream
        self.before_write(stream)
        if capture := capture_of(stream):
            capture.upload(self, source, offset)
        else:
            stream._backend.upload(self.address, source, handle_of(stream), offset)

    def download(self, destination: NDArray[np.uint8], offset: int = 0) -> None:
        refuse_in_capture(self.writer, "reading values on the host")
        self.writer._backend.download(destination, self.address, offset, handle_of(self.writer))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.release is not None and not is_finalizing():
            if self.readers:
                with contextlib.suppress(Error):  # a faulted device has no work left to order
                    self.before_write(self.writer)
            self.release(self)


class Usage(ctypes.Structure):
    """The bytes in the blocks that are not idle. native/pool.c counts them too."""

    _fields_ = (("used", ctypes.c_int64), ("peak", ctypes.c_int64))


def _block_size(nbytes: int) -> int:
    step = max(_SMALLEST_BLOCK, 1 << nbytes.bit_length() >> _SIZES_PER_DOUBLING_LOG2 + 1)
    return -(-nbytes // step) * step


class Allocator:
    """Keeps freed blocks for reuse, since a driver's allocations are slow and its frees stall the GPU.

    A block may be reused at once on the stream that used it last. Only single list and dict operations
    touch the pool, so threads and finalizers need no lock.
    """

    def __init__(self, backend: Backend, default_stream: Stream) -> None:
        self._backend, self._default_stream = backend, default_stream
        self._pooling = backend.pools_memory
        self._idle: dict[int, _IdleBlocks] = {}  # by size
        self.usage = Usage()
        self.reserved_bytes = 0  # in all the blocks that the driver gave
        self.peak_reserved_bytes = 0

    def allocate(self, nbytes: int, stream: Stream) -> Memory:
        if not nbytes:
            return Memory(0, 0, stream, None)
        if stream._lender:
            return stream._lender(nbytes)
        size = _block_size(nbytes) if self._pooling else nbytes
        if capture := capture_of(stream):
            return capture.allocate(size, stream, lambda: self._block(size, stream))
        return self._block(size, stream)

    def _block(self, size: int, stream: Stream) -> Memory:
        if not self._pooling:
            return self._counted(Memory(self._from_driver(size), size, stream, self._free))
        try:
            address = self._idle[size][id(stream)].pop()[0]
        except LookupError:
            address = self._from_other_stream(size, stream) or self._from_driver(size)
        return self._counted(Memory(address, size, stream, self._keep))

    def _counted(self, memory: Memory) -> Memory:
        usage = self.usage
        usage.used += memory.nbytes
        if usage.used > usage.peak:
            usage.peak = usage.used
        return memory

    def pool_of(self, nbytes: int) -> tuple[int, _IdleBlocks, Callable[[Memory], None]]:
        """The size of the blocks that serve `nbytes`, the idle ones, and the `release` that adds to them."""
        size = _block_size(nbytes)
        return size, self._idle.setdefault(size, {}), self._keep

    def supplier(self, nbytes: int) -> Callable[[Stream], Memory]:
        """`allocate` for a size that is asked for again and again."""
        (size, by_stream, keep), usage = self.pool_of(nbytes), self.usage

        def supply(stream: Stream) -> Memory:
            if stream._lender or stream._captures:
                return self.allocate(nbytes, stream)
            try:
                address, _ = by_stream[id(stream)].pop()
            except LookupError:
                address = 0
            if not address:  # outside the handler, which an OutOfMemory would name as its cause
                return self.allocate(nbytes, stream)
            usage.used = used = usage.used + size
            if used > usage.peak:
                usage.peak = used
            return Memory(address, size, stream, keep)

        return supply

    def _from_other_stream(self, size: int, stream: Stream) -> int | None:
        by_stream = self._idle.get(size, {})
        for blocks in by_stream.copy().values():
            try:
                address, last = blocks.pop()
            except IndexError:
                continue
            stream.wait(last)
            return address
        return None

    def _from_driver(self, nbytes: int) -> int:
        address = self._allocate_or_make_room(nbytes)
        self.reserved_bytes += nbytes
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes)
        return address

    def _allocate_or_make_room(self, nbytes: int) -> int:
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
        stream = memory.writer
        try:
            blocks = self._idle[memory.nbytes][id(stream)]
        except KeyError:
            by_stream = self._idle.setdefault(memory.nbytes, {})
            blocks = by_stream.setdefault(id(stream), [])
            release_with(stream, by_stream.pop, id(stream), None)
        blocks.append((memory.address, stream))
        self.usage.used -= memory.nbytes

    def _free(self, memory: Memory) -> None:
        self.usage.used -= memory.nbytes
        self._to_driver(memory.address, memory.nbytes)

    def _to_driver(self, address: int, nbytes: int) -> None:
        self.reserved_bytes -= nbytes
        if backlog := self._default_stream._backlog:  # whose launches may use the block
            backlog.end_with(lambda _: self._backend.free(address))
        else:
            self._backend.free(address)

    def never_reuse(self, memory: Memory) -> None:
        """For a block in use on a stream that we can't follow."""
        if memory.release == self._keep:
            memory.release = self._free

    def _idle_lists(self) -> list[tuple[int, list[tuple[int, Stream]]]]:
        return [
            (size, blocks)
            for size, by_stream in self._idle.copy().items()
            for blocks in by_stream.copy().values()
        ]

    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._idle_lists())

    def reset_peaks(self) -> None:
        self.usage.peak, self.peak_reserved_bytes = self.usage.used, self.reserved_bytes

    def trim(self) -> None:
        """Hands every idle block back to the driver."""
        self._default_stream._backlog.flush()
        for size, blocks in self._idle_lists():
            with contextlib.suppress(IndexError):
                while True:
                    self._to_driver(blocks.pop()[0], size)
