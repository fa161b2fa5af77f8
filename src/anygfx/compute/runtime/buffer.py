"""A strided view of device memory. The public Array adds the operations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from anygfx.compute.runtime.layout import Layout, alignment_of, dense
from anygfx.compute.runtime.memory import Memory
from anygfx.compute.runtime.stream import Stream

if TYPE_CHECKING:
    from anygfx.compute.runtime.device import Device


class Buffer:
    __slots__ = ("__weakref__", "_address", "_device", "_layout", "_memory")

    def __init__(self, device: Device, memory: Memory, address: int, layout: Layout) -> None:
        self._device = device
        self._memory = memory
        self._address = address  # of the element whose indices are all zero
        self._layout = layout

    @classmethod
    def _allocate(cls, device: Device, layout: Layout, stream: Stream) -> Self:
        memory = device._allocator.allocate(layout.nbytes, stream)
        return cls(device, memory, memory.address, layout)

    @classmethod
    def _upload(cls, device: Device, host: NDArray[Any], stream: Stream) -> Self:
        """Keeps the order of the axes in memory, so that transposed and channels-last data stay so."""
        order = Layout(host.shape, host.strides, host.dtype).memory_order()
        if host.flags.c_contiguous:
            order.sort()
        buffer = cls._allocate(device, dense(host.shape, host.dtype, order), stream)
        if host.size:
            packed = np.ascontiguousarray(host.transpose(order)).reshape(-1)
            device._backend.upload(buffer._address, packed.view(np.uint8), stream._handle)
        return buffer

    def _download(self) -> NDArray[Any]:
        """A host array with our strides, over a copy of all the memory between our ends."""
        shape, strides, dtype, _ = self._layout
        low, high = self._byte_range()
        if low == high:
            return np.empty(shape, dtype)
        span, memory = np.empty(high - low, np.uint8), self._memory
        self._device._backend.download(span, memory.address, low - memory.address, memory.writer._handle)
        return np.ndarray(
            shape, dtype, span.data, self._address - low, [each * dtype.itemsize for each in strides]
        )

    def _view(self, layout: Layout, offset: int = 0) -> Self:
        address = self._address + offset * layout.dtype.itemsize
        return type(self)(
            self._device, self._memory, address, layout._replace(alignment=alignment_of(address))
        )

    def _byte_range(self) -> tuple[int, int]:
        low, high = self._layout.extent()
        itemsize = self._layout.dtype.itemsize
        return self._address + low * itemsize, self._address + high * itemsize

    def _may_overlap(self, other: Buffer) -> bool:
        ours, theirs = self._memory, other._memory
        if ours.shared_at is None and theirs.shared_at is None and ours is not theirs:
            return False
        (low, high), (other_low, other_high) = self._byte_range(), other._byte_range()
        # Memory that came in twice through DLPack may have two addresses.
        shift = (
            (theirs.shared_at or theirs.address)
            - theirs.address
            - ((ours.shared_at or ours.address) - ours.address)
        )
        return low < other_high + shift and other_low + shift < high
