"""What a traced program did on the GPU, read from the records of trace.c."""

from __future__ import annotations

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from ctypes import c_uint8, c_uint32, c_uint64
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from anygfx.prove.driver.demangling import demangled

_MOST_KEPT_BYTES = 128 << 20  # of all processes


class Digest(NamedTuple):
    """Two hashes of some bytes. The bytes count as equal to others if either hash matches."""

    size: int = 0
    exact: int = 0
    relocated: int = 0
    """The hash after each pointer among the bytes has been replaced by a value that every run shares."""
    start: bytes = b""


class Shape(NamedTuple):
    """A launch as the host asked for it. The grid and the workgroup are in work-items."""

    symbol: str
    grid: tuple[int, ...]
    workgroup: tuple[int, ...]
    lds_bytes: int

    @property
    def kernel(self) -> str:
        return demangled(self.symbol)


@dataclass
class Launch:
    shape: Shape
    output: Digest | None = None
    """What the kernel stored in video memory. None if it never ended."""


class Result(NamedTuple):
    """What the GPU computed and the host received, by a copy or by a kernel's own stores."""

    digest: Digest
    launches_before: int
    kept: bytes = b""
    """The bytes themselves. They are fewer than the digest's if there was no room for them."""


@dataclass
class Trace:
    launches: list[Launch] = field(default_factory=list)
    """In the order of their starts, in all processes. The runtime's own copies and fills are left out."""
    results: list[Result] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)
    """What the processes that launched kernels had mapped or opened."""
    other_files: set[Path] = field(default_factory=set)
    """What the other processes had mapped or opened."""


class _Kind(IntEnum):
    LAUNCHED = 0
    STORED = 1
    COPIED_BACK = 2
    COPIED_MORE = 3
    USED_FILE = 4


class _Digest(ctypes.Structure):
    _fields_ = (("exact", c_uint64), ("relocated", c_uint64), ("bytes", c_uint64), ("start", c_uint8 * 16))

    def value(self) -> Digest:
        return Digest(self.bytes, self.exact, self.relocated, bytes(self.start)[: self.bytes])


class _Record(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("text_bytes", c_uint32),
        ("process", c_uint32),
        ("thread", c_uint32),
        ("grid", c_uint32 * 3),
        ("workgroup", c_uint32 * 3),
        ("lds_bytes", c_uint32),
        ("on_gpu", _Digest),
        ("on_host", _Digest),
    )


def read_trace(path: Path) -> Trace:
    trace = Trace()
    files: defaultdict[int, set[str]] = defaultdict(set)
    launchers: set[int] = set()
    # By the thread of each queue.
    running: dict[int, Launch] = {}
    latest_copy: dict[int, int] = {}
    room = _MOST_KEPT_BYTES
    for record, text in _records(path):
        kept = text if record.on_host.bytes and len(text) <= room else b""
        room -= len(kept)
        result = Result(record.on_host.value(), len(trace.launches), kept)
        match _Kind(record.kind):
            case _Kind.LAUNCHED:
                symbol = sys.intern(os.fsdecode(text).removesuffix(".kd"))
                shape = Shape(symbol, tuple(record.grid), tuple(record.workgroup), record.lds_bytes)
                trace.launches.append(launch := Launch(shape))
                running[record.thread] = launch
                launchers.add(record.process)
            case _Kind.STORED:
                running[record.thread].output = record.on_gpu.value()
                if result.digest.size:
                    trace.results.append(result)
            case _Kind.COPIED_BACK:
                latest_copy[record.thread] = len(trace.results)
                trace.results.append(result)
            case _Kind.COPIED_MORE:
                position = latest_copy[record.thread]
                trace.results[position] = result._replace(kept=trace.results[position].kept + kept)
            case _Kind.USED_FILE:
                files[record.process].add(os.fsdecode(text))
    for process, names in files.items():
        (trace.files if process in launchers else trace.other_files).update(map(Path, names))
    return trace


def _records(path: Path) -> Iterator[tuple[_Record, bytes]]:
    with open(path, "rb") as file:
        while len(head := file.read(ctypes.sizeof(_Record))) == ctypes.sizeof(_Record):
            record = _Record.from_buffer_copy(head)
            yield record, file.read(record.text_bytes)
