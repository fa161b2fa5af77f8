"""Describes a program to program.c. program.h explains the structures."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from ctypes import POINTER, Structure, c_char, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, py_object
from typing import Any, NamedTuple

from anygfx.compute.runtime.backend import DriverLaunch, Launcher
from anygfx.compute.runtime.memory import Allocator, Memory, Usage
from anygfx.compute.runtime.native.library import FOLDER, byte_span, call, load, pinned, span, span_type
from anygfx.compute.runtime.stream import Stream

_WORD = 2**64 - 1


class _Pool(Structure):
    _fields_ = (
        *((name, py_object) for name in ("idle", "release", "nbytes")),
        ("usage", POINTER(Usage)),
        ("size", c_int64),
    )


class _Allocation(Structure):
    _fields_ = (("pool", py_object), ("supply", py_object), ("slot", c_uint32), ("is_kept", c_uint32))


class _Patch(Structure):
    _fields_ = (("offset", c_uint32), ("slot", c_uint32), ("addend", c_uint64))


class _Step(Structure):
    _fields_ = (
        ("call", DriverLaunch),
        ("launcher", py_object),
        ("arguments", span_type(c_char)),
        ("patches", span_type(_Patch)),
        *((name, span_type(c_uint32)) for name in ("taken", "freed", "dropped")),
    )


class _Program(Structure):
    _fields_ = (
        ("run", c_void_p),
        ("codes", span_type(c_char)),
        ("allocations", span_type(_Allocation)),
        ("steps", span_type(_Step)),
        ("after", py_object),
        ("slot_count", c_size_t),
    )


class _PooledMemory(Memory):
    """pool.c makes these, and gives them a finalizer of its own."""

    __slots__ = ("block", "pool")


class Stage(NamedTuple):
    """What goes with one launch: places among the allocations, and among the operands' owners."""

    taken: Sequence[int]
    freed: Sequence[int]
    dropped: Sequence[int]


class Patched(NamedTuple):
    """A launch whose arguments are constant, but for words that each hold a slot's value plus an addend."""

    driver_launch: DriverLaunch
    launcher: Launcher | None  # None launches nothing
    arguments: bytes
    patches: Sequence[tuple[int, int, int]]  # each word's offset, slot and addend


class NativeProgram:
    """`run(values, stream, handle, owners)` returns the allocations, with None for those not kept."""

    def __init__(
        self,
        library: ctypes.PyDLL,
        allocator: Allocator,
        codes: str,
        allocations: Sequence[tuple[int, bool]],
        steps: Iterable[tuple[Patched, Stage]],
        after: Callable[[Stream], None] | None,
    ) -> None:
        """`codes` has a letter for each value, and `allocations` each one's bytes and whether it is kept."""
        self.codes = codes
        described = [
            _Allocation(_pool(allocator, nbytes), allocator.supplier(nbytes), slot, is_kept)
            for slot, (nbytes, is_kept) in enumerate(allocations, len(codes))
        ]
        listed = [_step(*step) for step in steps]
        # The Python that a run may call.
        self.callbacks = [after, *(each.supply for each in described), *(step.launcher for step in listed)]
        self.structure = _Program(
            ctypes.cast(library.run_program, c_void_p).value,
            byte_span(codes.encode()),
            span(_Allocation, described),
            span(_Step, listed),
            py_object(after),
            len(codes) + len(allocations),
        )
        self.run: Callable[..., list[Any]] = call(library, "new_runner", pinned(self.structure))


@functools.cache
def program_library() -> ctypes.PyDLL | None:
    if library := load(FOLDER / "pool.c", FOLDER / "program.c"):
        finalizer = call(library, "set_up_pool", Memory, _PooledMemory, Memory.__del__, "address")
        _PooledMemory.__del__ = finalizer  # type: ignore[method-assign]
    return library


def _pool(allocator: Allocator, nbytes: int) -> object:
    size, idle, release = allocator.pool_of(nbytes)
    return pinned(_Pool(idle, release, size, ctypes.pointer(allocator.usage), size))


def _step(launch: Patched, stage: Stage) -> _Step:
    return _Step(
        launch.driver_launch,
        py_object(launch.launcher),
        byte_span(launch.arguments),
        span(_Patch, ((offset, slot, addend & _WORD) for offset, slot, addend in launch.patches)),
        *(span(c_uint32, places) for places in stage),
    )
