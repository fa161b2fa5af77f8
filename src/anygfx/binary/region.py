"""A stretch of a file or of memory, read only where asked, with every offset checked."""

from __future__ import annotations

import io
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from anygfx._support import limits
from anygfx._support.errors import BadBinary

CHUNK_BYTES = 4 << 20


@dataclass(frozen=True, repr=False)
class Region:
    """It holds no file open, so a gigabyte library costs no memory and can be replaced on Windows."""

    source: Path | bytes | bytearray
    start: int
    size: int

    @classmethod
    def of(cls, source: Path | bytes | bytearray) -> Region:
        if not isinstance(source, Path):
            return cls(source, 0, len(source))
        status = os.stat(source)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise BadBinary(f"{source.name} is not a plain file")
        return cls(source, 0, status.st_size)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, span: slice) -> bytes:
        """Like a slice of bytes: what lies past the end is left out."""
        start, stop, _ = span.indices(self.size)
        return self.read(start, max(stop - start, 0))

    def part(self, offset: int, size: int | None = None) -> Region:
        size = max(self.size - offset, 0) if size is None else size
        if offset < 0 or size < 0 or offset + size > self.size:
            raise BadBinary(f"cut short or damaged: {self.size} bytes refer to byte {offset + size}")
        return Region(self.source, self.start + offset, size)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        part = self.part(offset, size)
        limits.PIECE.check(part.size, "a code object or table")
        if not isinstance(self.source, Path):
            return bytes(memoryview(self.source)[part.start : part.start + part.size])
        with open(self.source, "rb") as file:
            file.seek(part.start)
            data = file.read(part.size)
        if len(data) < part.size:
            raise BadBinary("the file shrank while it was being read")
        return data

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        for offset in range(0, self.size, size):
            yield self[offset : offset + size]

    def copy_to(self, file: BinaryIO) -> None:
        for chunk in self.chunks():
            file.write(chunk)

    def find_all(self, *needles: bytes) -> Iterator[int]:
        overlap = max(map(len, needles)) - 1
        for offset in range(0, self.size, CHUNK_BYTES):
            chunk = self[offset : offset + CHUNK_BYTES + overlap]
            for needle in needles:
                at = chunk.find(needle)
                while 0 <= at < CHUNK_BYTES:
                    yield offset + at
                    at = chunk.find(needle, at + 1)


class RegionFile(io.RawIOBase):
    def __init__(self, region: Region) -> None:
        self._region, self._position = region, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._region[self._position : self._position + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def pad(file: BinaryIO, alignment: int, origin: int = 0) -> None:
    file.write(bytes(-(file.tell() - origin) % alignment))


def overwrite(file: BinaryIO, offset: int, layout: str, *values: Any) -> None:
    """Changes what is written already. Offset and values may be worked out from a damaged file's."""
    end = file.tell()
    if not 0 <= offset <= end - struct.calcsize(layout):
        raise BadBinary(f"the file is damaged: its copy of {end} bytes would refer to byte {offset}")
    file.seek(offset)
    file.write(struct.pack(layout, *values))
    file.seek(end)


def overwrite_table(file: BinaryIO, offset: int, row: struct.Struct, rows: Iterable[Iterable[Any]]) -> None:
    for number, values in enumerate(rows):
        overwrite(file, offset + number * row.size, row.format, *values)
