"""Decompression whose output is bounded, whatever size the input claims."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import zstandard

from anygfx._support import limits
from anygfx._support.errors import BadBinary
from anygfx.binary.region import Region

_LARGEST_WINDOW_LOG = 31
_ZSTD_LEVEL = 3  # as clang's bundler has it
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_READ_BYTES = 128 << 10
_PIECE_BYTES = 1024


def refuse_bomb(packed_bytes: int, raw_bytes: int) -> None:
    """GPU code shrinks 12 to 25 times, and more with many like targets."""
    if raw_bytes > max(limits.FREE_EXPANSION.most, packed_bytes * limits.EXPANSION.most):
        raise limits.EXPANSION.refusal(f"unpacking {packed_bytes:,} bytes to {raw_bytes:,}")


def inflate(packed: Region, size: int | limits.Limit) -> tuple[bytearray, int]:
    """A zlib or gzip stream's content, and how many bytes the stream takes.

    `size` is what the container promises, or else the limit for such content.
    """
    return _unpacked(packed, zlib.decompressobj(_ZLIB_OR_GZIP), size)


def unzstd(packed: Region, size: int) -> tuple[bytearray, int]:
    """A Zstandard frame's content, which was promised to be `size` bytes, and how many the frame takes."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << _LARGEST_WINDOW_LOG)
    return _unpacked(packed, decompressor.decompressobj(), size)


def zstd(raw: bytes) -> bytes:
    """The window spans the whole input, so that a second copy of a code object costs almost nothing."""
    settings = zstandard.ZstdCompressionParameters.from_level(
        _ZSTD_LEVEL,
        source_size=len(raw),
        window_log=min(max(len(raw).bit_length(), 10), _LARGEST_WINDOW_LOG - 1),
        enable_ldm=True,
        write_content_size=True,
    )
    return zstandard.ZstdCompressor(compression_params=settings).compress(raw)


def _unpacked(packed: Region, stream: Any, size: int | limits.Limit) -> tuple[bytearray, int]:
    if isinstance(size, int):
        refuse_bomb(len(packed), size)
        limits.PIECE.check(size, "the unpacked data")
    raw, used = bytearray(), 0
    for piece in _small_pieces(packed):
        try:
            raw += stream.decompress(piece)
        except (zlib.error, zstandard.ZstdError) as error:
            raise BadBinary(f"the compressed data is damaged: {error}") from error
        used += len(piece)
        refuse_bomb(used, len(raw))
        if not isinstance(size, int):
            size.check(len(raw), "the unpacked data")
        elif len(raw) > size or (stream.eof and len(raw) < size):
            raise BadBinary(f"a decompression bomb or a false size: the data doesn't unpack to {size} bytes")
        if stream.eof:
            return raw, used - len(stream.unused_data)
    raise BadBinary("the compressed data is cut short")


def _small_pieces(packed: Region) -> Iterator[bytes]:
    # Zstandard's decoder takes no limit on its output, and four bytes can stand for 128 KiB.
    for chunk in packed.chunks(_READ_BYTES):
        for offset in range(0, len(chunk), _PIECE_BYTES):
            yield chunk[offset : offset + _PIECE_BYTES]
