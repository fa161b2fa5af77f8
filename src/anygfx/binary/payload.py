"""The archive inside a package: unpacked as it is read, and stopped if it turns out to be a bomb."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import zstandard

from anygfx._support.errors import BadBinary
from anygfx.binary.compression import refuse_bomb
from anygfx.binary.region import CHUNK_BYTES, Region, RegionFile

_LARGEST_ZSTD_WINDOW = 1 << 31
_DECODERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x5d\0\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor(
        max_window_size=_LARGEST_ZSTD_WINDOW
    ).stream_reader(file, read_across_frames=True),
}


class Payload:
    """It reads forwards only. The first bytes tell the kind of compression, if there is any."""

    def __init__(self, packed: Region) -> None:
        start, file = packed[:8], io.BufferedReader(RegionFile(packed), 1 << 20)
        decoder = next((decoder for magic, decoder in _DECODERS.items() if start.startswith(magic)), None)
        self._stream = decoder(file) if decoder else file
        self._packed_bytes, self._position = len(packed), 0
        self.zeros_from = 0
        """All that has been read from here on is zeros."""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise BadBinary("the package is damaged: a size in it is false")
        for _ in self.chunks(position - self._position):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= CHUNK_BYTES:
            raise BadBinary(f"the package is damaged: it claims a name or a header of {size:,} bytes")
        data = b""
        try:
            while len(data) < size and (more := self._stream.read(size - len(data))):
                data += more
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            raise BadBinary(f"the package is cut short or damaged: {error}") from error
        if used := len(data.rstrip(b"\0")):
            self.zeros_from = self._position + used
        self._position += len(data)
        refuse_bomb(self._packed_bytes, self._position)
        return data

    def exactly(self, size: int) -> bytes:
        data = self.read(size)
        if len(data) < size:
            raise BadBinary("the package is cut short")
        return data

    def chunks(self, size: int) -> Iterator[bytes]:
        refuse_bomb(self._packed_bytes, self._position + size)
        return (self.exactly(min(CHUNK_BYTES, size - done)) for done in range(0, size, CHUNK_BYTES))

    def finish(self) -> None:
        """The compression's checksum comes at the very end."""
        while self.read(CHUNK_BYTES):
            pass
