"""A plan bound to a device: kernels loaded, and everything that a call needn't repeat done once."""

from __future__ import annotations

import operator
import struct
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from anygfx._support.errors import LaunchError
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.expressions import index_errors
from anygfx.compute.ops.plan import (
    Bits,
    IndexErrors,
    KernelSource,
    Launch,
    Plan,
    Scalar,
    Table,
    Tensor,
    TensorMap,
    Words,
)
from anygfx.compute.runtime.backend import Function, Launcher
from anygfx.compute.runtime.buffer import Buffer, memory_of, upload
from anygfx.compute.runtime.device import Device, allocator_of, backend_of
from anygfx.compute.runtime.memory import Memory
from anygfx.compute.runtime.module import Module, function_of
from anygfx.compute.runtime.stream import Stream, handle_of

_WORKGROUPS_PER_GRID_ROW = 1 << 20  # as in kernels/thread/axes.h

MODULES: defaultdict[Device, dict[KernelSource, Module]] = defaultdict(dict)


class Program:
    def __init__(self, device: Device, plan: Plan) -> None:
        self._suppliers = [allocator_of(device).supplier(tensor.layout.nbytes) for tensor in plan.allocations]
        self._constants: list[Any] = []
        self._first_constant = plan.slots
        self._offsets: list[tuple[int, int]] = []  # a constant's slot, and that of the address to add to it
        _load(device, {launch.kernel for launch in plan.launches})
        self._tables = [_placed(device, table) for table in plan.tables]
        self.table_bytes = sum(memory.nbytes for memory in self._tables)
        self._device, self._checks_indices = device, False
        # A launch of no workgroups only has its kernel loaded, ready for a later size that needs it.
        self._steps = [self._bind(device, launch) for launch in plan.launches if launch.workgroups]

    def run(self, values: list[Any], stream: Stream, owners: Any = None) -> list[Memory]:
        """`values` holds the operands' addresses, then the scalars. Returns the plan's allocations.

        Only a `LongProgram` has a use for `owners`.
        """
        memories = []
        for supply in self._suppliers:
            memory = supply(stream)
            memories.append(memory)
            values.append(memory.address)
        values += self._constants
        for slot, base in self._offsets:
            values[slot] += values[base]
        handle = handle_of(stream)
        for launch, pack, pick in self._steps:
            launch(pack(*pick(values)), handle)
        if self._checks_indices:
            index_errors.after_launch(self._device)
        return memories

    def _bind(
        self, device: Device, launch: Launch
    ) -> tuple[Launcher, Callable[..., bytes], Callable[[Any], Any]]:
        function = function_of(MODULES[device][launch.kernel].kernel(launch.kernel.name))
        codes: list[str] = []
        slots: list[int] = []
        for argument in (*launch.arguments, launch.parameters):
            if isinstance(argument, TensorMap):
                rest = backend_of(device).tensor_map(argument.tensor.layout, argument.box)
                codes.append(f"Q{len(rest)}s")
                slots += [self._slot_of(argument.tensor), self._slot_of(rest)]
            elif isinstance(argument, Words):
                codes.append("".join(map(_code_of, argument.fields)))
                slots += map(self._slot_of, argument.fields)
            else:
                codes.append(_code_of(argument))
                slots.append(self._slot_of(argument))
        packer = _packer(function, codes)
        width = min(launch.workgroups, _WORKGROUPS_PER_GRID_ROW)
        grid = (width, divide_up(launch.workgroups, width), 1)
        return (
            backend_of(device).launcher(function, grid, (launch.threads, 1, 1), launch.shared_bytes),
            packer.pack,
            operator.itemgetter(*slots),
        )

    def _slot_of(self, argument: Any) -> int:
        if isinstance(argument, IndexErrors):
            argument, self._checks_indices = index_errors.note_address(self._device), True
        if isinstance(argument, Tensor) and argument.slot < 0:
            argument = self._tables[-1 - argument.slot].address + argument.offset
        if isinstance(argument, Tensor) and argument.offset:
            self._offsets.append((self._slot_of(argument.offset), argument.slot))
            return self._offsets[-1][0]
        if isinstance(argument, Tensor | Scalar | Bits):
            return argument.slot
        self._constants.append(0 if argument is None else argument)
        return self._first_constant + len(self._constants) - 1


def _code_of(argument: Any) -> str:
    if isinstance(argument, bytes):
        return f"{len(argument)}s"
    return "d" if isinstance(argument, Scalar | float) else "Q"


def _packer(function: Function, codes: list[str]) -> struct.Struct:
    """Packs arguments that have these `struct` codes where the kernel expects them."""
    if [struct.calcsize(f"<{code}") for code in codes] != [size for _, size, _ in function.parameters]:
        raise LaunchError(f"anygfx bug: the plan for {function.name} disagrees with the kernel's arguments")
    spaced, end = "<", 0
    for code, (offset, size, _) in zip(codes, function.parameters, strict=True):
        spaced, end = f"{spaced}{offset - end}x{code}", offset + size
    return struct.Struct(spaced)


def _placed(device: Device, table: Table) -> Memory:
    stream = device.default_stream
    memory = memory_of(upload(Buffer, device, table.values.ravel()))
    if table.preparation:
        memory = Program(device, table.preparation).run([memory.address], stream)[0]
    # Calls on any stream read a table, with no ordering against this one or against its release.
    stream.synchronize()
    allocator_of(device).never_reuse(memory)
    return memory


def built(device: Device, kernel: KernelSource) -> bytes:
    return kernel.built_by(backend_of(device).compiler)


def _load(device: Device, kernels: set[KernelSource]) -> None:
    def load(kernel: KernelSource) -> None:
        # A module that another thread loaded meanwhile may already be in use, so it stays.
        MODULES[device].setdefault(kernel, Module(device, built(device, kernel)))

    missing = [kernel for kernel in kernels if kernel not in MODULES[device]]
    if len(missing) == 1:
        load(missing[0])
    elif missing:
        with ThreadPoolExecutor() as compilers:
            list(compilers.map(load, missing))
