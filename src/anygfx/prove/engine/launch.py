"""What a runtime puts in memory for one launch: the dispatch packet, a queue and the kernel's arguments."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from anygfx._support.errors import LaunchError
from anygfx.binary.code_object import KernelInfo
from anygfx.prove.engine.library import LDS_APERTURE, SCRATCH_APERTURE

Triple = tuple[int, int, int]

# The three lie in one block. The arguments come last, so that reading past them is out of bounds.
_PACKET = struct.Struct("<HH3H2x3IIIQQ16x")
_QUEUE_APERTURES = struct.Struct("<64xII")  # all that kernels read of an amd_queue_t
QUEUE_OFFSET = 64
_ARGUMENTS_OFFSET = 256
_KERNEL_DISPATCH = 2
_DYNAMIC_STACK_BYTES = 16 * 1024  # for kernels that recurse or call through pointers


class Shape(NamedTuple):
    grid: Triple
    block: Triple
    shared_bytes: int

    @property
    def dimensions(self) -> int:
        return 3 if self.grid[2] * self.block[2] > 1 else 2 if self.grid[1] * self.block[1] > 1 else 1


class Launcher:
    """Knows where one kernel's arguments go."""

    def __init__(self, kernel: KernelInfo, descriptor_address: int) -> None:
        self.kernel = kernel
        self._descriptor_address = descriptor_address
        self._hidden = [(arg.kind, arg.offset, arg.size) for arg in kernel.arguments if arg.hidden]
        self._explicit_bytes = max(
            (arg.offset + arg.size for arg in kernel.arguments if not arg.hidden), default=0
        )
        self._scratch_bytes = kernel.scratch_bytes + (
            _DYNAMIC_STACK_BYTES if kernel.uses_dynamic_stack else 0
        )
        # Compilers merge the loads of neighbouring arguments, and may read up to a cache line too far.
        self.block_bytes = _ARGUMENTS_OFFSET + kernel.kernarg_bytes + -kernel.kernarg_bytes % 16 + 64

    def check(self, shape: Shape, arguments: bytes) -> None:
        kernel, (grid, block, shared_bytes) = self.kernel, shape
        if min(grid) < 0 or min(block) < 1 or not 0 <= shared_bytes < 1 << 31:
            problem = f"grid {grid}, block {block} and {shared_bytes} shared bytes make no sense"
        elif math.prod(block) > min(kernel.max_workgroup_size, 1024):
            problem = (
                f"its workgroups have at most {kernel.max_workgroup_size} work-items, not {math.prod(block)}"
            )
        elif max(grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]) >> 32:
            problem = f"grid {grid} of block {block} has 2^32 work-items or more along one axis"
        elif not self._explicit_bytes <= len(arguments) <= self.block_bytes - _ARGUMENTS_OFFSET:
            problem = f"it takes {self._explicit_bytes} bytes of arguments, not {len(arguments)}"
        else:
            return
        raise LaunchError(f"cannot launch kernel {kernel.name}: {problem}")

    def fill(self, address: int, shape: Shape, arguments: bytes) -> bytes:
        """The block's content, given its GPU address."""
        grid, block, shared_bytes = shape
        memory = bytearray(self.block_bytes)
        _PACKET.pack_into(
            memory,
            0,
            _KERNEL_DISPATCH,
            shape.dimensions,
            *block,
            *(grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]),
            min(self._scratch_bytes, 0xFFFFFFFF),
            min(self.kernel.lds_bytes + shared_bytes, 0xFFFFFFFF),
            self._descriptor_address,
            address + _ARGUMENTS_OFFSET,
        )
        _QUEUE_APERTURES.pack_into(memory, QUEUE_OFFSET, LDS_APERTURE, SCRATCH_APERTURE)
        memory[_ARGUMENTS_OFFSET : _ARGUMENTS_OFFSET + len(arguments)] = arguments
        values = _hidden_values(shape, address + QUEUE_OFFSET) if self._hidden else {}
        for kind, offset, size in self._hidden:
            at = _ARGUMENTS_OFFSET + offset
            memory[at : at + size] = (values.get(kind, 0) & (1 << 8 * size) - 1).to_bytes(size, "little")
        return bytes(memory)


def _hidden_values(shape: Shape, queue_address: int) -> dict[str, int]:
    """The rest are 0: the grid has no offset and no remainder, and there is no host to call."""
    grid, block, shared_bytes = shape
    return {
        "hidden_block_count_x": grid[0],
        "hidden_block_count_y": grid[1],
        "hidden_block_count_z": grid[2],
        "hidden_group_size_x": block[0],
        "hidden_group_size_y": block[1],
        "hidden_group_size_z": block[2],
        "hidden_grid_dims": shape.dimensions,
        "hidden_dynamic_lds_size": shared_bytes,
        "hidden_shared_base": LDS_APERTURE,
        "hidden_private_base": SCRATCH_APERTURE,
        "hidden_queue_ptr": queue_address,
    }
