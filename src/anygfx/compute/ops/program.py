"""A plan bound to a device: kernels loaded, and everything that a call needn't repeat done once."""

from __future__ import annotations

import copy
import operator
import re
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from anygfx._support.errors import LaunchError
from anygfx.compute.ops.axes import divide_up
from anygfx.compute.ops.loading import MODULES, Loading
from anygfx.compute.ops.plan import (
    Bits,
    IndexErrors,
    Launch,
    Plan,
    Scalar,
    Table,
    Tensor,
    TensorMap,
    Words,
)
from anygfx.compute.runtime import index_errors
from anygfx.compute.runtime.backend import DriverLaunch, Function
from anygfx.compute.runtime.buffer import Buffer, memory_of, upload
from anygfx.compute.runtime.device import Device, allocator_of, backend_of
from anygfx.compute.runtime.graph import outside_capture
from anygfx.compute.runtime.memory import Memory
from anygfx.compute.runtime.module import function_of
from anygfx.compute.runtime.native.program import NativeProgram, Patched, Stage, program_library
from anygfx.compute.runtime.stream import Stream, backlog_of, capture_of, direct_handle, handle_of

_WORKGROUPS_PER_GRID_ROW = 1 << 20  # as in kernels/thread/axes.h

Step = Callable[[list[Any], Any], None]  # launches one kernel, given the slots' values and a stream's handle


class Program:
    """`kept` has the slots of what outlives a run, which is by default every allocation.

    With `in_background`, runs don't wait for the kernels to compile, but join the stream's backlog.
    """

    def __init__(
        self, device: Device, plan: Plan, kept: Collection[int] | None = None, in_background: bool = False
    ) -> None:
        self._allocations = [
            (tensor.layout.nbytes, kept is None or tensor.slot in kept) for tensor in plan.allocations
        ]
        self._suppliers = [allocator_of(device).supplier(tensor.layout.nbytes) for tensor in plan.allocations]
        self._constants: list[Any] = []
        self._first_constant = plan.slots
        self._offsets: list[tuple[int, int]] = []  # a constant's slot, and that of the address to add to it
        # A launch of no workgroups only has its kernel loaded, ready for a later size that needs it.
        loading = Loading(device, dict.fromkeys(launch.kernel for launch in plan.launches))
        self._tables = [_placed(device, table) for table in plan.tables]
        self.table_bytes = sum(memory.nbytes for memory in self._tables)
        self._device, self._checks_indices, self._in_background = device, False, in_background
        self._unbound = [(launch, *self._fields(launch)) for launch in plan.launches if launch.workgroups]
        self.launch_count = len(self._unbound)
        self._steps: list[_BoundLaunch] = []
        self._native: NativeProgram | None = None
        self.has_run = False
        self.loading: Loading | None = loading  # until the steps are made
        if not (in_background and backlog_of(device.default_stream).is_open) or loading.is_ready:
            self.wait()

    @property
    def is_ready(self) -> bool:
        return self.loading is None or self.loading.is_ready

    def wait(self) -> None:
        """Returns once the kernels are loaded."""
        unbound, loading = self._unbound, self.loading  # in this order, since another thread may clear them
        if loading:
            loading.wait()
            self._steps = [_BoundLaunch(self._device, *launch) for launch in unbound]
            self.loading, self._unbound = None, []

    def run(self, values: list[Any], stream: Stream, owners: Any = None) -> list[Memory]:
        """`values` holds the operands' addresses, then the scalars. Returns the plan's allocations.

        Those that are not kept may be None. Only a `LongProgram` has a use for `owners`.
        """
        native = self._native or (self.has_run and self.native())  # many run only once
        if native and (handle := direct_handle(stream)) is not None:
            return native.run(values, stream, handle, owners)
        self.has_run = True
        return self._run_in_python(values, stream, owners)

    @property
    def allocated_bytes(self) -> list[int]:
        return [nbytes for nbytes, _ in self._allocations]

    def on_given_memory(self) -> Program:
        """The same launches, for a caller who appends the addresses of the allocations to the values."""
        twin = copy.copy(self)
        twin._allocations, twin._suppliers, twin._native = [], [], None
        return twin

    def native(self) -> NativeProgram | None:
        """The program as C runs it, once its kernels are loaded."""
        if self._native is None and not self.loading and (library := program_library()):
            codes = ["-"] * (self._first_constant - len(self._allocations))
            launches = [self._patched(step, codes) for step in self._steps]
            after = partial(index_errors.after_launch, self._device) if self._checks_indices else None
            self._native = NativeProgram(
                library,
                allocator_of(self._device),
                "".join(codes),
                self._allocations,
                zip(launches or [Patched(DriverLaunch(), None, b"", ())], self._stages(), strict=True),
                after,
            )
        return self._native

    def _stages(self) -> list[Stage]:
        places = range(len(self._allocations))
        stages = [Stage((), (), ())] * max(self.launch_count, 1)
        stages[0] = stages[0]._replace(taken=places)
        stages[-1] = stages[-1]._replace(freed=[place for place in places if not self._allocations[place][1]])
        return stages

    def _patched(self, launch: _BoundLaunch, codes: list[str]) -> Patched:
        """Notes in `codes` how the launch takes each value."""
        bases, fixed, patches = dict(self._offsets), [], []
        for slot, (offset, code) in zip(launch.slots, launch.fields(), strict=True):
            constant = self._constants[slot - self._first_constant] if slot >= self._first_constant else 0
            fixed.append(0 if slot in bases else constant)
            if (source := bases.get(slot, slot)) < self._first_constant:
                patches.append((offset, source, constant))
            if source < len(codes):
                assert codes[source] in ("-", code)
                codes[source] = code
        return Patched(launch.driver_launch(), launch.queue, launch.pack(*fixed), patches)

    def _run_in_python(self, values: list[Any], stream: Stream, owners: Any) -> list[Memory]:
        memories = []
        for supply in self._suppliers:
            memory = supply(stream)
            memories.append(memory)
            values.append(memory.address)
        values += self._constants
        for slot, base in self._offsets:
            values[slot] += values[base]
        handle = direct_handle(stream)
        steps, handle = self._held(stream) if handle is None or self.loading else (self._steps, handle)
        for step in steps:
            step(values, handle)
        if self._checks_indices:
            index_errors.after_launch(self._device, stream)
        return memories

    def _held(self, stream: Stream) -> tuple[Sequence[Step], Any]:
        """Steps that hand their launches to a graph or to the stream's backlog, and not to the driver."""
        capture = capture_of(stream)
        if capture:
            self.wait()
            capture.kept.add(self)
        elif not (self._in_background and backlog_of(stream).is_open):
            self.wait()
            return self._steps, handle_of(stream)

        def hold(place: int, values: list[Any], _: Any) -> None:
            def work(handle: Any) -> None:
                self._steps[place](values, handle)

            if capture:
                capture.work.append(work)
            else:
                backlog_of(stream).add(work, self)

        return [partial(hold, place) for place in range(self.launch_count)], None

    def _fields(self, launch: Launch) -> tuple[list[str], list[int]]:
        """The `struct` codes of each argument, and the slots that fill them."""
        codes: list[str] = []
        slots: list[int] = []
        for argument in (*launch.arguments, launch.parameters):
            if isinstance(argument, TensorMap):
                backend = backend_of(self._device)
                rest = backend.tensor_map(argument.tensor.layout, argument.box, argument.traversal)
                codes.append(f"Q{len(rest)}s")
                slots += [self._slot_of(argument.tensor), self._slot_of(rest)]
            elif isinstance(argument, Words):
                codes.append("".join(map(_code_of, argument.fields)))
                slots += map(self._slot_of, argument.fields)
            else:
                codes.append(_code_of(argument))
                slots.append(self._slot_of(argument))
        return codes, slots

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


class _BoundLaunch:
    """A `Step`. `codes` has each argument's `struct` codes, and `slots` the slot of each field among them."""

    def __init__(self, device: Device, launch: Launch, codes: list[str], slots: list[int]) -> None:
        self._function = function_of(MODULES[device][launch.kernel].kernel(launch.kernel.name))
        width = min(launch.workgroups, _WORKGROUPS_PER_GRID_ROW)
        grid = (width, divide_up(launch.workgroups, width), 1)
        backend, call = (
            backend_of(device),
            (self._function, grid, (launch.threads, 1, 1), launch.shared_bytes),
        )
        self.queue, self.driver_launch = backend.launcher(*call), partial(backend.driver_launch, *call)
        self.pack, self._pick = _packer(self._function, codes).pack, operator.itemgetter(*slots)
        self._codes, self.slots = codes, slots

    def __call__(self, values: list[Any], handle: Any) -> None:
        self.queue(self.pack(*self._pick(values)), handle)

    def fields(self) -> Iterator[tuple[int, str]]:
        """Each one's offset and code."""
        for codes, (offset, _, _) in zip(self._codes, self._function.parameters, strict=True):
            for code in re.findall(r"\d*\D", codes):
                yield offset, code
                offset += struct.calcsize(code)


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
    with outside_capture(device):
        memory = memory_of(upload(Buffer, device, table.values.ravel()))
        if table.preparation:
            memory = Program(device, table.preparation).run([memory.address], stream)[0]
        # Calls on any stream read a table, with no ordering against this one or against its release.
        stream.synchronize()
    allocator_of(device).never_reuse(memory)
    return memory
